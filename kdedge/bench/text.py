"""A report as it is printed in a terminal."""

from typing import Any, Dict, Iterator, List, Optional, Sequence

from kdedge.bench.checks import Report
from kdedge.runtime.wording import amount, left_out, share

MATRIX_CLASSES = 12  # beyond this, a row of the confusion matrix no longer fits a terminal


def describe(check: Dict[str, Any]) -> str:
    observed, bound, limit = (
        amount(check[name], check["unit"], name == "limit") for name in ("observed", "bound", "limit")
    )
    proof = f", bound {bound}" if check["bound"] not in (None, check["observed"]) else ""
    text = f"{check['title']}: {observed}{proof}; limit {'at least' if check['at_least'] else 'at most'} {limit}."
    return f"{text} {check['note']}" if check["note"] else text


def table(rows: Sequence[Sequence[Any]]) -> str:
    """The first column to the left, the others to the right."""
    cells = [[str(cell) for cell in row] for row in rows]
    first, *others = (max(map(len, column)) for column in zip(*cells))
    lines = ["  ".join([row[0].ljust(first), *map(str.rjust, row[1:], others)]).rstrip() for row in cells]
    return "\n".join(lines)


def verdict_text(checks: List[Dict[str, Any]], verdict: Optional[str]) -> str:
    return "\n".join([*(f"{check['verdict']:<12}  {describe(check)}" for check in checks), f"Verdict: {verdict}"])


def report_text(report: Report) -> str:
    ending = verdict_text(report["checks"], report["verdict"]) if report["checks"] else "No limits, so no verdict."
    return "\n\n".join(["\n".join(_facts(report)), _classes(report), *_speed(report), ending])


def _facts(report: Report) -> Iterator[str]:
    yield f"Release        {report['release_id']}, {report['precision']} on {report['backend']}"
    yield f"Device         {report['machine']['device']}"
    yield f"Images         {report['images']} of {report['data']['parts']} parts. Left out: {left_out(report)}"
    yield f"Accuracy       {amount(report['accuracy'], '%')}"
    if report["good"]:
        yield f"Escapes        {share(report['escape'])}, at threshold {report['threshold']:.4g}"
        yield f"False rejects  {share(report['false_reject'])}"
    if report["unfamiliar"]:
        yield f"Unfamiliar     {report['unfamiliar']} frames; false rejects added: {report['unfamiliar_false_rejects']}"
    if report["invalid"]:
        yield f"Invalid        {report['invalid']} frames, for which the model returned NaN or infinity"


def _classes(report: Report) -> str:
    columns = report["classes"] if len(report["classes"]) <= MATRIX_CLASSES else []
    decisions = ["escapes"] * bool(report["good"])
    rows = [["class", "images", "recall", *decisions, *(f"as {name}" for name in columns)]]
    for at, entry in enumerate(report["per_class"]):
        escapes = [entry["escape"]["errors"] if entry["escape"] else "" for _ in decisions]
        counts = report["confusion"][at][: len(columns)] if at < len(report["classes"]) else [""] * len(columns)
        rows.append([entry["name"], entry["images"], amount(entry["recall"], "%"), *escapes, *counts])
    return table(rows)


def _speed(report: Report) -> Iterator[str]:
    timing = report["timing"]
    if timing:
        columns = ["p50", "p90", "p99", "max"]
        stages = {name: times for name, times in timing["stages_ms"].items() if name != "decode"}
        stages.update({"latency": report["latency_ms"], "(decode, apart)": timing["stages_ms"]["decode"]})
        rows = [[name, *(f"{times[column]:.3f}" for column in columns)] for name, times in stages.items()]
        yield table([["ms", *columns], *rows]) + (
            f"\n{amount(report['fps'], 'FPS')} over {timing['frames']} frames, "
            f"{amount(timing['worst_fps'], 'FPS')} in the worst window. Cold start {report['cold_start_ms']:.0f} ms."
        )
