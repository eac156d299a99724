"""Quick timings for choosing between models. The gate has its own, stricter clock."""

import time
from statistics import median
from typing import Any, Callable, List, Sequence


def median_ms(calls: Sequence[Callable[[], Any]], rounds: int = 3, seconds: float = 0.1) -> List[float]:
    """Each call's median time in its best round. The calls take turns, so a busy moment favours none."""
    medians: List[List[float]] = [[] for _ in calls]
    for _ in range(rounds):
        for found, call in zip(medians, calls):
            times: List[float] = []
            end = time.perf_counter() + seconds
            while len(times) < 3 or time.perf_counter() < end:
                started = time.perf_counter()
                call()
                times.append(time.perf_counter() - started)
            found.append(1000 * median(times))
    return [min(found) for found in medians]
