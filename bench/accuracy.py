"""Accuracy of teacher, baseline and student over student seeds, with the paired interval of the gain.

python bench/accuracy.py DATA WORK [--seeds N] [--case NAME] [options of kdedge distill]

Seed 0 is the plain command, and later seeds reuse its teacher. Runs are kept in WORK, and resumed from there.
"""

import argparse
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from record import store

from kdedge.model.run import ROLES, Run
from kdedge.stats import paired_interval


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--case", help="the name to store the figures under (default: DATA's)")
    args, options = parser.parse_known_args()
    runs = []
    for seed in range(args.seeds):
        folder, started = args.work / f"seed{seed}", time.perf_counter()
        teacher = ["--teacher", args.work / "seed0"] if seed and "--teacher" not in options else []
        command = [sys.executable, "-m", "kdedge", "distill", args.data, "-o", folder, "--resume", f"--seed={seed}"]
        subprocess.run([*command, *teacher, *options], check=True)
        with (folder / "minutes.txt").open("a") as file:
            print((time.perf_counter() - started) / 60, file=file)
        runs.append(Run(folder))
    test, summaries = runs[0].split("test"), [run.summary() for run in runs]
    labels = np.array([sample.label for sample in test])
    roles = [role for role in ROLES if summaries[0][role]]
    right = {role: np.mean([run.logits(role, "test").argmax(1) == labels for run in runs], axis=0) for role in roles}
    figures = {
        role: {name: summaries[0][role][name] for name in ("architecture", "input")}
        | {name: [summary[role][name] for summary in summaries] for name in ("val_acc", "test_acc", "test_auc")}
        | {"mean_test_acc": 100 * right[role].mean()}
        | {"test_recall": {name: 100 * right[role][labels == at].mean() for at, name in enumerate(runs[0].classes)}}
        for role in roles
    }
    if "baseline" in roles:
        gain = paired_interval(right["student"] - right["baseline"], [each.group or each.pixel_hash for each in test])
        figures["gain"] = dict(zip(("points", "low", "high"), gain))
    minutes = [sum(map(float, (run.folder / "minutes.txt").read_text().split())) for run in runs]
    store("accuracy", args.case or args.data.name, figures | {"test_images": len(test), "minutes": minutes})


if __name__ == "__main__":
    main()
