"""The one rule from a model's output to a label and an accept-or-reject decision."""

import math
from typing import Any, Dict, List, NamedTuple, Optional, Sequence, Tuple

import numpy as np

THRESHOLD = 0.5  # of a run, before export has chosen one
Box = Tuple[int, int, int, int]  # x, y, width and height
NOT_FINITE = "invalid output: the model returned NaN or infinity"


class Output(NamedTuple):
    """What a graph gives for one frame, or for several along a first axis. The fields are its outputs' names."""

    logits: np.ndarray
    distance: Optional[np.ndarray] = None  # of its features from those of training; not in a bundle of format 1
    defect_map: Optional[np.ndarray] = None  # of a map head

    @classmethod
    def stack(cls, outputs: Sequence["Output"]) -> "Output":
        return cls(*(None if values[0] is None else np.array(values) for values in zip(*outputs)))  # type: ignore[arg-type]

    def at(self, index: Any) -> "Output":
        return Output(*(None if values is None else values[index] for values in self))  # type: ignore[arg-type]


class Reach(NamedTuple):
    """The distances beyond which a frame is unfamiliar. A defect is unusual by nature, so it may lie further out."""

    good: float  # for a frame that the score would accept
    defect: float


class Prediction(NamedTuple):
    label: Optional[str]  # the likeliest class; None where the model's output is invalid
    probabilities: Dict[str, float]
    accepted: Optional[bool]  # None for a model trained without --good
    not_good: Optional[float]  # the probability that the threshold is applied to
    reason: Optional[str]  # what is wrong with the frame or the output; such a part is never accepted
    where: Optional[Box] = None  # around the strongest evidence of a defect in a rejected part
    defect_map: Optional[np.ndarray] = None  # from 0 to 1, over the frame or its region

    def __eq__(self, other: object) -> bool:
        """The map is left out, since an array has no one answer to `==`."""
        return isinstance(other, Prediction) and self[:-1] == other[:-1]

    def __ne__(self, other: object) -> bool:
        return not self == other


class DecisionRule:
    def __init__(
        self,
        classes: Sequence[str],
        good: Sequence[str],
        temperature: float = 1.0,
        threshold: float = THRESHOLD,
        reach: Optional[Reach] = None,
    ) -> None:
        self.classes, self.good, self.temperature, self.threshold = classes, good, temperature, threshold
        self.reach = reach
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
        not_good = sum([weights[index] for index in self._defects]) / total
        passes = not_good <= self.threshold
        if reason is None and self.reach and output.distance is not None:
            distance, limit = output.distance.item(), self.reach.good if passes else self.reach.defect
            if not distance <= limit:  # NaN too
                reason = f"unlike training: distance {distance:.2f} is above {limit:.2f}"
        if not self.good:
            return Prediction(label, probabilities, None, None, reason)
        return Prediction(label, probabilities, passes and reason is None, not_good, reason, None, output.defect_map)

    def refuse(self, reason: str) -> Prediction:
        """The answer for a frame of which the model has nothing to say."""
        return Prediction(None, {}, False if self.good else None, None, reason)

    def each(self, logits: np.ndarray) -> List[Prediction]:
        return [self(Output(row)) for row in logits]

    def scores(self, logits: np.ndarray) -> np.ndarray:
        """Each frame's `not_good`."""
        return np.array([prediction.not_good or 0.0 for prediction in self.each(logits)])

    def accepted(self, logits: np.ndarray) -> np.ndarray:
        return np.array([bool(prediction.accepted) for prediction in self.each(logits)])

    def defective(self, labels: np.ndarray) -> np.ndarray:
        return np.isin(labels, self._defects)
