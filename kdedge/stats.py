"""Exact bounds on rates, without SciPy, which a Jetson lacks. Rates and confidence are in percent."""

import math
from typing import Callable, Dict, Hashable, List, NamedTuple, Optional, Sequence, Tuple

import numpy as np

MOST_TRIALS = 10**7  # more than anyone will photograph


class Rate(NamedTuple):
    errors: int
    images: int
    part_errors: int  # the errors and trials that the bound rests on
    parts: int
    observed: Optional[float]  # None without images
    bound: Optional[float]


def binomial_cdf(count: int, trials: int, chance: float) -> float:
    """P(X <= count) in `trials` draws, each with probability `chance` (0 to 1)."""
    if count >= trials or chance <= 0:
        return float(count >= 0)
    if count < 0 or chance >= 1:
        return 0.0
    # Terms further from the mean vanish. Leaving them out keeps a week's timings as cheap as a minute's.
    reach = 12 * math.sqrt(trials * chance * (1 - chance)) + 50
    first = max(0, int(min(count, trials * chance) - reach))
    k = np.arange(first, min(count, int(trials * chance + reach)), dtype=np.float64)
    start = math.lgamma(trials + 1) - math.lgamma(first + 1) - math.lgamma(trials - first + 1)
    start += first * math.log(chance) + (trials - first) * math.log1p(-chance)
    steps = np.log((trials - k) / (k + 1)) + math.log(chance) - math.log1p(-chance)
    logs = start + np.concatenate([[0.0], np.cumsum(steps)])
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


def errors_allowed(trials: int, limit: float, confidence: float = 95.0) -> int:
    """The most errors whose upper bound still meets `limit`; -1 where even none would not."""
    return _first(lambda errors: not _proves(errors, trials, limit, confidence), 0, trials) - 1


def trials_to_settle(errors: float, trials: int, limit: float, confidence: float = 95.0) -> Optional[int]:
    """How many trials in all would prove `limit` if errors kept their rate; None where no number would."""

    def enough(total: int) -> bool:
        return _proves(math.ceil(errors * total / max(trials, 1)), total, limit, confidence)

    return _first(enough, trials + 1, MOST_TRIALS) if enough(MOST_TRIALS) else None


def timings_to_bound(percentile: float, confidence: float = 95.0) -> int:
    """The fewest timings whose slowest bounds the percentile. With n, the `errors_allowed`-th slowest does."""
    return _first(lambda timings: _proves(1, timings, 100 - percentile, confidence), 2, MOST_TRIALS)


def rate(wrong: Sequence[bool], parts: Sequence[Hashable], confidence: float = 95.0) -> Rate:
    """The share of images that are wrong, with a bound in which each part is one trial.

    At a confidence of 0 the bound is the observed value.
    """
    if not len(wrong):
        return Rate(0, 0, 0, 0, None, None)
    observed = round(100 * sum(wrong) / len(wrong), 9)
    _, errors, trials = _by_part(wrong, parts)
    bound = upper_bound(errors, trials, confidence) if confidence else observed
    return Rate(sum(wrong), len(wrong), errors, trials, observed, bound)


def paired_bound(
    old: Sequence[bool], new: Sequence[bool], parts: Sequence[Hashable], confidence: float = 95.0
) -> float:
    """An upper bound, in points, on how much more often `new` is wrong than `old` on the same images.

    As in McNemar's test, only the images on which they differ carry weight. The exact bounds on the shares that got
    worse and better are joined by square-and-add, so two models that always agree still need enough parts.
    """
    _, worse, trials = _by_part([after and not before for before, after in zip(old, new)], parts)
    better, _, _ = _by_part([before and not after for before, after in zip(old, new)], parts)
    up, down = worse / trials, better / trials
    above = upper_bound(worse, trials, confidence) / 100 - up
    below = down - (1 - upper_bound(trials - better, trials, confidence) / 100)
    opposed = math.sqrt(up * down / ((1 - up) * (1 - down))) if up + down < 1 else 1.0
    return 100 * min(1.0, up - down + math.sqrt(above**2 + below**2 + 2 * opposed * above * below))


def _by_part(flags: Sequence[bool], parts: Sequence[Hashable]) -> Tuple[int, int, int]:
    """How many parts the flags amount to, rounded down and up, and the number of parts.

    A part counts by the share of its photos that are flagged. Where parts differ in their number of photos,
    the share of all photos may be the less favourable figure, and then it is taken.
    """
    photos: Dict[Hashable, List[bool]] = {}
    for flag, part in zip(flags, parts):
        photos.setdefault(part, []).append(flag)
    counts = (sum(sum(own) / len(own) for own in photos.values()), sum(flags) * len(photos) / len(flags))
    return math.floor(min(counts) + 1e-9), math.ceil(max(counts) - 1e-9), len(photos)


def _proves(errors: int, trials: int, limit: float, confidence: float) -> bool:
    return limit >= 100 or binomial_cdf(errors, trials, limit / 100) <= 1 - confidence / 100


def _first(holds: Callable[[int], bool], low: int, high: int) -> int:
    """Bisect for the number from which `holds` is true; `high` if there is none below it."""
    while low < high:
        middle = (low + high) // 2
        low, high = (low, middle) if holds(middle) else (middle + 1, high)
    return low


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
