"""Choose among candidates on a small validation set without being fooled by the luckiest one."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import isotonic_regression

from kdedge.runs.shrinking import Interval
from kdedge.stats import paired_interval

RESAMPLES = 200


class Goal(NamedTuple):
    max_drop: float | None  # points of accuracy, and of escape rate
    target_fps: float | None


class Candidates(NamedTuple):
    """The first candidate is the run's own model, against which drops are taken."""

    parents: Sequence[int | None]  # the candidate that each was made from
    latency_ms: np.ndarray
    wrong: np.ndarray  # candidates x images
    accepted: np.ndarray  # candidates x images, from 0 to 1
    error: np.ndarray  # each one's `selection_error`
    defective: np.ndarray  # images
    parts: Sequence[str]  # images


class Choice(NamedTuple):
    winner: int
    met: bool
    defective_parts: int
    drop: Interval | None  # None where the run's own model wins
    added_escapes: Interval | None


def drops(candidates: Candidates, weights: np.ndarray | float = 1.0) -> tuple[np.ndarray, np.ndarray]:
    """Each candidate's loss of accuracy and rise in escapes, in points, with images counted by `weights`."""
    every = np.ones(len(candidates.parts)) * weights
    rates = [
        100 * bad @ counted / max(1, counted.sum())
        for bad, counted in ((candidates.wrong, every), (candidates.accepted, every * candidates.defective))
    ]
    return rates[0] - rates[0][0], rates[1] - rates[1][0]


def tempered(candidates: Candidates, values: np.ndarray) -> np.ndarray:
    """A network cut from another is hardly better than it, so one that seems so is averaged with its forebears."""
    found = values.copy()
    for index in range(1, len(values)):
        line: list[int] = [index]
        while parent := candidates.parents[line[0]]:
            line.insert(0, parent)
        found[index] = isotonic_regression(values[line]).x[-1]
    return found


def choose(candidates: Candidates, goal: Goal, weights: np.ndarray | float = 1.0) -> tuple[int, bool]:
    """The winner, and whether it meets the goal. Where none reaches the frame rate, the fastest is the nearest."""
    lost, escaped = (tempered(candidates, values) for values in drops(candidates, weights))
    kept = np.ones(len(lost), bool) if goal.max_drop is None else np.maximum(lost, escaped) <= goal.max_drop + 1e-9
    fast = kept & (1000 / candidates.latency_ms >= (goal.target_fps or 0))
    if goal.target_fps and fast.any():
        error = tempered(candidates, candidates.error)
        return int(min(np.flatnonzero(fast), key=lambda index: (error[index], candidates.latency_ms[index]))), True
    return int(min(np.flatnonzero(kept), key=candidates.latency_ms.__getitem__)), not goal.target_fps


def estimate(candidates: Candidates, goal: Goal) -> Choice:
    """The winner's drop on new images, with a 95% interval.

    The choice is made again on resamples of the parts. How much better each resample's winner looks there than on
    all the images is the selection bias, and it is added back.
    """
    winner, met = choose(candidates, goal)
    _, part = np.unique(candidates.parts, return_inverse=True)
    count, observed, selection_bias = part.max() + 1, np.array(drops(candidates)), np.zeros(2)
    for drawn in np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), RESAMPLES):
        other = choose(candidates, goal, drawn[part])[0]
        selection_bias += (observed - np.array(drops(candidates, drawn[part])))[:, other] / RESAMPLES

    def interval(bad: np.ndarray, counted: np.ndarray, bias: float) -> Interval | None:
        if not (winner and counted.any()):
            return None
        found = paired_interval((bad[winner].astype(float) - bad[0])[counted], part[counted])
        return Interval(*(float(value + max(0, bias)) for value in found))

    drop = interval(candidates.wrong, np.ones(len(part), bool), selection_bias[0])
    escapes = interval(candidates.accepted, candidates.defective, selection_bias[1])
    return Choice(winner, met, len(set(part[candidates.defective])), drop, escapes)
