"""The operating point: a threshold on `not_good`, from held-out scores and the user's targets."""

from bisect import bisect_left
from collections.abc import Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

from kdedge.edge.decision import THRESHOLD
from kdedge.errors import KdedgeError
from kdedge.models.scores import prediction_bound
from kdedge.stats import Rate, errors_allowed, rate

MOST_REJECTED = 10  # percent of good parts that the default gives up for fewer escapes


class Targets(NamedTuple):
    """Rates are in percent, and are met by their 95% bounds where there are enough parts."""

    escape: float | None = None
    false_reject: float | None = None
    threshold: float | None = None
    nearest: bool = False  # where both cannot be met, take the nearest threshold and do not stop
    most_escapes: int | None = None  # held-out images, unless a threshold or a false-reject target is stated

    def check(self, good: Sequence[str]) -> None:
        flags = {
            "--target-escape": self.escape,
            "--target-false-reject": self.false_reject,
            "--threshold": self.threshold,
        }
        for flag, value in ((flag, value) for flag, value in flags.items() if value is not None):
            if not good:
                raise KdedgeError(f"{flag} needs a model that accepts and rejects. Train it with --good CLASS.")
            if flag == "--threshold" and not 0 <= value < 1:
                raise KdedgeError(f"--threshold is a probability, from 0 to below 1, not {value:g}.")
            if flag != "--threshold" and not 0 < value < 100:
                raise KdedgeError(f"{flag} is a percentage above 0 and below 100, not {value:g}.")
            if flag != "--threshold" and self.threshold is not None:
                raise KdedgeError(f"{flag} finds a threshold, and --threshold states one. Give one of them.")


class Trade:
    """Escapes and false rejects at each cut. Cut n rejects all but the n lowest of the distinct scores."""

    def __init__(self, scores: np.ndarray, defective: np.ndarray, parts: Sequence[str], unfamiliar: np.ndarray) -> None:
        levels, self._ranks = np.unique(scores, return_inverse=True)
        self._odds = logit(np.clip([levels[0] / 4, *levels, (3 + levels[-1]) / 4], 1e-300, 1 - 1e-16))
        self._defective, self._good, self._parts = defective & ~unfamiliar, ~defective, parts
        self._unfamiliar, self.cuts = unfamiliar, range(len(levels) + 1)

    def escapes(self, cut: int, confidence: float = 95) -> Rate:
        return self._rate(self._ranks < cut, self._defective, confidence)

    def false_rejects(self, cut: int, confidence: float = 95) -> Rate:
        return self._rate((self._ranks >= cut) | self._unfamiliar, self._good, confidence)

    def _rate(self, wrong: np.ndarray, among: np.ndarray, confidence: float) -> Rate:
        return rate(wrong[among].tolist(), list(compress(self._parts, among)), confidence)

    def threshold(self, cut: int, share: float = 0.5) -> float:
        """Between two scores, so that another back end's rounding does not tip the part at the edge."""
        return float(expit(self._odds[cut] + share * (self._odds[cut + 1] - self._odds[cut])))

    def in_words(self, cut: int) -> str:
        escapes, rejects = self.escapes(cut), self.false_rejects(cut)
        return (
            f"threshold {self.threshold(cut):.4g}: {escapes.observed:.1f}% escapes (bound {escapes.bound:.1f}%) "
            f"and {rejects.observed:.1f}% false rejects (bound {rejects.bound:.1f}%)"
        )

    def choose(self, targets: Targets) -> float:
        if targets.threshold is not None:
            return targets.threshold
        found, most = self._aimed(targets), targets.most_escapes
        if most is None or targets.false_reject is not None:
            return found
        past = bisect_left(self.cuts, True, key=lambda cut: self.escapes(cut, 0).errors > most)
        return found if past == len(self.cuts) else min(found, self.threshold(past - 1, 0.99))

    def _aimed(self, targets: Targets) -> float:
        if targets.escape is None and targets.false_reject is None:
            return self._balanced()
        loosest = None if targets.escape is None else self._loosest(targets.escape)
        strictest = None if targets.false_reject is None else self._strictest(targets.false_reject)
        if strictest is None or loosest is None:
            cut = (loosest if strictest is None else strictest) or 0
            unproven = strictest is None and (self.escapes(cut).bound or 0) > (targets.escape or 0)
            return min(self.threshold(cut), THRESHOLD if unproven else 1)
        if strictest > loosest and not targets.nearest:
            raise KdedgeError(
                f"No threshold keeps escapes to {targets.escape:g}% and false rejects to {targets.false_reject:g}% "
                f"on the held-out images. The nearest are\n  {self.in_words(loosest)}\n  {self.in_words(strictest)}\n"
                "Relax a target, give more parts with --calibrate, or train a better model."
            )
        return self.threshold(self._evenest(min(strictest, loosest), max(strictest, loosest), targets))

    def _loosest(self, target: float) -> int:
        """The last cut that proves the target for escapes; failing that, the last that lets no defect through."""
        if not self._defective.any():
            raise KdedgeError("--target-escape needs defective parts among the validation images, and there are none.")
        allowed = max(0, errors_allowed(self.escapes(0, 0).parts, target))
        return bisect_left(self.cuts, True, key=lambda cut: self.escapes(cut, 0).part_errors > allowed) - 1

    def _strictest(self, target: float) -> int:
        """The first cut that proves the target for false rejects; failing that, the first that rejects the fewest."""
        if not self._good.any():
            raise KdedgeError("--target-false-reject needs good parts among the validation images, and there are none.")
        fewest = self.false_rejects(self.cuts[-1], 0)
        allowed = max(fewest.part_errors, errors_allowed(fewest.parts, target))
        return bisect_left(self.cuts, True, key=lambda cut: self.false_rejects(cut, 0).part_errors <= allowed)

    def _evenest(self, first: int, last: int, targets: Targets) -> int:
        """The cut at which the two bounds take the most alike shares of their targets."""

        def shares(cut: int) -> tuple[float, float]:
            return (self.escapes(cut).bound or 0) / (targets.escape or 1), (self.false_rejects(cut).bound or 0) / (
                targets.false_reject or 1
            )

        crossing = first + bisect_left(range(first, last), True, key=lambda cut: shares(cut)[0] >= shares(cut)[1])
        return min(max(first, crossing - 1), crossing, key=lambda cut: max(shares(cut)))

    def _balanced(self) -> float:
        """The least sum of the two rates, at no more than 0.5.

        A few defects say little of how low the next one's score may be. So the fewer they are beside the good
        parts, the nearer the threshold stays to the good side of the gap that it lies in.
        """
        defects, good = (
            np.bincount(self._ranks[among], minlength=len(self.cuts) - 1) for among in (self._defective, self._good)
        )
        escapes, accepted = (100 * np.append(0, counts.cumsum()) / max(1, counts.sum()) for counts in (defects, good))
        cost = np.where((100 - accepted <= MOST_REJECTED) & (self._odds[:-1] < 0), escapes - accepted, np.inf)
        share = float(np.clip(defects.sum() / max(1, defects.sum() + good.sum()), 0.05, 0.5))
        found = self.threshold(int(cost.argmin()), share) if np.isfinite(cost.min()) else THRESHOLD
        if good.sum() and not defects.sum():
            found = max(found, float(expit(prediction_bound(self._odds[1 + self._ranks[self._good]]))))
        return min(THRESHOLD, found)
