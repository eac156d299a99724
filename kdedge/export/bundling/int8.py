"""INT8 that keeps its accuracy: find the sensitive layers one at a time, and leave the worst in float."""

from bisect import bisect_left
from functools import cache

import numpy as np
from scipy.special import softmax

from kdedge.data.progress import progress
from kdedge.edge.decision import DecisionRule
from kdedge.edge.measures import accuracy
from kdedge.errors import KdedgeError
from kdedge.export.bundling.qdq import Quantiser
from kdedge.models.graph import graph_logits

PROBES = 48  # validation images that rank the layers


def quantise(
    graph: bytes,
    calibration: np.ndarray,
    val_pixels: np.ndarray,
    val_labels: np.ndarray,
    rule: DecisionRule,
    max_drop: float = 1.0,
) -> tuple[bytes, list[str]]:
    """The Q/DQ graph with as many INT8 layers as `max_drop` points allow, and the layers left in float.

    Accuracy on a few hundred images moves in steps and can be lucky. So the mean shift in probability, which is
    about the share of decisions that will flip on new images, must be within `max_drop` as well. One layer is
    quantised whatever it costs, so the caller still has to measure the result.
    """
    if not len(calibration) or not len(val_pixels):
        raise KdedgeError("INT8 needs training images to calibrate on and validation images to check on.")
    quantiser = Quantiser(graph, calibration)
    if not quantiser.layers:
        raise KdedgeError("This network has no convolution or linear layer to quantise. Export it without --int8.")
    logits = graph_logits(graph, val_pixels)
    probes = np.random.RandomState(0).permutation(len(val_pixels))[:PROBES]

    noises: dict[str, float] = {}
    with progress("INT8 sweep", len(quantiser.layers), unit="layer") as bar:
        for layer in quantiser.layers:
            moved = graph_logits(quantiser.graph([layer]), val_pixels[probes]) - logits[probes]
            noises[layer] = moved.var(axis=1).mean()  # a shift of all logits alike changes nothing
            bar.update()
    ranked = sorted(noises, key=noises.__getitem__, reverse=True)
    before = softmax(logits, axis=1)

    @cache
    def after(in_float: int) -> np.ndarray:
        return graph_logits(quantiser.graph(ranked[in_float:]), val_pixels)

    def agrees(in_float: int) -> bool:
        return bool(100 * np.abs(softmax(after(in_float), axis=1) - before).sum(axis=1).mean() / 2 <= max_drop)

    def scores(in_float: int) -> bool:
        drop = accuracy(logits, val_labels) - accuracy(after(in_float), val_labels)
        added = rule.defective(val_labels) & rule.accepted(after(in_float)) & ~rule.accepted(logits)
        return bool(drop <= max_drop + 1e-9 and not added.any())

    most = len(ranked) - 1
    fewest = bisect_left(range(most), True, key=agrees)
    in_float = next((count for count in range(fewest, most) if agrees(count) and scores(count)), most)
    sensitive = [quantiser.layers[name].name or name for name in ranked[:in_float]]
    return quantiser.graph(ranked[in_float:]), sensitive + quantiser.unsupported
