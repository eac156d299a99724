"""Progress bars on standard error, for the workstation."""

import logging
import sys

from tqdm import tqdm


def progress(title: str, total: int, done: int = 0, unit: str = "img") -> tqdm:
    """Silent unless kdedge's log is on. Outside a terminal it prints rarely, so that a log file stays readable."""
    terminal = sys.stderr.isatty()
    return tqdm(
        desc=title,
        total=total,
        initial=done,
        unit=unit,
        leave=False,
        smoothing=0.05,
        dynamic_ncols=True,
        delay=1 if terminal else 30,
        mininterval=0.2 if terminal else 30,
        maxinterval=60,
        disable=not logging.getLogger("kdedge").isEnabledFor(logging.INFO),
    )
