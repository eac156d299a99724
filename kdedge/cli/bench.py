import argparse
import logging
from typing import Any, Dict, Iterable, List

from kdedge.bench.limits import LIMITS, Limits
from kdedge.bench.limits_file import parse_number, read_limits
from kdedge.bench.text import report_text
from kdedge.cli import shared
from kdedge.edge.images.names import key
from kdedge.edge.report import FAIL, INCONCLUSIVE, PASS, Report
from kdedge.errors import KdedgeError
from kdedge.files import as_text

log = logging.getLogger(__name__)

EXIT_CODES = {None: 0, PASS: 0, FAIL: 1, INCONCLUSIVE: 3}
_METAVARS = {"%": "PCT", "ms": "MS", "FPS": "N"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("bundle", metavar="BUNDLE", help="a folder that `kdedge export` wrote")
    parser.add_argument("data", metavar="DATA", help=shared.DATA_HELP)
    parser.add_argument("--duration", type=float, metavar="SECONDS", help="time frames for this long, as a soak")
    parser.add_argument("--report", metavar="FILE", help="write the whole report as JSON")
    parser.add_argument("--junit", metavar="FILE", help="write the checks as JUnit XML")
    parser.add_argument("--csv", metavar="FILE", help="write every image's answer as CSV")
    parser.add_argument("--schema", action=_PrintSchema, nargs=0, help="print the report's JSON schema and exit")
    parser.add_argument(
        "--new-defect",
        type=as_text,
        action="append",
        default=[],
        metavar="KIND",
        help="a class in DATA that the model never knew, scored on accept or reject alone",
    )
    shared.add_backend(parser)
    add_limits(parser)
    shared.add_selection(parser)


def add_limits(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("limits")
    group.add_argument(
        "--limits",
        action="append",
        default=[],
        metavar="FILE",
        help="lines such as `max_escape = 1`; may be repeated, and a flag overrides its line",
    )
    for name, declared in LIMITS.items():
        group.add_argument(
            "--" + name.replace("_", "-"),
            action="append",
            default=[],
            metavar=_METAVARS[declared.unit],
            help=declared.help,
        )
    group.add_argument(
        "--max-escape-of",
        type=as_text,
        action="append",
        default=[],
        metavar="KIND=PCT",
        help="a limit on the escapes of one kind of defect",
    )


def limits(args: argparse.Namespace) -> Limits:
    def number(name: str, title: str, texts: Iterable[str]) -> float:
        numbers = {parse_number(name, text) for text in texts}
        if len(numbers) > 1:
            raise KdedgeError(f"The limit {title} is given twice, as {min(numbers):g} and {max(numbers):g}. Keep one.")
        return numbers.pop()

    values = read_limits(*args.limits).as_dict() if args.limits else {}
    values.update({name: number(name, name, getattr(args, name)) for name in LIMITS if getattr(args, name)})
    kinds: Dict[str, List[str]] = {}
    for entry in args.max_escape_of:
        kind, _, text = entry.rpartition("=")
        if not kind:
            raise KdedgeError(f"--max-escape-of takes KIND=PCT, such as crack=0.5, not {entry!r}.")
        kinds.setdefault(key(kind), []).append(text)
    for kind, texts in kinds.items():
        values.setdefault("max_escape_of", {})[kind] = number("max_escape", f"on {kind}", texts)
    return Limits(**values)


def finish(report: Report) -> int:
    """Print the result, and return the exit code."""
    print(report_text(report))
    return EXIT_CODES[INCONCLUSIVE if report.interrupted else report.verdict]


def main(args: argparse.Namespace) -> int:
    from kdedge.bench.evidence import clear
    from kdedge.bench.gate import gate

    clear(args.report, args.junit, args.csv, args.data, *args.limits)  # a bad limit is an error too
    options = {name: getattr(args, name) for name in "report junit csv duration backend precision threads".split()}
    options.update(selection=shared.selection(args), new_defects=args.new_defect)
    try:
        report = gate(args.bundle, args.data, limits(args), **options)
    except KeyboardInterrupt:  # before the model had loaded, or for a second time
        log.error("kdedge: interrupted, with nothing to report.")
        return EXIT_CODES[INCONCLUSIVE]
    return finish(report)


class _PrintSchema(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *ignored: Any, **also_ignored: Any) -> None:
        import pkgutil

        print((pkgutil.get_data("kdedge.bench", "report.schema.json") or b"").decode(), end="")
        parser.exit()
