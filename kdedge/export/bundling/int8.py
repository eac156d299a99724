"""INT8 that keeps its accuracy: find the sensitive layers one at a time, and leave the worst in float."""

from bisect import bisect_left
from collections.abc import Callable

import numpy as np
from scipy.special import softmax

from kdedge.data.progress import progress
from kdedge.errors import KdedgeError
from kdedge.export.bundling.qdq import Quantiser
from kdedge.models.graph import graph_logits

PROBES = 48  # validation images that rank the layers


def quantise(
    graph: bytes,
    calibration: np.ndarray,
    val_pixels: np.ndarray,
    fits: Callable[[bytes], bool],
    max_drop: float = 1.0,
) -> tuple[bytes, list[str]]:
    """The Q/DQ graph with as many INT8 layers as `max_drop` points allow, and the layers left in float.

    `fits` judges a graph by its scores on a few hundred images, which can be lucky. So the squared shift in
    probability, which is what rounding will add to the Brier score of new images, must be within half of
    `max_drop` as well. One layer is quantised whatever it costs, so the caller still has to measure the result.
    """
    if not len(calibration) or not len(val_pixels):
        raise KdedgeError("INT8 needs training images to calibrate on and validation images to check on.")
    quantiser = Quantiser(graph, calibration)
    if not quantiser.layers:
        raise KdedgeError("This network has no convolution or linear layer to quantise. Export it without --int8.")
    logits = graph_logits(graph, val_pixels)
    before = softmax(logits, axis=1)

    def agrees(quantised: bytes) -> bool:
        shift = softmax(graph_logits(quantised, val_pixels), axis=1) - before
        return bool(50 * np.square(shift).sum(axis=1).mean() <= max_drop / 2)

    if agrees(whole := quantiser.graph(quantiser.layers)) and fits(whole):
        return whole, quantiser.unsupported
    probes = np.random.RandomState(0).permutation(len(val_pixels))[:PROBES]

    noises: dict[str, float] = {}
    with progress("INT8 sweep", len(quantiser.layers), unit="layer") as bar:
        for layer in quantiser.layers:
            moved = graph_logits(quantiser.graph([layer]), val_pixels[probes]) - logits[probes]
            noises[layer] = moved.var(axis=1).mean()  # a shift of all logits alike changes nothing
            bar.update()
    ranked = sorted(noises, key=noises.__getitem__, reverse=True)
    most = len(ranked) - 1
    fewest = bisect_left(range(most), True, key=lambda count: agrees(quantiser.graph(ranked[count:])))
    graphs = ((count, quantiser.graph(ranked[count:])) for count in range(fewest, most))
    in_float = next((count for count, each in graphs if agrees(each) and fits(each)), most)
    sensitive = [quantiser.layers[name].name or name for name in ranked[:in_float]]
    return quantiser.graph(ranked[in_float:]), sensitive + quantiser.unsupported
