"""How the decisions on held-out images hold when the line is not quite as it was."""

from collections.abc import Callable

import cv2
import numpy as np

from kdedge.edge.decision import DecisionRule
from kdedge.edge.familiar import Familiar, look_of
from kdedge.edge.measures import Stress
from kdedge.models.graph import graph_outputs

# Each changes one H x W x C image at the network's size.
CHANGES: dict[str, Callable[[np.ndarray, np.random.Generator], np.ndarray]] = {
    "None": lambda image, _: image,
    "Lamp 15% dimmer": lambda image, _: 0.85 * image,
    "Lamp 30% dimmer": lambda image, _: 0.7 * image,
    "Blur of 1 input pixel": lambda image, _: cv2.GaussianBlur(image, (0, 0), 1),
    "Blur of 2 input pixels": lambda image, _: cv2.GaussianBlur(image, (0, 0), 2),
    "Shift of 3%": lambda image, _: _shifted(image, 0.03),
    "Noise of 3 grey levels": lambda image, random: image + random.normal(0, 3, image.shape),
}


def stress(
    graph: bytes, rule: DecisionRule, familiar: Familiar, pixels: np.ndarray, labels: np.ndarray
) -> list[Stress]:
    random, defective, found = np.random.default_rng(0), rule.defective(labels), []
    for name, change in CHANGES.items():
        images = (np.atleast_3d(change(np.ascontiguousarray(image.transpose(1, 2, 0)), random)) for image in pixels)
        changed = [np.ascontiguousarray(image.transpose(2, 0, 1).round().clip(0, 255), np.uint8) for image in images]
        outputs = graph_outputs(graph, changed)
        answers = [rule(outputs.at(at), familiar.reason(image, look_of(image))) for at, image in enumerate(changed)]
        accepted, unfamiliar = np.array([(bool(each.accepted), bool(each.reason)) for each in answers]).T
        rates = [
            100 * float(wrong.mean()) if len(wrong) else None for wrong in (accepted[defective], ~accepted[~defective])
        ]
        found.append(Stress(name, rates[0], rates[1], 100 * float(unfamiliar.mean())))
    return found


def _shifted(image: np.ndarray, share: float) -> np.ndarray:
    down, across = (max(1, round(share * side)) for side in image.shape[:2])
    return cv2.copyMakeBorder(image[:-down, :-across], down, 0, across, 0, cv2.BORDER_REPLICATE)
