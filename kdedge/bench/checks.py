"""The checks that hold a report's figures against a line's limits."""

import math
from typing import Any, Dict, Iterable, Iterator, List, Optional

from kdedge.bench.limits import Limits
from kdedge.edge.images.names import match_classes
from kdedge.edge.report import FAIL, INCONCLUSIVE, PASS, Check, Report
from kdedge.errors import some
from kdedge.stats import Rate, trials_to_prove, trials_to_settle
from kdedge.wording import amount

MOST_REJECTED = 50  # percent of good parts, where only escapes have a limit
WITHIN_REACH = 20  # times the parts at hand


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
    checks = list(_quality(report, limits))
    checks += known_parts(report) if checks else []
    checks += [_as_on_the_line(check, report, limits) for check in _speed(report, limits)]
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


def known_parts(report: Report) -> Iterator[Check]:
    count = report.data.ungrouped
    if count:
        note = (
            "Training was told which photos are one part, and these have no group. Give a table with one, or --group."
        )
        yield Check("known_parts", "Photos of an unknown part", "", False, 0, count, count, INCONCLUSIVE, note=note)


def not_checked(report: Report, limits: Limits, remembers: bool) -> Iterator[str]:
    """What a reader could take the verdict to cover, and it does not. `remembers` is whether there are signatures."""
    escapes = limits.max_escape is not None
    if not (escapes or limits.max_escape_of or limits.min_accuracy is not None or limits.max_false_reject is not None):
        yield "Quality was not gated: there is no limit on escapes, false rejects or accuracy."
    elif report.scores.good:
        if not escapes:
            yield "Escapes were gated only for the kinds named." if limits.max_escape_of else "Escapes were not gated."
        if limits.max_false_reject is None:
            yield "False rejects were not gated" + (f", but to {MOST_REJECTED}% at most." if escapes else ".")
    if not (limits.min_fps or limits.max_latency or limits.line_rate):
        yield "Speed was not gated."
    elif limits.device is None:
        yield f"Speed holds only for {report.machine['device']}, as the limits name no device."
    if report.data.excused:
        yield f"Nothing is known of {some(report.data.excused, 20)}, which --exclude left out."
    if remembers:
        yield "A photo that was cropped or turned by an odd angle, or a part that was moved, may pass for a new part."
    else:
        yield "This bundle knows training's photos only by hash, so a changed copy passes for new. Export it again."


def _quality(report: Report, limits: Limits) -> Iterator[Check]:
    def errors(name: str, title: str, limit: float, rate: Optional[Rate], kind: str) -> Check:
        assert rate, "Limits.fit refuses a model without good classes"
        check = judge(name, title, "%", limit, rate.observed, rate.bound)
        return _settling(check, rate, limit, limits.confidence, kind, report)

    expected = [entry for entry in report.scores.per_class if entry.name not in report.data.excused]
    if limits.min_accuracy is not None:
        wrong = report.scores.wrong_label
        bound = None if wrong.bound is None else round(100 - wrong.bound, 9)
        check = judge(
            "min_accuracy", "Accuracy", "%", limits.min_accuracy, report.scores.accuracy, bound, at_least=True
        )
        missed = [entry.name for entry in report.scores.per_class if entry.recall == 0]
        if missed:
            check = check._replace(verdict=FAIL, note=f"No image of {some(missed)} got the right label.")
        absent = [entry.name for entry in expected if entry.name in report.scores.classes and not entry.images]
        check = _settling(check, wrong, 100 - limits.min_accuracy, limits.confidence, "", report)
        yield _unless_absent(check, absent)
    if limits.max_escape is not None:
        check = errors("max_escape", "Escapes", limits.max_escape, report.scores.escape, "defective ")
        yield _unless_absent(check, [entry.name for entry in expected if entry.escape and not entry.escape.images])
    kinds = match_classes(limits.max_escape_of, [entry.name for entry in report.scores.per_class], "The limits")
    for kind, limit in limits.max_escape_of.items():
        entry = report.scores.per_class[kinds[kind]]
        yield errors(f"max_escape.{entry.name}", f"Escapes of {entry.name}", limit, entry.escape, f"{entry.name} ")
    if limits.max_false_reject is not None:
        yield errors("max_false_reject", "False rejects", limits.max_false_reject, report.scores.false_reject, "good ")
    if limits.max_escape is not None or limits.max_escape_of:
        yield from _accepts_good_parts(report, limits)


def _accepts_good_parts(report: Report, limits: Limits) -> Iterator[Check]:
    """A model that rejects everything has no escapes."""
    rejected = report.scores.false_reject.observed if report.scores.false_reject else None
    check = judge("accepts_good_parts", "False rejects", "%", MOST_REJECTED, rejected, rejected)
    if limits.max_false_reject is None and check.verdict != PASS:
        needs = "A limit on escapes needs good parts too, and no image of one counts."
        allow = "Few escapes mean little when most good parts are rejected too. Only --max-false-reject can allow that."
        yield check._replace(note=needs if rejected is None else allow)


def _unless_absent(check: Check, absent: List[str]) -> Check:
    if not absent or check.verdict == FAIL:
        return check
    note = f"No image of {some(absent)} counts. Add some, or leave it out by name: --exclude '{absent[0]}/*'."
    return check._replace(verdict=INCONCLUSIVE, note=f"{check.note} {note}" if check.note else note)


def _settling(check: Check, rate: Rate, allowed: float, confidence: float, kind: str, report: Report) -> Check:
    """Say what would settle an INCONCLUSIVE rate of this `kind` of parts, of which `allowed` percent may be errors."""
    if check.verdict != INCONCLUSIVE:
        return check
    parts, images, more = rate.parts, rate.images, None
    # Not the bound's count, which is rounded up: among a few parts, one wrong photo would pass for a high rate.
    errors = max(rate.errors * parts / max(images, 1), rate.part_errors - 1)
    total = trials_to_settle(errors, parts, allowed, confidence)
    notes = [f"{parts} {kind}parts prove only {amount(check.bound, '%')}." if images else f"No {kind}part counts."]
    if allowed == 0 and confidence:
        notes.append("No number of parts proves a perfect rate.")
    elif total is None or (rate.errors and total > WITHIN_REACH * max(parts, trials_to_prove(allowed))):
        notes.append("The rate is too close to the limit for more parts to help: only a better model will do.")
    else:
        more = math.ceil((total - parts) * (images / parts if parts else 1))
        pace = "at the same rate of errors" if rate.errors else "without an error"
        notes.append(f"It takes {total} {pace}: {more} more images, of new {kind}parts.")
    kinds = [entry for entry in report.scores.per_class if check.name in ("max_escape", f"max_escape.{entry.name}")]
    if any(entry.escape and entry.escape.images < entry.images for entry in kinds):
        notes.append("Defects that were rejected as unfamiliar do not count: photograph them as the line will.")
    return check._replace(more_images=more, note=" ".join(filter(None, [*notes, report.data.group_advice])))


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


def _as_on_the_line(check: Check, report: Report, limits: Limits) -> Check:
    """Speed proves nothing on another device, nor on frames that are less work than the line's."""
    here = report.machine["device"]
    if not limits.allows_device(here):
        return check._replace(verdict=INCONCLUSIVE, note=f"The limits are for {limits.device}, and this is {here}.")
    if report.timing and report.timing.unlike_line and check.verdict == PASS:
        return check._replace(verdict=INCONCLUSIVE, note=report.timing.unlike_line)
    return check
