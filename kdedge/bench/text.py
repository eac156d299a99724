"""A report as it is printed in a terminal."""

from typing import Any, Iterator, List, Optional, Sequence

from kdedge.edge.report import Check, Report
from kdedge.stats import Rate
from kdedge.wording import amount, one_line, table

MATRIX_CLASSES = 12  # beyond this, a row of the confusion matrix no longer fits a terminal


def describe(check: Check) -> str:
    observed, bound = amount(check.observed, check.unit), amount(check.bound, check.unit)
    limit = amount(check.limit, check.unit, exact=True)
    proof = f", bound {bound}" if check.bound not in (None, check.observed) else ""
    text = f"{check.title}: {observed}{proof}; limit {'at least' if check.at_least else 'at most'} {limit}."
    return f"{text} {check.note}" if check.note else text


def _share(rate: Rate) -> str:
    return f"{rate.errors} of {rate.images}" + (f" ({amount(rate.observed, '%')})" if rate.images else "")


def verdict_text(checks: Sequence[Check], verdict: Optional[str]) -> str:
    return "\n".join(
        [*(f"{check.verdict:<12}  {one_line(describe(check))}" for check in checks), f"Verdict: {verdict}"]
    )


def report_text(report: Report) -> str:
    ending = verdict_text(report.checks, report.verdict) if report.checks else "No limits, so no verdict."
    gaps = "\n".join(f"Not checked    {one_line(text)}" for text in report.not_checked)
    return "\n\n".join([gaps, "\n".join(_facts(report)), _classes(report), *_speed(report), ending])


def _facts(report: Report) -> Iterator[str]:
    yield f"Release        {report.release_id}, {report.precision} on {report.backend}"
    yield f"Device         {report.machine['device']}"
    yield f"Images         {report.scores.images} of {report.data.parts} parts. Left out: {report.left_out.text()}"
    yield f"Accuracy       {amount(report.scores.accuracy, '%')}, by the likeliest class"
    if report.scores.escape and report.scores.false_reject:
        yield f"Escapes        {_share(report.scores.escape)}, at threshold {report.threshold:.4g}"
        yield f"False rejects  {_share(report.scores.false_reject)}"
    if report.scores.unfamiliar:
        added = report.unfamiliar_false_rejects
        yield f"Unfamiliar     {report.scores.unfamiliar} frames, left out of the escapes; false rejects added: {added}"
    if report.scores.invalid:
        yield f"Invalid        {report.scores.invalid} frames, for which the model returned NaN or infinity"


def _classes(report: Report) -> str:
    columns = report.scores.classes if len(report.scores.classes) <= MATRIX_CLASSES else []
    decisions = ["escapes", "false rejects"] * bool(report.scores.good)
    rows: List[List[Any]] = [["class", "images", "recall", *decisions, *(f"likeliest {name}" for name in columns)]]
    for at, entry in enumerate(report.scores.per_class):
        escapes = [rate.errors if rate else "" for rate in (entry.escape, entry.false_reject)][: len(decisions)]
        counts = report.scores.confusion[at][: len(columns)] if at < len(report.scores.classes) else [""] * len(columns)
        rows.append([entry.name, entry.images, amount(entry.recall, "%"), *escapes, *counts])
    return table(rows)


def _speed(report: Report) -> Iterator[str]:
    timing = report.timing
    if timing and report.latency_ms:
        columns = ["p50", "p90", "p99", "max"]
        stages = {name: times for name, times in timing.stages_ms.items() if name != "decode"}
        stages.update({"latency": report.latency_ms, "(decode, apart)": timing.stages_ms["decode"]})
        rows = [[name, *(f"{getattr(times, column):.3f}" for column in columns)] for name, times in stages.items()]
        yield table([["ms", *columns], *rows]) + (
            f"\n{amount(report.fps, 'FPS')} over {timing.frames} frames of {timing.frame}, "
            f"{amount(timing.worst_fps, 'FPS')} in the worst window. Cold start {report.cold_start_ms:.0f} ms."
        )
