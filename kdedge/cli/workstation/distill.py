import argparse

from kdedge.cli import shared
from kdedge.cli.workstation.settings import add_config, add_settings, given
from kdedge.edge.summary import Summary
from kdedge.runs.settings import Settings
from kdedge.wording import table


def add_arguments(parser: argparse.ArgumentParser, out: str = "RUN") -> None:
    parser.add_argument("data", metavar="DATA", help=shared.DATA_HELP)
    add_output(parser, out)
    add_config(parser)
    add_settings(parser, Settings)


def add_output(parser: argparse.ArgumentParser, metavar: str) -> None:
    parser.add_argument("-o", "--out", required=True, metavar=metavar, help="the folder to write")
    parser.add_argument("--resume", action="store_true", help="go on with what is in that folder")
    parser.add_argument("--overwrite", action="store_true", help="replace what is in that folder")


def main(args: argparse.Namespace) -> int:
    from kdedge.distill import distill
    from kdedge.distill.device import leads
    from kdedge.report import report

    run = distill(args.data, args.out, args.resume, args.overwrite, **given(args, Settings))
    if leads():
        print(outcome(run.summary()))
        print(f"Page: {report(run.folder)}")
    return 0


def outcome(summary: Summary) -> str:
    def shown(value: float | None, form: str) -> str:
        return "-" if value is None else format(value, form)

    columns = {
        "val_acc": ".1f",
        "test_acc": ".1f",
        "test_auc": ".1f",
        "parameters": ",",
        "size_mb": ".1f",
        "latency_ms": ".2f",
    }
    rows = [
        [role, entry.architecture, entry.input, *(shown(getattr(entry, name), form) for name, form in columns.items())]
        for role, entry in summary.networks.items()
    ]
    lines = [
        table(
            [
                ["", "network", "input", "val %", "test %", "test AUROC", "parameters", "ONNX MB", "ms on this CPU"],
                *rows,
            ]
        ),
        "",
    ]
    if gain := summary.gain:
        noise = ", so it could be noise" if gain.low <= 0 <= gain.high else ""
        lines.append(
            f"Student against baseline on {gain.split}: {gain.points:+.1f} points, "
            f"95% interval {gain.low:+.1f} to {gain.high:+.1f}{noise}."
        )
    return "\n".join([*lines, *summary.findings])
