"""How often the threshold for `--target-false-reject` keeps its promise, over simulated validation sets.

python bench/promise.py [--target 5] [--draws 200]

The log-odds of good parts are normal, so the true rate at any threshold is known.
"""

import argparse

import numpy as np
from record import store
from scipy.special import logit
from scipy.stats import norm

from kdedge.edge.decision import DecisionRule, Output
from kdedge.export.bundling.calibrate import calibrate
from kdedge.export.bundling.threshold import Targets

GOOD, DEFECT = norm(-3, 2), norm(2, 3)


def true_rate(good_parts: int, target: float, random: np.random.Generator) -> float:
    odds = np.append(GOOD.rvs(good_parts, random), DEFECT.rvs(good_parts // 2, random))
    labels, logits = (np.arange(len(odds)) >= good_parts).astype(int), np.stack([0 * odds, odds], axis=1)
    rule, parts = DecisionRule(["good", "defect"], ["good"]), list(map(str, range(len(odds))))
    found = calibrate(Output(logits), labels, parts, rule, Targets(false_reject=target))
    return 100 * GOOD.sf(found.temperature * logit(found.threshold))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--target", type=float, default=5)
    parser.add_argument("--draws", type=int, default=200)
    args = parser.parse_args()
    for good_parts in (60, 100, 270, 1000):
        random = np.random.default_rng(good_parts)
        rates = np.array([true_rate(good_parts, args.target, random) for _ in range(args.draws)])
        figures = {"kept_percent": 100 * np.mean(rates <= args.target), "median_true_rate": np.median(rates)}
        store("promise", f"{good_parts} good parts, {args.draws} draws", {"target": args.target} | figures)


if __name__ == "__main__":
    main()
