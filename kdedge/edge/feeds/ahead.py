"""Decode the next images while the last ones are in use."""

from collections import deque
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import Callable, Iterable, Iterator, TypeVar

T = TypeVar("T")
R = TypeVar("R")


def ahead(work: Callable[[T], R], inputs: Iterable[T], workers: int) -> Iterator[R]:
    """`map` on threads, for work that releases the GIL. Only `workers` results wait, so memory does not grow."""
    with ThreadPoolExecutor(workers) as pool:
        futures = (pool.submit(work, each) for each in inputs)
        waiting = deque(islice(futures, workers))
        while waiting:
            waiting.extend(islice(futures, 1))
            yield waiting.popleft().result()
