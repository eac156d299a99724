"""Exact bounds on rates, without SciPy, which a Jetson lacks. Rates and confidence are in percent."""

import math
from typing import Optional, Sequence, Tuple

import numpy as np


def binomial_cdf(count: int, trials: int, chance: float) -> float:
    """P(X <= count) in `trials` draws, each with probability `chance` (0 to 1)."""
    if count >= trials or chance <= 0:
        return float(count >= 0)
    if count < 0 or chance >= 1:
        return 0.0
    k = np.arange(count, dtype=np.float64)
    steps = np.log((trials - k) / (k + 1)) + math.log(chance) - math.log1p(-chance)
    logs = trials * math.log1p(-chance) + np.concatenate([[0.0], np.cumsum(steps)])
    return min(1.0, float(np.exp(logs).sum()))


def upper_bound(errors: int, trials: int, confidence: float = 95.0) -> float:
    """The one-sided Clopper-Pearson upper bound on an error rate."""
    if errors >= trials:
        return 100.0
    low, high = 0.0, 1.0
    for _ in range(50):
        middle = (low + high) / 2
        if binomial_cdf(errors, trials, middle) > 1 - confidence / 100:
            low = middle
        else:
            high = middle
    return 100 * high


def trials_to_prove(limit: float, confidence: float = 95.0) -> int:
    """How many trials without an error bring the upper bound down to `limit`, which is above 0 and below 100."""
    return math.ceil(math.log(1 - confidence / 100) / math.log1p(-limit / 100))


def paired_interval(
    differences: Sequence[float], groups: Optional[Sequence[str]] = None, confidence: float = 95.0
) -> Tuple[float, float, float]:
    """The mean of per-image differences (-1 to 1) in points, with a two-sided bootstrap interval over whole groups.

    Half a group is added on each side (after Agresti and Min), so that a handful of images
    that all agree does not give an interval of no width.
    """
    values = np.asarray(differences, dtype=np.float64)
    index = np.arange(len(values)) if groups is None else np.unique(groups, return_inverse=True)[1]
    totals = np.stack([np.bincount(index, values), np.bincount(index)], axis=1)
    kinds, counts = np.unique(totals, axis=0, return_counts=True)
    typical = totals[:, 1].mean()
    kinds = np.concatenate([kinds, [[typical, typical], [-typical, typical]]])
    weights = np.concatenate([counts, [0.5, 0.5]])
    drawn = np.random.RandomState(0).multinomial(len(totals) + 1, weights / weights.sum(), size=4000).dot(kinds)
    tail = (100 - confidence) / 2
    low, high = np.percentile(100 * drawn[:, 0] / drawn[:, 1], [tail, 100 - tail])
    return 100 * float(values.mean()), float(low), float(high)
