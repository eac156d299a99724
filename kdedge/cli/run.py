import argparse
from pathlib import Path

from kdedge.cli import bench, distill, export
from kdedge.cli.settings import given
from kdedge.distill.settings import Settings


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
    from kdedge.model.run import Run
    from kdedge.pipeline import run

    exporting = {"network": args.network, "int8": bool(args.int8), "target_escape": args.target_escape}
    shrinking = None if args.shrink is None else {"max_drop": args.shrink}
    report = run(args.data, args.out, limits, args.resume, args.overwrite, exporting, shrinking, **settings)
    if report is None:
        return 0
    print(distill.outcome(Run(Path(args.out, "run")).summary()))
    print(f"\nPage: {Path(args.out, 'report.html')}\n")
    return bench.finish(report)
