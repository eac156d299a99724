"""Arguments and exit codes. Each command is a module with `add_arguments(parser)` and `main(args) -> int`.

This folder goes to the device, so it stays valid on Python 3.6. `workstation/` does not.
"""

import argparse
import importlib
import importlib.util
import io
import logging
import os
import sys
import traceback
from typing import List, Optional

from kdedge import __version__
from kdedge.errors import KdedgeError

COMMANDS = {
    "run": "distil, export and gate, in one go",
    "audit": "say what training would see in a folder",
    "distill": "train a teacher, a baseline and a distilled student",
    "tune": "search for the best temperature, alpha and IRG weight",
    "shrink": "find the fastest model that keeps the accuracy",
    "time": "time the candidates of `shrink` on the device",
    "export": "write a bundle for the device, or build its TensorRT engine",
    "bench": "gate a bundle's speed and accuracy",
    "predict": "classify images, a video or a camera",
    "compare": "set runs or reports side by side",
    "report": "make the HTML page of a run or a report",
    "cache": "show or clear decoded images and stored teacher outputs",
    "doctor": "check this machine's set-up",
}
ERROR = 2


def main(argv: Optional[List[str]] = None) -> int:
    argv = sys.argv[1:] if argv is None else argv
    if sys.stdout is None or sys.stderr is None:
        print("kdedge: standard output or error is closed.", file=sys.stderr or io.StringIO())
        return ERROR
    if (sys.stdout.encoding or "utf-8").lower() != "utf-8":  # under LANG=C, Python 3.6 can print only ASCII
        sys.stdout = io.TextIOWrapper(sys.stdout.buffer, "utf-8", "replace", line_buffering=True)
        sys.stderr = io.TextIOWrapper(sys.stderr.buffer, "utf-8", "replace", line_buffering=True)
    log = logging.getLogger("kdedge")
    log.handlers, log.propagate = [logging.StreamHandler()], False
    log.setLevel(logging.INFO)
    try:
        args = _parser(argv[0] if argv else "").parse_args(argv)
        status = args.main(args)
        sys.stdout.flush()
        return status
    except SystemExit as stop:  # argparse, after --help or a usage error
        return ERROR if stop.code else 0
    except (KdedgeError, OSError) as error:
        log.error("kdedge: %s", error)
        _give_up_lost_output()
    except KeyboardInterrupt:
        log.error("kdedge: interrupted.")
    except Exception:  # Python's own exit code for a crash is 1, which a script would read as FAIL
        traceback.print_exc()
    return ERROR


def _give_up_lost_output() -> None:
    """Python would try it again at exit, and then put its own exit code in place of ours."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _parser(chosen: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="kdedge",
        description="From a folder of labelled part photos to a fast classifier with a verdict.",
        epilog="Exit codes: 0 done or PASS, 1 FAIL, 2 error, 3 INCONCLUSIVE.",
    )
    parser.add_argument("--version", action="version", version=f"kdedge {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND")
    commands.required = True
    for name, summary in COMMANDS.items():
        home = __name__ if importlib.util.find_spec(f"{__name__}.{name}") else f"{__name__}.workstation"
        if importlib.util.find_spec(home) is None:  # left out of kdedge.pyz
            if name == chosen:
                raise KdedgeError(f"`{name}` runs on the workstation, with the full kdedge, not from kdedge.pyz.")
            continue
        command = commands.add_parser(name, help=summary, description=summary.capitalize() + ".", allow_abbrev=False)
        if name == chosen:
            module = importlib.import_module(f"{home}.{name}")
            module.add_arguments(command)
            command.set_defaults(main=module.main)
    return parser
