import argparse
from pathlib import Path

from kdedge.cli import bench, export
from kdedge.cli.workstation import distill
from kdedge.cli.workstation.settings import given
from kdedge.edge.bundle import Bundle
from kdedge.edge.report import read_report
from kdedge.runs.settings import Settings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    distill.add_arguments(parser, "DIR")
    group = parser.add_argument_group("export")
    export.add_bundling(group)
    group.add_argument(
        "--shrink",
        type=float,
        nargs="?",
        const=1.0,
        metavar="POINTS",
        help="first run `kdedge shrink` with this --max-drop",
    )
    bench.add_limits(parser)


def main(args: argparse.Namespace) -> int:
    limits, settings = bench.limits(args), given(args, Settings)
    from kdedge.pipeline import run
    from kdedge.runs.run import Run

    exporting = {name: getattr(args, name) for name in export.BUNDLING if getattr(args, name) is not None}
    shrinking = None if args.shrink is None else {"max_drop": args.shrink}
    report = run(args.data, args.out, limits, args.resume, args.overwrite, exporting, shrinking, **settings)
    if report is None:
        return 0
    print(distill.outcome(Run(Path(args.out, "run")).summary()))
    print("", export.operating_points(Bundle(Path(args.out, "bundle"))), sep="\n")
    print(f"\nPage: {Path(args.out, 'report.html')}\n")
    return bench.finish(read_report(Path(args.out, "report.json")))
