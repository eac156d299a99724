"""A bundle folder and its manifest."""

from pathlib import Path
from typing import Any, Dict, FrozenSet, List, NamedTuple, Optional

from kdedge.data.familiar import Familiar
from kdedge.data.items import Selection
from kdedge.data.pixels import Preprocess
from kdedge.errors import KdedgeError
from kdedge.files import PathLike, blaming, fingerprint, read_versioned, sha256

FORMAT = 1
MANIFEST = "manifest.json"
GRAPHS = {"fp32": "model.onnx", "fp16": "model.fp16.onnx", "int8": "model.int8.onnx"}
CHECKS = "checks.npz"  # `pixels` (uint8 N x C x H x W), and under each precision's name its logits for them
ENGINES = "engines"  # the folder that `export --trt` fills on the device
INPUT, OUTPUT = "pixels", "logits"


class Precision(NamedTuple):
    """How one graph's logits become a decision, and how it did on validation images."""

    temperature: float
    threshold: float  # a part is rejected when its probability of not being good is above this
    val: Dict[str, Any]
    objection: Optional[str] = None  # why `auto` never takes it


class Seen(NamedTuple):
    """What the network or its teacher was trained or tuned on, copies of it included."""

    files: FrozenSet[str]
    pixels: FrozenSet[str]
    groups: FrozenSet[str]


class Bundle:
    def __init__(self, folder: PathLike) -> None:
        self.folder = Path(folder)
        path = self.folder / MANIFEST
        if not path.is_file():
            hint = "That is a run: make a bundle of it" if (self.folder / "run.json").exists() else "Make one"
            raise KdedgeError(f"{folder} is not a bundle: it has no {MANIFEST}. {hint} with `kdedge export`.")
        self.manifest = manifest = read_versioned(path, FORMAT)
        with blaming(path):
            self.network: str = manifest["network"]
            self.classes: List[str] = [str(name) for name in manifest["classes"]]
            self.good: List[str] = list(manifest["good"])
            self.preprocess = Preprocess.from_json(manifest["preprocess"])
            self.familiar = Familiar(**manifest["familiar"])
            self.selection = Selection(**manifest["selection"])
            self.precisions = {name: Precision(**entry) for name, entry in manifest["precisions"].items()}
            self.cpu_precision: str = manifest["cpu_precision"]
            self.files: Dict[str, str] = dict(manifest["files"])
            if not set(self.good) < set(self.classes):
                raise ValueError("the good classes are not among the classes")
            for name, entry in self.precisions.items():
                if GRAPHS[name] not in self.files or not (entry.temperature > 0 and 0 <= entry.threshold <= 1):
                    raise ValueError(f"{name} has no graph, or an impossible temperature or threshold")

    def seen(self) -> Seen:
        with blaming(self.folder / MANIFEST):
            return Seen(*(frozenset(self.manifest["seen"][kind]) for kind in Seen._fields))

    def retakes(self) -> Dict[str, str]:
        """By pixel hash, the part of each held-out photo that training found to be one of several."""
        with blaming(self.folder / MANIFEST):
            return dict(self.manifest.get("retakes", {}))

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
        """A hash of everything that decides a part: graph, precision, preprocessing, classes and threshold."""
        entry = self.precision(precision)
        graph = self.files[GRAPHS[precision]]
        return fingerprint(
            graph,
            precision,
            self.preprocess,
            self.familiar,
            self.classes,
            self.good,
            entry.temperature,
            entry.threshold,
        )
