"""Choose among candidates on a small validation set without being fooled by the luckiest one."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import isotonic_regression

from kdedge.stats import paired_interval

RESAMPLES = 200


class Goal(NamedTuple):
    max_drop: float | None  # points of accuracy, and of escape rate
    target_fps: float | None


class Field(NamedTuple):
    """The first candidate is the run's own model, against which drops are taken."""

    parents: Sequence[int | None]  # the candidate that each was made from
    latency_ms: np.ndarray
    wrong: np.ndarray  # candidates x images
    accepted: np.ndarray  # candidates x images
    defective: np.ndarray  # images
    parts: Sequence[str]  # images


def drops(field: Field, weights: np.ndarray | float = 1.0) -> tuple[np.ndarray, np.ndarray]:
    """Each candidate's loss of accuracy and rise in escapes, in points, with images counted by `weights`."""
    every = np.ones(len(field.parts)) * weights
    rates = [
        100 * bad @ counted / max(1, counted.sum())
        for bad, counted in ((field.wrong, every), (field.accepted, every * field.defective))
    ]
    return rates[0] - rates[0][0], rates[1] - rates[1][0]


def tempered(field: Field, values: np.ndarray) -> np.ndarray:
    """A network cut from another is hardly better than it, so one that seems so is averaged with its forebears."""
    found = values.copy()
    for index in range(1, len(values)):
        line: list[int] = [index]
        while parent := field.parents[line[0]]:
            line.insert(0, parent)
        found[index] = isotonic_regression(values[line]).x[-1]
    return found


def choose(field: Field, goal: Goal, weights: np.ndarray | float = 1.0) -> tuple[int, bool]:
    """The winner, and whether it meets the goal. Where none reaches the frame rate, the fastest is the nearest."""
    lost, escaped = (tempered(field, values) for values in drops(field, weights))
    kept = np.ones(len(lost), bool) if goal.max_drop is None else np.maximum(lost, escaped) <= goal.max_drop + 1e-9
    fast = kept & (1000 / field.latency_ms >= (goal.target_fps or 0))
    if goal.target_fps and fast.any():
        return int(min(np.flatnonzero(fast), key=lambda index: (lost[index], field.latency_ms[index]))), True
    return int(min(np.flatnonzero(kept), key=field.latency_ms.__getitem__)), not goal.target_fps


def estimate(field: Field, goal: Goal) -> dict[str, Any]:
    """The winner's drop on new images, with a 95% interval.

    The choice is made again on resamples of the parts. How much better each resample's winner looks there than on
    all the images is the luck that choosing brings, and it is added back.
    """
    winner, met = choose(field, goal)
    _, part = np.unique(field.parts, return_inverse=True)
    count, observed, luck = part.max() + 1, np.array(drops(field)), np.zeros(2)
    for drawn in np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), RESAMPLES):
        other = choose(field, goal, drawn[part])[0]
        luck += (observed - np.array(drops(field, drawn[part])))[:, other] / RESAMPLES
    found: dict[str, Any] = {"winner": winner, "met": met, "defective_parts": len(set(part[field.defective]))}
    measures = {"drop": (field.wrong, np.ones(len(part), bool)), "added_escapes": (field.accepted, field.defective)}
    for (name, (bad, counted)), bias in zip(measures.items(), luck.clip(0)):
        found[name] = None
        if winner and counted.any():
            interval = paired_interval((bad[winner].astype(int) - bad[0])[counted], part[counted])
            found[name] = dict(zip(("points", "low", "high"), (float(value + bias) for value in interval)))
    return found
