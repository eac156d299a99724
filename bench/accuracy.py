"""Accuracy of teacher, baseline and student over student seeds, with the paired interval of the gain.

python bench/accuracy.py DATA WORK [--seeds N] [--baselines N] [--case NAME] [options of kdedge distill]

Seed 0 is the plain command, and later seeds reuse its teacher. Runs are kept in WORK, and resumed from there.
"""

import argparse
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
from record import store

from kdedge.edge.decision import DecisionRule, Output
from kdedge.export.bundling.calibrate import calibrate
from kdedge.runs.run import SUMMARY, Run
from kdedge.stats import paired_interval


def distilled(data: Path, folder: Path, *options: Any) -> Run:
    """Runs or resumes `kdedge distill`, and adds the time to the run's minutes.txt."""
    if not (folder / SUMMARY).exists():
        started = time.perf_counter()
        command = [sys.executable, "-m", "kdedge", "distill", data, "-o", folder, "--resume", *options]
        try:
            subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        finally:
            if folder.is_dir():
                with (folder / "minutes.txt").open("a") as file:
                    print((time.perf_counter() - started) / 60, file=file)
    return Run(folder)


def right(runs: list[Run], role: str) -> np.ndarray:
    """For each test image, the share of the runs in which that network gets it right."""
    labels = [sample.label for sample in runs[0].split("test")]
    return np.mean([run.logits(role, "test").argmax(1) == labels for run in runs], axis=0)


def accepted_on_test(run: Run, role: str) -> np.ndarray:
    """By the score alone, at the threshold that export would choose."""
    parts = [sample.part for sample in run.split("val")]
    chosen = calibrate(Output(run.logits(role, "val")), run.labels("val"), parts, run.rule)
    return DecisionRule(run.classes, run.good, chosen.temperature, chosen.threshold).accepted(run.logits(role, "test"))


def scored(runs: list[Run], role: str) -> dict[str, Any]:
    entries = [run.summary().networks[role] for run in runs]
    figures = {name: getattr(entries[0], name) for name in ("architecture", "input")}
    figures |= {
        name: [getattr(entry, name) for entry in entries] for name in ("val_acc", "test_acc", "test_auc", "seconds")
    }
    if runs[0].good:
        defective = runs[0].rule.defective(runs[0].labels("test"))
        accepted = np.array([accepted_on_test(run, role) for run in runs])
        figures["escapes"], figures["false_rejects"] = (
            100 * accepted[:, defective].mean(),
            100 * (~accepted[:, ~defective]).mean(),
        )
    return figures | {"mean_test_acc": 100 * right(runs, role).mean()}


def gain(runs: list[Run], over: np.ndarray) -> dict[str, float]:
    """The students' lead, with an interval that resamples the test parts."""
    parts = [sample.part for sample in runs[0].split("test")]
    return dict(zip(("points", "low", "high"), paired_interval(right(runs, "student") - over, parts)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--baselines", type=int, default=3, help="how many of the seeds train a baseline too")
    parser.add_argument("--case", help="the name to store the figures under (default: DATA's)")
    args, options = parser.parse_known_args()
    runs = []
    for seed in range(args.seeds):
        teacher = ["--teacher", args.work / "seed0"] if seed and "--teacher" not in options else []
        alone = ["--no-baseline"] * (seed >= args.baselines)
        runs.append(distilled(args.data, args.work / f"seed{seed}", f"--seed={seed}", *teacher, *alone, *options))
    trained = {role: runs[: args.baselines] if role == "baseline" else runs for role in runs[0].summary().networks}
    figures = {role: scored(own, role) for role, own in trained.items()}
    if "baseline" in figures:
        figures["gain"] = gain(runs, right(trained["baseline"], "baseline"))
    figures["gpu_mb"] = runs[0].summary().gpu_mb
    paths = ("weights", "teacher")
    figures["settings"] = {name: value for name, value in vars(runs[0].settings).items() if name not in paths}
    minutes = [sum(map(float, (run.folder / "minutes.txt").read_text().split())) for run in runs]
    store(
        "accuracy",
        args.case or args.data.name,
        figures | {"test_images": len(runs[0].split("test")), "minutes": minutes},
    )


if __name__ == "__main__":
    main()
