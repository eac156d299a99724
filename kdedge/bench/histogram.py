"""Any number of timings in a fixed amount of memory."""

import math
from typing import List, Optional

import numpy as np

from kdedge.edge.report import Percentile, Times
from kdedge.stats import errors_allowed

SHORTEST_MS = 1e-4
STEP = math.log(1.005)  # a bin is half a percent wide
BINS = 5000  # which reaches to nearly two hours
PERCENTILES = (1, 10, 25, 50, 75, 90, 95, 98, 99, 99.5, 99.9, 99.99, 100)


class Histogram:
    """A histogram of milliseconds. A figure is the upper edge of its bin, so it never flatters."""

    def __init__(self) -> None:
        self._bins = np.zeros(BINS, np.int64)
        self.count, self.total, self.slowest = 0, 0.0, 0.0

    def add(self, times: np.ndarray) -> None:
        bins = np.ceil(np.log(np.maximum(times, SHORTEST_MS) / SHORTEST_MS) / STEP).astype(np.int64)
        self.slowest = max(self.slowest, float(times.max()))
        self._bins += np.bincount(np.minimum(bins, BINS - 1), minlength=BINS)
        self.count += len(times)
        self.total += float(times.sum())

    def __add__(self, other: "Histogram") -> "Histogram":
        both = Histogram()
        both._bins, both.slowest = self._bins + other._bins, max(self.slowest, other.slowest)
        both.count, both.total = self.count + other.count, self.total + other.total
        return both

    def percentile(self, percent: float) -> float:
        return self._ranked(math.ceil(round(percent * self.count / 100, 6)))

    def bound(self, percent: float, confidence: float) -> Optional[float]:
        """An upper bound on the true percentile, by order statistics; None where there are too few timings."""
        if not confidence:
            return self.percentile(percent)
        slower = errors_allowed(self.count, 100 - percent, confidence)
        return self._ranked(self.count + 1 - slower) if slower >= 1 else None

    def figures(self) -> Optional[Times]:
        if not self.count:
            return None
        return Times(
            self.total / self.count, self.percentile(50), self.percentile(90), self.percentile(99), self.slowest
        )

    def curve(self) -> List[Percentile]:
        return [Percentile(percent, self.percentile(percent)) for percent in PERCENTILES]

    def _ranked(self, rank: int) -> float:
        """The timing that is `rank`-th from the fastest, which is 1."""
        at = int(np.searchsorted(np.cumsum(self._bins), rank))
        return self.slowest if at >= BINS - 1 else min(SHORTEST_MS * math.exp(at * STEP), self.slowest)
