import argparse

from kdedge.cli.workstation.distill import add_output
from kdedge.wording import table

_OPTIONS = ("max_drop", "target_fps", "budget", "int8", "for_device", "timings", "resume", "overwrite", "device")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help="a finished run")
    add_output(parser, "RUN2")
    parser.add_argument(
        "--max-drop",
        type=float,
        metavar="POINTS",
        help="the fastest within this of the run, in accuracy and escapes (default: 1)",
    )
    parser.add_argument("--target-fps", type=float, metavar="N", help="the most accurate that reaches this rate")
    parser.add_argument("--budget", type=float, default=30, metavar="MINUTES", help="default: 30")
    parser.add_argument("--int8", action="store_true", help="train the winner to tolerate INT8, if it does not")
    parser.add_argument(
        "--for-device", action="store_true", help="write every candidate as a bundle, for `kdedge time`"
    )
    parser.add_argument("--device", choices=("auto", "cpu", "cuda"), help="default: cpu if the run was kept to it")
    parser.add_argument("--timings", metavar="FILE", help="choose again, on what `kdedge time` measured")


def main(args: argparse.Namespace) -> int:
    from kdedge.report import report
    from kdedge.runs.shrinking import read_search
    from kdedge.shrink import shrink

    run = shrink(args.run, args.out, **{name: getattr(args, name) for name in _OPTIONS})
    record = read_search(run.folder)
    rows = [
        [
            entry.name + " *" * (entry.name == record.chosen),
            f"{entry.parent}, {entry.move}" if entry.parent else "",
            entry.input,
            *(
                format(getattr(entry, name), form)
                for name, form in (("val_acc", ".1f"), ("size_mb", ".2f"), ("latency_ms", ".3f"))
            ),
        ]
        for entry in sorted(record.models, key=lambda entry: -entry.latency_ms)
    ]
    print(table([["model", "made from", "input", "val %", "ONNX MB", "ms"], *rows]), "", *record.findings, sep="\n")
    print(f"Plot: {run.folder / 'shrink.png'}\nPage: {report(run.folder)}")
    return 0
