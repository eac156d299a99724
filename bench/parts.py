"""The parts that kdedge finds with no --group, and the CPU time of `audit` against that of another checkout.

python bench/parts.py DATA... [--against CHECKOUT]
"""

import argparse
import os
import resource
import subprocess
import sys
from pathlib import Path
from statistics import median
from typing import Any

from record import store

from kdedge.data.survey import survey
from kdedge.edge.images.items import Selection


def parts(data: Path) -> dict[str, Any]:
    found = survey(data, Selection(skip_masks=True))
    test = [sample for sample in found.samples if sample.split == "test"]
    scored = [sample for sample in test if not sample.leaked]
    return {
        "images": len(found.samples),
        "parts": len(set(found.parts.names)),
        "test_images": len(test),
        "scored_images": len(scored),
        "scored_parts": len({sample.part for sample in scored}),
        "problems": found.problems,
    }


def audit_seconds(checkout: Path, data: Path) -> float:
    command = [sys.executable, "-m", "kdedge", "audit", data.absolute(), "--skip-masks"]
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    done = subprocess.run(command, cwd=checkout, env=os.environ | {"PYTHONPATH": "."}, capture_output=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    assert b"Images" in done.stdout, done.stderr
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="+", type=Path)
    parser.add_argument("--against", type=Path, help="a checkout of an earlier release")
    parser.add_argument("--rounds", type=int, default=3, help="of the two checkouts in turn")
    args = parser.parse_args()
    for data in args.data:
        figures = parts(data)
        if args.against:
            checkouts = (args.against, Path(__file__).parents[1])
            rounds = [[audit_seconds(checkout, data) for checkout in checkouts] for _ in range(args.rounds)]
            before, now = map(median, zip(*rounds))
            figures |= {"earlier_audit_cpu_seconds": before, "audit_cpu_seconds": now, "ratio": now / before}
        store("parts", data.name, figures)


if __name__ == "__main__":
    main()
