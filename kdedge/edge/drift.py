"""Rolling statistics of the frames on a line, and whether they have left what the gate saw."""

from typing import Dict, NamedTuple, Optional, Sequence, Tuple

import numpy as np

from kdedge.edge.decision import Output, Prediction
from kdedge.edge.familiar import Look

WINDOW = 200  # frames, about, that a rolling mean remembers
TOLERANCE = 0.5  # deviations of single frames, which is ten times what chance moves such a mean by
OUTLIER = 3  # deviations at which one frame stops pulling harder
RAREST = 2.0  # percent; a rate that was seen less often is given the deviation of this one


class Signals(NamedTuple):
    """Of one frame. The mean of each of the first two is a rate in percent."""

    rejects: float
    unfamiliar: float
    brightness: float
    sharpness: float
    distance: float


def signals_of(look: Look, output: Output, prediction: Prediction) -> Signals:
    distance = 0.0 if output.distance is None else output.distance.item()
    rejected, unfamiliar = prediction.accepted is False, prediction.reason is not None
    return Signals(
        100.0 * rejected, 100.0 * unfamiliar, look.brightness, look.sharpness, distance if distance < 1e3 else 1e3
    )


class Band(NamedTuple):
    """Where one signal's mean lies while nothing has changed."""

    low: float
    high: float
    deviation: float


def bands_of(signals: Sequence[Signals], good: Sequence[bool], parts: int) -> Dict[str, Band]:
    """A line has fewer defects than a test set, so a band runs from the good parts' mean to that of all."""
    values, bands = np.array(signals), {}
    for name, column in zip(Signals._fields, values.T):
        means, deviation = (column.mean(), (column[np.array(good)] if any(good) else column).mean()), column.std()
        if name in Signals._fields[:2]:
            deviation = max(deviation, (RAREST * (100 - RAREST)) ** 0.5)
        slack = max(deviation * (TOLERANCE + 2 / parts**0.5), abs(means[0]) / 100)
        bands[name] = Band(float(min(means) - slack), float(max(means) + slack), float(deviation))
    return bands


class Drift(NamedTuple):
    frames: int
    means: Dict[str, float]
    alarms: Dict[str, str]  # by signal, how it has left its band


class Monitor:
    """In constant memory. Threads may share one: at worst a frame goes uncounted."""

    def __init__(self, bands: Optional[Dict[str, Band]]) -> None:
        self._bands, self._frames, self._weight = bands or {}, 0, 0.0
        self._sums = [0.0] * len(Signals._fields)
        self._limits = [self._limit(name) for name in Signals._fields]

    def _limit(self, name: str) -> Tuple[float, float]:
        band = self._bands.get(name)
        if band is None or name in Signals._fields[:2]:
            return -np.inf, np.inf
        return band.low - OUTLIER * band.deviation, band.high + OUTLIER * band.deviation

    def add(self, signals: Signals) -> None:
        keep = 1 - 1 / WINDOW
        self._sums = [
            keep * total + (low if value < low else high if value > high else value)
            for total, value, (low, high) in zip(self._sums, signals, self._limits)
        ]
        self._frames, self._weight = self._frames + 1, keep * self._weight + 1

    def drift(self) -> Drift:
        means = {name: total / (self._weight or 1) for name, total in zip(Signals._fields, self._sums)}
        alarms = {
            name: f"{name} is at {means[name]:.3g}, outside {max(band.low, 0):.3g} to {band.high:.3g}"
            for name, band in self._bands.items()
            if self._frames >= WINDOW and not band.low <= means[name] <= band.high
        }
        return Drift(self._frames, means, alarms)
