"""One graph's temperature, reach and threshold, from its outputs on held-out images."""

from collections.abc import Sequence
from itertools import compress

import numpy as np

from kdedge.edge.bundle import Precision, Validation
from kdedge.edge.decision import DecisionRule, Output, Reach
from kdedge.edge.drift import bands_of, signals_of
from kdedge.edge.familiar import Look
from kdedge.edge.measures import answer, score, selection_error
from kdedge.errors import KdedgeError
from kdedge.export.bundling.threshold import Targets, Trade
from kdedge.models.distance import LARGEST
from kdedge.stats import Rate, trials_to_prove

COLDEST, HOTTEST = 0.25, 10.0
MARGIN = 1.15  # beyond the furthest of the held-out parts, and more where they are few


def calibrate(
    outputs: Output,
    labels: np.ndarray,
    parts: Sequence[str],
    rule: DecisionRule,
    targets: Targets = Targets(),
    looks: Sequence[tuple[Look, str | None]] = (),
) -> Precision:
    """`rule` gives the classes. `looks` has each image's look, and the reason if that alone makes it unfamiliar."""
    targets.check(rule.good)
    if not np.isfinite(outputs.logits).all():
        raise KdedgeError("The network returns NaN or infinity on validation images, so it cannot be calibrated.")
    defective, reasons = rule.defective(labels), [reason for _, reason in looks] or [None] * len(labels)
    rule = DecisionRule(rule.classes, rule.good, fit_temperature(outputs.logits, labels))
    unfamiliar = np.array([reason is not None for reason in reasons])
    if outputs.distance is not None:
        rule.reach = _reach(outputs.distance.ravel(), defective, parts)
        unfamiliar |= ~defective & (outputs.distance.ravel() > rule.reach.good)
    if rule.good:
        rule.threshold = Trade(rule.scores(outputs.logits), defective, parts, unfamiliar).choose(targets)

    predictions = [rule(outputs.at(index), reason) for index, reason in enumerate(reasons)]
    answers = [answer("", "", part, rule.classes[label], each) for each, label, part in zip(predictions, labels, parts)]
    figures = score(answers, rule.classes, rule.good)
    val, escape, reject = Validation(figures.images, figures.accuracy or 0.0), figures.escape, figures.false_reject
    if escape and reject:
        val = Validation(*val[:2], escape.errors, escape.images, escape.bound, reject.errors, reject.images)
        aims = [
            (targets.escape, escape, "escapes", "defective"),
            (targets.false_reject, reject, "false rejects", "good"),
        ]
        warnings = [_unproven(aim, rate, *words) for aim, rate, *words in aims if aim and (rate.bound or 100) > aim]
        val = val._replace(target_escape=targets.escape, target_false_reject=targets.false_reject)
        if targets.escape or targets.false_reject:
            val = val._replace(target_proven=not warnings, warning=" ".join(warnings) or None)
    val = val._replace(error=selection_error(outputs.logits / rule.temperature, labels))
    signals = [signals_of(look, outputs.at(index), predictions[index]) for index, (look, _) in enumerate(looks)]
    usual = bands_of(signals, (~defective).tolist(), len(set(parts))) if signals else None
    return Precision(rule.temperature, rule.threshold, val, reach=rule.reach, usual=usual)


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


def _reach(distances: np.ndarray, defective: np.ndarray, parts: Sequence[str]) -> Reach:
    """The furthest 1% of good parts is ignored: one photo of an empty belt must not admit them all."""
    usual = ~defective if (~defective).any() else defective
    good = float(np.percentile(distances[usual], 99)) * (MARGIN + len(set(compress(parts, usual))) ** -0.5)
    # With no defect held out, nothing says how far one may lie. Such a frame is rejected by its score either way.
    return Reach(good, MARGIN * max(good, float(distances[defective].max()) if defective.any() else LARGEST))


def _unproven(target: float, rate: Rate, errors: str, kind: str) -> str:
    if rate.errors:
        return f"The target of {target:g}% {errors} is not met: the held-out images prove only {rate.bound:.1f}%."
    return (
        f"Too few parts to prove {target:g}% {errors}: the {rate.parts} {kind} held-out parts prove only "
        f"{rate.bound or 100:.1f}%, and it takes {trials_to_prove(target)}. Give more with --calibrate."
    )
