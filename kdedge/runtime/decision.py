"""From logits to a label and an accept-or-reject decision."""

import math
from typing import Dict, NamedTuple, Optional, Sequence

import numpy as np

THRESHOLD = 0.5  # unless export sets another
NOT_FINITE = "invalid output: the model returned NaN or infinity"


class Prediction(NamedTuple):
    label: Optional[str]  # the likeliest class; None where the model's output is invalid
    probabilities: Dict[str, float]
    accepted: Optional[bool]  # None for a model trained without --good
    not_good: Optional[float]  # the probability that the threshold is applied to
    reason: Optional[str]  # what is wrong with the frame or the output; such a part is never accepted


class Decider:
    def __init__(self, classes: Sequence[str], good: Sequence[str], temperature: float, threshold: float) -> None:
        self._classes, self._temperature, self._threshold = classes, temperature, threshold
        self._bad = [index for index, name in enumerate(classes) if name not in good] if good else None

    def __call__(self, logits: np.ndarray, reason: Optional[str] = None) -> Prediction:
        values = logits.tolist()  # for a few classes, plain floats are several times faster than NumPy
        if not math.isfinite(sum(values)):
            return (
                Prediction(None, {}, False, 1.0, NOT_FINITE)
                if self._bad
                else Prediction(None, {}, None, None, NOT_FINITE)
            )
        top = max(values)
        weights = [math.exp((value - top) / self._temperature) for value in values]
        total = sum(weights)
        label = self._classes[values.index(top)]
        probabilities = {name: weight / total for name, weight in zip(self._classes, weights)}
        if self._bad is None:
            return Prediction(label, probabilities, None, None, reason)
        not_good = sum([weights[index] for index in self._bad]) / total
        return Prediction(label, probabilities, reason is None and not_good <= self._threshold, not_good, reason)
