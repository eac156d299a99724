"""One graph's temperature and threshold, from its logits on validation images."""

import logging
from typing import Optional, Sequence

import numpy as np

from kdedge.edge.bundle import Precision, Validation
from kdedge.edge.decision import THRESHOLD, DecisionRule
from kdedge.edge.measures import Answer, answer, score
from kdedge.errors import KdedgeError
from kdedge.stats import Rate, errors_allowed, rate, trials_to_prove

log = logging.getLogger(__name__)

COLDEST, HOTTEST = 0.25, 10.0


def calibrate(
    logits: np.ndarray,
    labels: np.ndarray,
    parts: Sequence[str],
    classes: Sequence[str],
    good: Sequence[str],
    target_escape: Optional[float] = None,
) -> Precision:
    """`target_escape` is in percent, and is met by the 95% bound where there are enough defective parts."""
    check_target(target_escape, good)
    if not len(labels):
        raise KdedgeError("There are no validation images to calibrate on. Add some, and train again.")
    if not np.isfinite(logits).all():
        raise KdedgeError("The network returns NaN or infinity on validation images, so it cannot be calibrated.")
    temperature = fit_temperature(logits, labels)

    def answers(threshold: float) -> list[Answer]:
        predictions = DecisionRule(classes, good, temperature, threshold).each(logits)
        return [answer("", "", part, classes[label], each) for each, label, part in zip(predictions, labels, parts)]

    threshold = THRESHOLD if target_escape is None else _threshold_for(target_escape, answers(THRESHOLD), good)
    figures = score(answers(threshold), classes, good)
    val, escape, reject = Validation(figures.images, figures.accuracy or 0.0), figures.escape, figures.false_reject
    if escape and reject:
        val = Validation(*val[:2], escape.errors, escape.images, escape.bound, reject.errors, reject.images)
        if target_escape is not None:
            val = val._replace(target_escape=target_escape, target_proven=(escape.bound or 0) <= target_escape)
            if not val.target_proven:
                val = val._replace(warning=_unproven(target_escape, escape))
                log.warning("%s", val.warning)
    return Precision(temperature, threshold, val)


def check_target(target_escape: Optional[float], good: Sequence[str]) -> None:
    if target_escape is not None and not good:
        raise KdedgeError("--target-escape needs a model that accepts and rejects. Train it with --good CLASS.")
    if target_escape is not None and not 0 < target_escape < 100:
        raise KdedgeError(f"--target-escape is a percentage above 0 and below 100, not {target_escape:g}.")


def fit_temperature(logits: np.ndarray, labels: np.ndarray) -> float:
    """The temperature of least cross-entropy.

    As in Platt scaling, a label is trusted only as far as n images allow, (n + 1) / (n + 2).
    Otherwise a set without mistakes would drive the temperature to 0.
    """
    centred = logits.astype(np.float64) - logits.max(axis=1, keepdims=True)
    count, classes = centred.shape
    right = centred[np.arange(count), labels]
    doubt = 1 / (count + 2)
    target = ((1 - doubt) * right + doubt * (centred.sum(axis=1) - right) / (classes - 1)).sum()
    low, high = COLDEST, HOTTEST
    for _ in range(24):  # the loss is convex in 1 / T, and least where the expected logit is the target's
        middle = (low * high) ** 0.5
        weights = np.exp(centred / middle)
        expected = ((weights * centred).sum(axis=1) / weights.sum(axis=1)).sum()
        low, high = (middle, high) if expected > target else (low, middle)
    return middle


def _threshold_for(target: float, answers: Sequence[Answer], good: Sequence[str]) -> float:
    """The loosest threshold that proves the target; failing that, one that lets no defect through."""
    defects = sorted((entry for entry in answers if entry.truth not in good), key=lambda entry: entry.not_good or 0.0)
    if not defects:
        raise KdedgeError("--target-escape needs defective parts among the validation images, and there are none.")
    parts = [entry.part for entry in defects]
    allowed = errors_allowed(len(set(parts)), target)
    low, high = 0, len(defects) - 1  # bisect for how many photos may escape
    while low < high:
        middle = (low + high + 1) // 2
        fits = rate([at < middle for at in range(len(defects))], parts, 0).part_errors <= allowed
        low, high = (middle, high) if fits else (low, middle - 1)
    scores = np.array([entry.not_good for entry in answers])
    edge = defects[low].not_good or 0.0
    # Midway to the next score down, so that another back end's rounding does not tip the defect at the edge.
    threshold = float(edge + scores[scores < edge].max(initial=0.0)) / 2
    return threshold if allowed >= 0 else min(threshold, THRESHOLD)


def _unproven(target: float, escape: Rate) -> str:
    if escape.errors:
        return (
            f"No threshold reaches an escape rate of {target:g}%: the network is certain that {escape.errors} "
            "defective validation images are good. Check their labels."
        )
    return (
        f"Too few defects to prove an escape rate of {target:g}%: the {escape.parts} defective validation parts "
        f"prove only {escape.bound:.1f}%, and it takes {trials_to_prove(target)}. The threshold rejects them all."
    )
