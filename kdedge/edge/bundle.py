"""A bundle folder and its manifest."""

from pathlib import Path
from typing import Any, Dict, List, NamedTuple, Optional, Tuple

from kdedge.edge.decision import DecisionRule, Reach
from kdedge.edge.drift import Band
from kdedge.edge.familiar import Familiar
from kdedge.edge.images.items import Selection
from kdedge.edge.images.pixels import Preprocess
from kdedge.edge.measures import Stress
from kdedge.edge.parts import Seen, memory
from kdedge.edge.parts.memory import Memory
from kdedge.edge.summary import Summary
from kdedge.errors import KdedgeError
from kdedge.files import PathLike, blaming, fingerprint, read_json, read_versioned, sha256
from kdedge.records import load

FORMAT = 2
MANIFEST = "manifest.json"
GRAPHS = {"fp32": "model.onnx", "fp16": "model.fp16.onnx", "int8": "model.int8.onnx"}
HALF_INT8 = "model.int8.fp16.onnx"  # the INT8 graph with its other layers in half, for TensorRT 11
REPORT = "report.json"  # a gate's, where it is kept in the bundle
CHECKS = "checks.npz"  # `pixels` (uint8 N x C x H x W), and under each precision's name its logits for them
ENGINES = "engines"  # the folder that `export --trt` fills on the device
INPUT = "pixels"


class Validation(NamedTuple):
    """How a graph did on the validation images. A model without good classes has only the first two."""

    images: int
    accuracy: float
    escapes: int = 0
    defective: int = 0
    escape_bound: Optional[float] = None
    false_rejects: int = 0
    good: int = 0
    error: Optional[float] = None  # `measures.selection_error`
    target_escape: Optional[float] = None
    target_false_reject: Optional[float] = None
    target_proven: Optional[bool] = None
    warning: Optional[str] = None


class Precision(NamedTuple):
    """How one graph's logits become a decision."""

    temperature: float
    threshold: float  # a part is rejected when its probability of not being good is above this
    val: Validation
    unfit: Optional[str] = None  # why `auto` never takes it
    reach: Optional[Reach] = None
    usual: Optional[Dict[str, Band]] = None  # on the validation images, against which drift is told


class FrameLayout(NamedTuple):
    shape: List[int]
    dtype: str


class Manifest(NamedTuple):
    network: str
    classes: List[str]
    good: List[str]
    preprocess: Preprocess
    familiar: Familiar
    selection: Selection
    precisions: Dict[str, Precision]
    cpu_precision: str
    files: Dict[str, str]  # each one's hash
    seen: Seen
    held_out: Dict[str, str] = {}  # by pixel hash, the part of each test photo that has a group or a retake
    architecture: Optional[str] = None
    kdedge: Optional[str] = None
    run: Optional[str] = None
    summary: Optional[Summary] = None
    frame: Optional[FrameLayout] = None  # of one validation image, for `kdedge time`
    int8_float_layers: List[str] = []
    stress: List[Stress] = []
    has_map: bool = False  # its graphs give a defect map
    good_only: bool = False  # it learnt from good parts alone, and calls every kind of defect by one name
    format: int = FORMAT

    def validate(self) -> None:
        if not set(self.good) < set(self.classes):
            raise ValueError("the good classes are not among the classes")
        for name, entry in self.precisions.items():
            if GRAPHS[name] not in self.files or not (entry.temperature > 0 and 0 <= entry.threshold <= 1):
                raise ValueError(f"{name} has no graph, or an impossible temperature or threshold")


def passed_gate(folder: Path) -> Optional[Dict[str, Any]]:
    """The report that is kept in a bundle, if it is a PASS. That makes the bundle a release, which never changes."""
    report = read_json(folder / REPORT) if (folder / REPORT).is_file() else None
    return report if isinstance(report, dict) and report.get("verdict") == "PASS" else None


def require_ungated(folder: Path) -> None:
    if passed_gate(folder):
        raise KdedgeError(
            f"{folder} has passed the gate in its {REPORT}, so it may not change. Write to another folder, "
            "or move that report away and gate the bundle again afterwards."
        )


def _migrated(content: Dict[str, Any]) -> Dict[str, Any]:
    if content["format"] == 1:
        content["held_out"] = content.get("retakes", {})
        for entry in content["precisions"].values():
            entry["unfit"] = entry.get("objection")
    return content


class Bundle:
    def __init__(self, folder: PathLike) -> None:
        self.folder = Path(folder)
        path = self.folder / MANIFEST
        if not path.is_file():
            hint = "That is a run: make a bundle of it" if (self.folder / "run.json").exists() else "Make one"
            raise KdedgeError(f"{folder} is not a bundle: it has no {MANIFEST}. {hint} with `kdedge export`.")
        with blaming(path):
            self.manifest = manifest = load(Manifest, _migrated(read_versioned(path, FORMAT)))
        self.classes, self.good, self.preprocess = manifest.classes, manifest.good, manifest.preprocess
        self.precisions, self.files = manifest.precisions, manifest.files

    def memory(self) -> Optional[Memory]:
        """None in a bundle of format 1."""
        with blaming(self.folder / memory.FILE):
            return Memory.from_bytes(self.read(memory.FILE)) if memory.FILE in self.files else None

    def small_frame(self) -> Tuple[int, int]:
        """The width and height of training's smaller frames. Format 1 knows the size of only one."""
        formats, frame = self.manifest.familiar.formats, self.manifest.frame
        return formats.small if formats else (frame.shape[1], frame.shape[0]) if frame else (0, 0)

    def rule(self, precision: str) -> DecisionRule:
        entry = self.precision(precision)
        return DecisionRule(self.classes, self.good, entry.temperature, entry.threshold, entry.reach)

    def precision(self, name: str) -> Precision:
        if name not in self.precisions:
            advice = " Export the run again with --int8." if name == "int8" else ""
            raise KdedgeError(f"{self.folder} has no {name} graph, only {', '.join(self.precisions)}.{advice}")
        return self.precisions[name]

    def read(self, name: str) -> bytes:
        """One of the bundle's files, checked against the manifest's hash."""
        path = self.folder / name
        if not path.is_file():
            raise KdedgeError(f"The bundle is damaged: {path} is missing. Copy the whole folder again.")
        content = path.read_bytes()
        if sha256(content) != self.files.get(name):
            raise KdedgeError(
                f"{path} is damaged or was replaced: its hash is not the manifest's. Copy the bundle again, or "
                f"rebuild it with `kdedge export RUN -o BUNDLE` and on the device `kdedge export {self.folder} --trt`."
            )
        return content

    def release_id(self, precision: str) -> str:
        """A hash of everything that decides a part."""
        entry = self.precision(precision)
        graph = self.files[GRAPHS[precision]]
        return fingerprint(
            graph,
            precision,
            self.preprocess,
            [each for each in self.manifest.familiar if each is not None],
            self.classes,
            self.good,
            entry.temperature,
            entry.threshold,
            *(entry.reach or ()),
        )
