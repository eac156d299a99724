import argparse
from pathlib import Path

from kdedge.cli.workstation import distill
from kdedge.cli.workstation.settings import given
from kdedge.runs.settings import Settings
from kdedge.wording import table


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--budget",
        type=float,
        default=30,
        metavar="MINUTES",
        help="for the sweeps, once the teacher is ready (default: 30)",
    )
    distill.add_arguments(parser, "DIR")


def main(args: argparse.Namespace) -> int:
    from kdedge.distill import tune
    from kdedge.files import write_bytes
    from kdedge.report.searches import draw_sweeps

    record = tune(args.data, args.out, args.budget, args.resume, args.overwrite, **given(args, Settings))
    write_bytes(Path(args.out, "sweeps.png"), draw_sweeps(record))
    rows = [
        [name, f"{trial['value']:g}" + " *" * (trial["value"] == record["best"][name]), f"{trial['val_error']:.4f}"]
        + ["stopped early" if trial["stopped"] else f"{trial['val_acc']:.1f}"]
        for name, trials in record["sweeps"].items()
        for trial in trials
    ]
    print(table([["setting", "value", "val error", "val %"], *rows]))
    print("\nEach value had one short trial, so small differences may be noise.")
    print(f"Plot: {Path(args.out, 'sweeps.png')}\nUse `kdedge distill` with --config {Path(args.out, 'settings.toml')}")
    return 0
