"""Run a few lines of Python in a child process, since some libraries crash on import, and say how it went."""

import os
import signal
import subprocess
import sys
from typing import NamedTuple, Optional

CORE_TYPE = "OPENBLAS_CORETYPE"


class Outcome(NamedTuple):
    ok: bool
    text: str  # the last line printed, or why it failed
    log: str = ""  # all of standard error

    @property
    def missing(self) -> bool:
        return self.text.startswith("ModuleNotFoundError")


def probe(code: str, timeout: Optional[float] = 120, bare: bool = False) -> Outcome:
    """`bare` takes away the OpenBLAS setting that kdedge makes for itself, which a user's own script may lack."""
    # `python -c` would import from the current folder, which may be someone else's bundle.
    setup = f"import sys; sys.path[:] = {[os.path.abspath(entry) for entry in sys.path]!a}\n"
    environment = {name: value for name, value in os.environ.items() if not (bare and name == CORE_TYPE)}
    try:
        done = subprocess.run(
            [sys.executable, "-c", setup + code],
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env=dict(environment, PYTHONIOENCODING="utf-8:replace"),
            timeout=timeout,
            encoding="utf-8",
            errors="replace",
        )
    except subprocess.TimeoutExpired:
        return Outcome(False, f"no answer in {timeout} s")
    if done.returncode < 0:
        return Outcome(False, f"crashed with {signal.Signals(-done.returncode).name}", done.stderr)
    lines = (done.stderr if done.returncode else done.stdout).strip().splitlines() or [f"exit {done.returncode}"]
    return Outcome(done.returncode == 0, lines[-1].replace("kdedge.errors.KdedgeError: ", ""), done.stderr)
