"""The one rule from a model's output to a label and an accept-or-reject decision."""

import math
from typing import Dict, List, NamedTuple, Optional, Sequence

import numpy as np

THRESHOLD = 0.5  # unless export sets another
NOT_FINITE = "invalid output: the model returned NaN or infinity"


class Output(NamedTuple):
    """What a graph gives for one frame, or for several along a first axis. The fields are its outputs' names."""

    logits: np.ndarray


class Prediction(NamedTuple):
    label: Optional[str]  # the likeliest class; None where the model's output is invalid
    probabilities: Dict[str, float]
    accepted: Optional[bool]  # None for a model trained without --good
    not_good: Optional[float]  # the probability that the threshold is applied to
    reason: Optional[str]  # what is wrong with the frame or the output; such a part is never accepted


class DecisionRule:
    def __init__(
        self, classes: Sequence[str], good: Sequence[str], temperature: float = 1.0, threshold: float = THRESHOLD
    ) -> None:
        self.classes, self.good, self.temperature, self.threshold = classes, good, temperature, threshold
        self._defects = [index for index, name in enumerate(classes) if good and name not in good]

    def __call__(self, output: Output, reason: Optional[str] = None) -> Prediction:
        values = output.logits.tolist()  # for a few classes, plain floats are several times faster than NumPy
        if not math.isfinite(sum(values)):
            return self.refuse(NOT_FINITE)._replace(not_good=1.0 if self.good else None)
        top = max(values)
        weights = [math.exp((value - top) / self.temperature) for value in values]
        total = sum(weights)
        label = self.classes[values.index(top)]
        probabilities = {name: weight / total for name, weight in zip(self.classes, weights)}
        if not self.good:
            return Prediction(label, probabilities, None, None, reason)
        not_good = sum([weights[index] for index in self._defects]) / total
        return Prediction(label, probabilities, reason is None and not_good <= self.threshold, not_good, reason)

    def refuse(self, reason: str) -> Prediction:
        """The answer for a frame of which the model has nothing to say."""
        return Prediction(None, {}, False if self.good else None, None, reason)

    def each(self, logits: np.ndarray) -> List[Prediction]:
        return [self(Output(row)) for row in logits]

    def accepted(self, logits: np.ndarray) -> np.ndarray:
        return np.array([bool(prediction.accepted) for prediction in self.each(logits)])

    def defective(self, labels: np.ndarray) -> np.ndarray:
        return np.isin(labels, self._defects)
