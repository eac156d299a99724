"""A gate's report, and its file. bench/report.schema.json describes that file for other programs."""

from typing import Any, Dict, List, NamedTuple, Optional

from kdedge.edge.drift import Band
from kdedge.edge.measures import Answer, Scores, Stress
from kdedge.edge.summary import Summary
from kdedge.errors import KdedgeError
from kdedge.files import PathLike, as_text, blaming, read_versioned
from kdedge.records import dump, load

FORMAT = 1
PASS, FAIL, INCONCLUSIVE = "PASS", "FAIL", "INCONCLUSIVE"
PAGE_MARK = '<meta name="generator" content="kdedge gate">'  # by which the gate knows an earlier report's page


class Check(NamedTuple):
    name: str
    title: str
    unit: str
    at_least: bool  # the limit is a floor, not a ceiling
    limit: float
    observed: Optional[float]
    bound: Optional[float]
    verdict: str
    more_images: Optional[int] = None  # that would settle an INCONCLUSIVE rate
    note: Optional[str] = None


class GatedBundle(NamedTuple):
    path: str
    input: str
    network: str
    architecture: Optional[str]
    run: Optional[str]
    summary: Optional[Summary]
    stress: List[Stress] = []


class GatedData(NamedTuple):
    root: str
    split: str
    parts: int
    hash: str
    excused: List[str] = []  # classes that were left out by name
    ungrouped: int = 0  # photos with no group, though those of training had one
    group_advice: Optional[str] = None  # where looks could not tell the parts apart


class Unreadable(NamedTuple):
    path: str
    cause: str


class LeftOut(NamedTuple):
    seen: int
    other_splits: int
    excluded: int
    masks: int
    unreadable: List[Unreadable]
    copies: int = 0  # of a picture that is scored

    def text(self) -> str:
        counts = {
            "of parts that the model was trained or tuned on": self.seen,
            "copies of a scored picture": self.copies,
            "outside the test split": self.other_splits,
            "excluded by a pattern": self.excluded,
            "masks": self.masks,
            "unreadable": len(self.unreadable),
        }
        return ", ".join(f"{count} {words}" for words, count in counts.items() if count) or "none"


class Times(NamedTuple):
    mean: float
    p50: float
    p90: float
    p99: float
    max: float


class Percentile(NamedTuple):
    percentile: float
    ms: float


Readings = Dict[str, Optional[float]]  # the seconds so far, frame rate, slowest frame, and the board's sensors


class Speed(NamedTuple):
    frames: int
    seconds: float
    line_rate: Optional[float]
    deadline_ms: Optional[float]
    missed: Optional[int]
    invalid: int
    worst_fps: float
    worst_p99_ms: float
    p99_bound_ms: Optional[float]
    stages_ms: Dict[str, Times]
    percentiles: List[Percentile]
    timeline: List[Readings]
    frame: Optional[str] = None  # the size of the timed frames
    unlike_line: Optional[str] = None  # why they prove nothing of the line's


class Report(NamedTuple):
    verdict: Optional[str]
    checks: List[Check]
    interrupted: bool
    limits: Dict[str, Any]
    created: str
    kdedge: str
    release_id: str
    backend: str
    precision: str
    engine: Optional[Dict[str, Any]]
    threshold: Optional[float]
    bundle: GatedBundle
    machine: Dict[str, Any]
    data: GatedData
    left_out: LeftOut
    scores: Scores  # in the file, its fields stand beside these
    unfamiliar_false_rejects: int
    cold_start_ms: float
    fps: Optional[float]
    latency_ms: Optional[Times]
    timing: Optional[Speed]  # None where the gate was stopped before it timed a frame
    answers: List[Answer]
    not_checked: List[str] = []  # what the verdict says nothing of
    usual: Optional[Dict[str, Band]] = None  # against which a line tells drift

    def as_json(self) -> Dict[str, Any]:
        content = dump(self)
        scores, answers = content.pop("scores"), content.pop("answers")
        return {"format": FORMAT, **content, **scores, "answers": answers}


def read_report(path: PathLike) -> Report:
    content = read_versioned(path, FORMAT)
    if "answers" not in content:
        raise KdedgeError(f"{as_text(path)} is not a report. `kdedge bench --report FILE` writes one.")
    with blaming(path):
        return load(Report, dict(content, scores=content))
