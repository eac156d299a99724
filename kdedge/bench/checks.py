"""The checks that hold a report's figures against a line's limits."""

import math
from typing import Any, Dict, Iterable, Iterator, List, Optional

from kdedge.bench.limits import Limits
from kdedge.edge.images.names import match_classes
from kdedge.edge.report import FAIL, INCONCLUSIVE, PASS, Check, Report
from kdedge.errors import some
from kdedge.stats import Rate, trials_to_settle
from kdedge.wording import amount


def judge(
    name: str,
    title: str,
    unit: str,
    limit: float,
    observed: Optional[float],
    bound: Optional[float],
    at_least: bool = False,
) -> Check:
    """FAIL where the observed value misses the limit, PASS where its bound meets it, and otherwise INCONCLUSIVE."""

    def meets(value: Optional[float]) -> bool:
        return value is not None and (value >= limit if at_least else value <= limit)

    verdict = INCONCLUSIVE if observed is None else FAIL if not meets(observed) else PASS
    verdict = INCONCLUSIVE if verdict == PASS and not meets(bound) else verdict
    return Check(name, title, unit, at_least, limit, observed, bound, verdict)


def overall(checks: Iterable[Check]) -> Optional[str]:
    verdicts = {check.verdict for check in checks}
    return next((verdict for verdict in (FAIL, INCONCLUSIVE, PASS) if verdict in verdicts), None)


def run_checks(report: Report, limits: Limits) -> List[Check]:
    checks = [*_quality(report, limits), *(_on_device(check, report, limits) for check in _speed(report, limits))]
    if report.interrupted:  # what was not measured could have undone any PASS
        unfinished: Dict[str, Any] = {"verdict": INCONCLUSIVE, "note": "Met until the gate was stopped."}
        checks = [check._replace(**unfinished) if check.verdict == PASS else check for check in checks]
    if checks or report.interrupted:
        checks += soundness(report)
    return checks


def soundness(report: Report) -> Iterator[Check]:
    """What stands in the way of a PASS whatever the limits are."""
    invalid = report.scores.invalid + (report.timing.invalid if report.timing else 0)
    unreadable = [image.path for image in report.left_out.unreadable]
    if invalid:
        note = "The model returned NaN or infinity. Such a part is rejected; export again, or try another precision."
        yield Check("valid_outputs", "Invalid outputs", "", False, 0, invalid, invalid, FAIL, note=note)
    if unreadable:
        note = f"Mend or replace {some(unreadable, 3)}, or leave them out on purpose with --exclude."
        count = len(unreadable)
        yield Check("readable", "Unreadable images", "", False, 0, count, count, INCONCLUSIVE, note=note)
    if report.interrupted:
        note = "The gate was stopped before its end. Run it again."
        yield Check("complete", "Interruptions", "", False, 0, 1, 1, INCONCLUSIVE, note=note)


def _quality(report: Report, limits: Limits) -> Iterator[Check]:
    def errors(name: str, title: str, limit: float, rate: Optional[Rate]) -> Check:
        assert rate, "Limits.fit refuses a model without good classes"
        check = judge(name, title, "%", limit, rate.observed, rate.bound)
        return _settling(check, rate, limit, limits.confidence)

    if limits.min_accuracy is not None:
        wrong = report.scores.wrong_label
        bound = None if wrong.bound is None else round(100 - wrong.bound, 9)
        check = judge(
            "min_accuracy", "Accuracy", "%", limits.min_accuracy, report.scores.accuracy, bound, at_least=True
        )
        missed = [entry.name for entry in report.scores.per_class if entry.recall == 0]
        if missed:
            check = check._replace(verdict=FAIL, note=f"No image of {some(missed)} got the right label.")
        yield _settling(check, wrong, 100 - limits.min_accuracy, limits.confidence)
    if limits.max_escape is not None:
        check = errors("max_escape", "Escapes", limits.max_escape, report.scores.escape)
        absent = [entry.name for entry in report.scores.per_class if entry.escape and not entry.images]
        caveat = f"This says nothing of {some(absent)}, of which no image counts."
        yield check._replace(note=caveat) if absent and check.verdict == PASS else check
    kinds = match_classes(limits.max_escape_of, [entry.name for entry in report.scores.per_class], "The limits")
    for kind, limit in limits.max_escape_of.items():
        entry = report.scores.per_class[kinds[kind]]
        yield errors(f"max_escape.{entry.name}", f"Escapes of {entry.name}", limit, entry.escape)
    if limits.max_false_reject is not None:
        yield errors("max_false_reject", "False rejects", limits.max_false_reject, report.scores.false_reject)


def _settling(check: Check, rate: Rate, allowed: float, confidence: float) -> Check:
    """Say what would settle an INCONCLUSIVE rate, of which `allowed` percent may be errors."""
    if check.verdict != INCONCLUSIVE:
        return check
    parts, images = rate.parts, rate.images
    total = trials_to_settle(rate.part_errors, parts, allowed, confidence)
    proof = (
        f"{parts} parts prove only {amount(check.bound, '%')}." if images else "No image that counts is of this kind."
    )
    if total is None:
        hint = "No number of images proves a perfect rate." if allowed == 0 else "The rate is too close to the limit."
        return check._replace(note=f"{proof} {hint}")
    more = math.ceil((total - parts) * (images / parts if parts else 1))
    pace = "at the same rate of errors" if rate.errors else "without an error"
    return check._replace(more_images=more, note=f"{proof} It takes {total} {pace}: {more} more images.")


def _speed(report: Report, limits: Limits) -> Iterator[Check]:
    timing = report.timing  # none where the gate was stopped early
    if limits.min_fps is not None:
        worst = timing.worst_fps if timing else None
        yield judge("min_fps", "Frame rate, worst window", "FPS", limits.min_fps, worst, worst, at_least=True)
    if limits.max_latency is not None:
        observed, bound = (timing.worst_p99_ms, timing.p99_bound_ms) if timing else (None, None)
        check = judge("max_latency", "Latency, 99th percentile", "ms", limits.max_latency, observed, bound)
        note = "Too few timings to be sure. Time for longer, with --duration, on an idle machine."
        yield check._replace(note=note) if check.verdict == INCONCLUSIVE else check
    if limits.line_rate is not None:
        missed = 100 * (timing.missed or 0) / timing.frames if timing else None
        title = f"Missed deadlines at {limits.line_rate:g} FPS"
        yield judge("max_missed", title, "%", limits.max_missed, missed, missed)


def _on_device(check: Check, report: Report, limits: Limits) -> Check:
    here = report.machine["device"]
    if limits.allows_device(here):
        return check
    return check._replace(verdict=INCONCLUSIVE, note=f"The limits are for {limits.device}, and this is {here}.")
