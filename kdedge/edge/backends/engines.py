"""The engines in a bundle: what each was built from and on, and whether it gives the workstation's answers."""

import io
import shlex
from pathlib import Path
from typing import Any, Dict, List, Optional, Set, Tuple

import numpy as np

from kdedge.edge.backends.gpu import Gpu
from kdedge.edge.backends.trt_session import Session
from kdedge.edge.bundle import CHECKS, ENGINES, GRAPHS, HALF_INT8, Bundle
from kdedge.edge.decision import Output
from kdedge.errors import KdedgeError
from kdedge.files import blaming, read_versioned, sha256, write_bytes, write_json

FORMAT = 1
# How far a logit may be from the workstation's, as a share of the largest. Kernels round in their own ways.
TOLERANCE = {"fp32": 0.01, "fp16": 0.1, "int8": 0.15}
LATER_KEYS = ("multiprocessors", "board")  # of the GPU's identity, which older records lack

EngineRecord = Dict[str, Any]


def built(bundle: Bundle) -> List[str]:
    return [precision for precision in GRAPHS if _record_path(bundle, precision).is_file()]


def rebuild_advice(bundle: Bundle, precision: str = "auto") -> str:
    option = "" if precision == "auto" else f" --precision {precision}"
    return f"To rebuild it, run `kdedge export {shlex.quote(str(bundle.folder))} --trt{option}` on this machine."


def read_record(bundle: Bundle, precision: str) -> EngineRecord:
    path = _record_path(bundle, precision)
    record = read_versioned(path, FORMAT)
    with blaming(path):
        record.update(precision=precision, infer_ms=float(record["infer_ms"]))
        return dict(record, path=str(_engine_path(bundle, record)))


def read_engine(bundle: Bundle, precision: str, gpu: Gpu) -> Tuple[EngineRecord, bytes]:
    """Only an engine that was built from this bundle's graph, on this TensorRT and this kind of GPU."""
    bundle.precision(precision)
    record = read_record(bundle, precision)
    for key, here in gpu.identity.items():
        if record.get(key, here if key in LATER_KEYS else None) != here:
            raise KdedgeError(f"The {precision} engine was built for {key} {record.get(key)}, and this is {here}.")
    if record.get("graphs") != _graph_hashes(bundle, precision):
        raise KdedgeError(f"The {precision} engine is stale: it was built from another model than the bundle's.")
    path = Path(record["path"])
    plan = path.read_bytes() if path.is_file() else b""
    if sha256(plan) != record["sha256"]:
        raise KdedgeError(f"{path} is missing, damaged or was replaced: its hash is not the recorded one.")
    return record, plan


def save_engine(bundle: Bundle, precision: str, gpu: Gpu, plan: bytes, facts: EngineRecord) -> EngineRecord:
    """The engine gets a new name and the record then points to it, so an interruption leaves the old pair whole."""
    record = dict(facts, format=FORMAT, precision=precision, **gpu.identity)
    record.update(graphs=_graph_hashes(bundle, precision), sha256=sha256(plan))
    path = _engine_path(bundle, record)
    write_bytes(path, plan)
    write_json(_record_path(bundle, precision), record)
    _remove_engines(bundle, precision, keep=path)
    return dict(record, path=str(path))


def discard(bundle: Bundle, precision: str) -> None:
    _record_path(bundle, precision).unlink()
    _remove_engines(bundle, precision)


def open_checked(bundle: Bundle, precision: str, gpu: Gpu, plan: bytes) -> Tuple[Session, float]:
    """A session that has passed the bundle's check inputs, and its largest error in a logit."""
    preprocess = bundle.preprocess
    pixels, expected = check_inputs(bundle, precision)
    shapes = {name: values.shape[1:] for name, values in expected._asdict().items() if values is not None}
    session = Session(gpu, plan, (preprocess.channels, preprocess.height, preprocess.width), shapes)
    session.try_graph(pixels)
    found = Output.stack([session.infer(image) for image in pixels])
    errors = {}
    for name in shapes:
        errors[name] = error = float(np.abs(getattr(found, name) - getattr(expected, name)).max())
        # The map is a sigmoid of logits, whose slope is a quarter at most.
        size = expected.logits / 4 if name == "defect_map" else getattr(expected, name)
        allowed = TOLERANCE[precision] * max(1.0, float(np.abs(size).max()))
        if not error <= allowed:  # NaN too
            session.close()
            raise KdedgeError(
                f"The {precision} engine disagrees with the workstation on the check inputs: "
                f"its output `{name}` is off by {error:.3g}, and {allowed:.3g} is allowed."
            )
    return session, errors["logits"]


def check_inputs(bundle: Bundle, precision: str) -> Tuple[np.ndarray, Output]:
    """Pixels, and the output that the workstation got for them."""
    with blaming(bundle.folder / CHECKS), np.load(io.BytesIO(bundle.read(CHECKS)), allow_pickle=False) as checks:
        pixels, expected = checks["pixels"], checks[precision]
        if not len(pixels) or expected.shape != (len(pixels), len(bundle.classes)):
            raise ValueError("it has no inputs, or not one output for each")
        names = [f"{precision}.{name}" for name in Output._fields[1:]]
        return pixels, Output(expected, *(checks[name] if name in checks.files else None for name in names))


def graph_names(bundle: Bundle, precision: str) -> Set[str]:
    """The files that this engine may be built from, by TensorRT's version. Before 11, FP16 takes the float graph."""
    names = {GRAPHS["fp32"], GRAPHS[precision]}
    return names | {HALF_INT8} if precision == "int8" and HALF_INT8 in bundle.files else names


def _graph_hashes(bundle: Bundle, precision: str) -> Dict[str, Optional[str]]:
    return {name: bundle.files.get(name) for name in sorted(graph_names(bundle, precision))}


def _record_path(bundle: Bundle, precision: str) -> Path:
    return bundle.folder / ENGINES / f"{precision}.json"


def _engine_path(bundle: Bundle, record: EngineRecord) -> Path:
    return bundle.folder / ENGINES / f"{record['precision']}-{int(record['sha256'][:12], 16):012x}.engine"


def _remove_engines(bundle: Bundle, precision: str, keep: Optional[Path] = None) -> None:
    for path in list((bundle.folder / ENGINES).glob(f"{precision}-*.engine")):
        if path != keep:
            path.unlink()
