"""Frames fed to the classifier one at a time, flat out or at the line's rate, for any length of time."""

import logging
import math
from array import array
from collections import deque
from itertools import cycle
from time import perf_counter, sleep
from typing import Any, List, Optional, Sequence

import numpy as np

from kdedge.bench.histogram import Histogram
from kdedge.bench.limits import Limits
from kdedge.edge import board
from kdedge.edge.classifier import Classifier
from kdedge.edge.report import Readings, Speed
from kdedge.stats import timings_to_bound

log = logging.getLogger(__name__)

WINDOW = 10.0  # seconds
TICK = 1.0  # seconds between two rounds of bookkeeping, and so the step by which the window slides
PLENTY = 5000  # timings after which a run without a duration need not fill its one window
STAGES = ("wait", "preprocess", "inference", "decision")
TIMELINE_POINTS = 240
_WORST_IS_LOWEST = ("fps", "cpu_mhz", "gpu_mhz")


class Timing:
    """Holds what has been measured so far, so that an interrupted gate can still report it."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._period = 1 / limits.line_rate if limits.line_rate else 0.0
        self._deadline_ms = limits.deadline or 1000 * self._period or math.inf
        self._fewest = timings_to_bound(99, limits.confidence or 95)
        self._stamps = array("d")  # five for each frame since the last tick: due, begun, prepared, inferred, decided
        self._stages = {name: Histogram() for name in STAGES}
        self._recent: Any = deque()  # the seconds, frames and busy seconds of each tick in the sliding window
        self._earlier, self._latest = (
            Histogram(),
            Histogram(),
        )  # the latencies of the last full window and the one under way
        self._seconds = self._latest_since = self._busy = self._worst_p99 = 0.0
        self._worst_fps = math.inf
        self._missed = self._invalid = 0
        self._timeline = Timeline()
        self.latency = Histogram()

    def run(self, classifier: Classifier, frames: Sequence[np.ndarray], duration: Optional[float]) -> None:
        """Time for `duration` seconds, or for one window, and beyond that until a latency limit has enough timings."""
        prepare, infer, decide, period = classifier.prepare, classifier.infer, classifier.decide, self._period
        fewest = self._fewest if self._limits.max_latency else 1
        plenty = math.inf if duration or period else max(PLENTY, fewest)
        duration = duration or WINDOW
        count = 0
        due = tick_began = perf_counter()
        try:
            for frame in cycle(frames):
                begun = perf_counter()
                if not period:
                    due = begun
                elif begun < due:
                    sleep(due - begun)
                    begun = perf_counter()
                ready = prepare(frame, "bgr")
                prepared = perf_counter()
                output = infer(ready.pixels)
                inferred = perf_counter()
                label = decide(output, ready).label
                decided = perf_counter()
                self._stamps.extend((due, begun, prepared, inferred, decided))
                if label is None:
                    self._invalid += 1
                count += 1
                due += period  # never reset to now: a slow frame makes those behind it late too
                if count >= fewest and (self._seconds + decided - tick_began >= duration or count >= plenty):
                    break
                if decided - tick_began >= TICK:
                    self._tick(decided - tick_began)
                    tick_began = perf_counter()
                    due += tick_began - decided  # the line stands still for the gate's own bookkeeping
        finally:
            if self._stamps:
                self._tick(self._stamps[-1] - tick_began)

    def fps(self) -> Optional[float]:
        return self.latency.count / self._busy if self._busy else None

    def figures(self, decoding: Histogram) -> Optional[Speed]:
        if not self._busy:
            return None
        # What is left of a window at the end is judged with the window before it.
        worst_p99 = max(self._worst_p99, (self._earlier + self._latest).percentile(99), self.latency.percentile(99))
        bound = self.latency.bound(99, self._limits.confidence)
        stages = {name: histogram for name, histogram in self._stages.items() if self._period or name != "wait"}
        times = {name: histogram.figures() for name, histogram in {"decode": decoding, **stages}.items()}
        return Speed(
            frames=self.latency.count,
            seconds=self._seconds,
            line_rate=self._limits.line_rate,
            deadline_ms=self._deadline_ms if self._period else None,
            missed=self._missed if self._period else None,
            invalid=self._invalid,
            worst_fps=min(self._worst_fps, self.latency.count / self._busy),
            worst_p99_ms=worst_p99,
            p99_bound_ms=None if bound is None else max(bound, worst_p99),
            stages_ms={name: each for name, each in times.items() if each},
            percentiles=self.latency.curve(),
            timeline=self._timeline.points,
        )

    def _tick(self, seconds: float) -> None:
        stamps, self._stamps = 1000 * np.array(self._stamps).reshape(-1, len(STAGES) + 1), array("d")
        latencies = stamps[:, -1] - stamps[:, 0]
        busy = float((stamps[:, -1] - stamps[:, 1]).sum()) / 1000
        self.latency.add(latencies)
        self._latest.add(latencies)
        for name, times in zip(STAGES, np.diff(stamps, axis=1).T):
            self._stages[name].add(times)
        self._missed += int((latencies > self._deadline_ms).sum())
        self._busy += busy
        self._seconds += seconds
        self._slide(seconds, len(stamps), busy)
        if self._seconds - self._latest_since >= WINDOW and self._latest.count >= self._fewest:
            self._worst_p99 = max(self._worst_p99, self._latest.percentile(99))
            self._earlier, self._latest, self._latest_since = self._latest, Histogram(), self._seconds
        point = {"seconds": self._seconds, "fps": len(stamps) / busy, "max_ms": float(latencies.max())}
        self._timeline.add({**point, **board.sample()})
        if self._seconds // 60 > (self._seconds - seconds) // 60:
            log.info("%d min: %.1f FPS in the worst window so far.", self._seconds // 60, self._worst_fps)

    def _slide(self, seconds: float, frames: int, busy: float) -> None:
        self._recent.append((seconds, frames, busy))
        while sum(tick[0] for tick in self._recent) - self._recent[0][0] >= WINDOW:
            self._recent.popleft()
        span, count, spent = (sum(column) for column in zip(*self._recent))
        if span >= WINDOW:
            self._worst_fps = min(self._worst_fps, count / spent)


class Timeline:
    """Readings over time. When it is full, neighbours are merged, and each point keeps the worst of its span."""

    def __init__(self) -> None:
        self.points: List[Readings] = []
        self._span = self._filled = 1  # readings in a point, and in the last one

    def add(self, point: Readings) -> None:
        if self._filled < self._span:
            self.points[-1] = _worse(self.points[-1], point)
            self._filled += 1
            return
        if len(self.points) == TIMELINE_POINTS:
            self.points = [_worse(first, second) for first, second in zip(self.points[::2], self.points[1::2])]
            self._span *= 2
        self.points.append(point)
        self._filled = 1


def _worse(first: Readings, second: Readings) -> Readings:
    merged = {}
    for name in {**first, **second}:
        values = [value for value in (first.get(name), second.get(name)) if value is not None]
        merged[name] = (min if name in _WORST_IS_LOWEST else max)(values, default=None)
    return merged
