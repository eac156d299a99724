import argparse
import json
import textwrap
from typing import Dict

from kdedge import __version__
from kdedge.edge import board
from kdedge.edge.doctor.checks import PROBLEM, examine
from kdedge.export.selftest import self_test


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--self-test",
        nargs="?",
        const=".",
        metavar="BUNDLE",
        help="also build and time each TensorRT precision in a scratch copy of the bundle, for a bug report",
    )
    parser.add_argument("--json", action="store_true", help="print the result as JSON")


def main(args: argparse.Namespace) -> int:
    """Exits with 1 where there is a problem, and with 0 where there are only warnings."""
    machine = {"kdedge": __version__, **board.describe(), **board.sample()}
    findings = examine()
    logs: Dict[str, str] = {}
    for finding, log in self_test(args.self_test) if args.self_test is not None else ():
        findings.append(finding)
        logs[finding.name] = log
    if args.json:
        print(json.dumps({"machine": machine, "findings": [one._asdict() for one in findings], "logs": logs}, indent=1))
    else:
        for name, value in machine.items():
            if value is not None and name not in ("device", "memory_mb"):
                print(f"{name:<24}{value}")
        print()
        for finding in findings:
            print(f"{finding.status:<9}{finding.name:<15}{finding.detail}")
            print(textwrap.indent(finding.fix + "\n" if finding.fix else logs.get(finding.name, ""), " " * 24), end="")
    return int(any(finding.status == PROBLEM for finding in findings))
