import argparse
import json
from typing import Any, Dict, Iterator

from kdedge.bench.comparing import compare
from kdedge.bench.limits import LIMITS
from kdedge.bench.text import verdict_text
from kdedge.cli.bench import EXIT_CODES
from kdedge.edge.report import Check
from kdedge.wording import amount, table

SHOWN = 20  # changed parts
_RATES = ("val_acc", "accuracy", "escape", "false_reject")
_ROWS = {
    "verdict": "verdict",
    "release_id": "release",
    "model": "model",
    "backend": "back end",
    "precision": "precision",
    "device": "device",
    "epochs": "epochs",
    "best_epoch": "best epoch",
    "val_acc": "validation accuracy",
    "images": "test images",
    "accuracy": "test accuracy",
    "escape": "escapes",
    "false_reject": "false rejects",
    "parameters": "parameters",
    "size_mb": "size, MB",
    "fps": "FPS",
    "latency_ms": "latency, ms",
    "p99_ms": "latency p99, ms",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "sources", nargs="+", metavar="RUN_OR_REPORT", help="runs, reports or result logs, oldest first"
    )
    parser.add_argument(
        "--margin",
        type=float,
        metavar="POINTS",
        help="gate the second against the first: neither escapes nor false rejects may rise by more than this",
    )
    parser.add_argument("--confidence", type=float, metavar="PCT", help=LIMITS["confidence"].help)
    parser.add_argument("--json", action="store_true", help="print the result as JSON, with every changed part")


def main(args: argparse.Namespace) -> int:
    result = compare(*args.sources, margin=args.margin, confidence=args.confidence)
    print(json.dumps(result, indent=1) if args.json else "\n\n".join(_sections(result)))
    return EXIT_CODES[result["verdict"]]


def _sections(result: Dict[str, Any]) -> Iterator[str]:
    rows = [["", *(entry["name"] for entry in result["entries"])]]
    for field, title in _ROWS.items():
        values = [entry.get(field) for entry in result["entries"]]
        unit = "%" if field in _RATES else ""
        if any(value is not None for value in values):
            rows.append([title, *(value if isinstance(value, str) else amount(value, unit) for value in values)])
    yield table(rows)
    for changes in result["changes"]:
        changed, columns = changes["changed"], ["path", "truth", "old", "new", "change"]
        if changes["differences"]:
            yield "\n".join(["The columns above do not rest on the same images and labels.", *changes["differences"]])
        yield (
            f"From {changes['old']} to {changes['new']}, {len(changed)} changed "
            f"of the {changes['shared_images']} images that neither has seen."
        )
        if changed:
            more = f"\n{len(changed) - SHOWN} more: --json lists them all." * (len(changed) > SHOWN)
            yield table([columns, *([change[column] for column in columns] for change in changed[:SHOWN])]) + more
    if result["checks"]:
        yield verdict_text([Check(**check) for check in result["checks"]], result["verdict"])
