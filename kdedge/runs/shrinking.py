"""What a search found, as shrink.json holds it."""

from pathlib import Path
from typing import NamedTuple

from kdedge.files import blaming, read_versioned
from kdedge.records import load
from kdedge.runs.run import SHRINK, History

FORMAT = 1


class Model(NamedTuple):
    """A candidate, or a network that is in the table for comparison."""

    name: str
    input: str
    parameters: int
    size_mb: float
    latency_ms: float
    val_acc: float
    val_error: float
    candidate: bool = False
    parent: str | None = None
    move: str | None = None
    seconds: float = 0  # of training
    history: History = []


class Interval(NamedTuple):
    points: float
    low: float
    high: float


class SearchRecord(NamedTuple):
    """A search that has only begun has just its origin."""

    origin: str  # the hash of the weights that it began from
    max_drop: float | None = None
    target_fps: float | None = None
    met: bool = False
    defective_parts: int = 0
    drop: Interval | None = None
    added_escapes: Interval | None = None
    chosen: str = ""
    models: list[Model] = []
    timed_on: str = ""
    findings: list[str] = []
    format: int = FORMAT


def read_search(folder: Path) -> SearchRecord:
    with blaming(folder / SHRINK):
        return load(SearchRecord, read_versioned(folder / SHRINK, FORMAT))
