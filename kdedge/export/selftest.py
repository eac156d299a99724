"""Build, load and time each of a bundle's precisions in a scratch copy, and keep what TensorRT said."""

import logging
import os
import shutil
import tempfile
import time
from pathlib import Path
from typing import Iterator, Tuple

from kdedge.edge.doctor.checks import ABSENT, OK, PROBLEM, Finding
from kdedge.edge.doctor.probe import Outcome, probe
from kdedge.files import PathLike

log = logging.getLogger(__name__)
UNAVAILABLE = "not available"
TIMED_FRAMES = 300


def self_test(bundle: PathLike) -> Iterator[Tuple[Finding, str]]:
    """A finding and a log for each precision."""
    for precision in ("fp32", "fp16", "int8"):
        log.info("Self-test: %s. On a Jetson this takes minutes.", precision.upper())
        with tempfile.TemporaryDirectory(prefix="kdedge-") as scratch:
            steps = [_in_child("build", os.fspath(bundle), scratch, precision)]
            absent = steps[0].text.startswith(UNAVAILABLE)
            if steps[0].ok and not absent:
                steps.append(_in_child("measure", scratch, precision))
        status = PROBLEM if not steps[-1].ok else ABSENT if absent else OK
        detail = "; ".join(step.text for step in steps)
        yield Finding(f"{precision.upper()} engine", status, detail), "".join(step.log for step in steps)


def _in_child(function: str, *arguments: str) -> Outcome:
    """In a process of its own, a crash is a result too, and a load finds no library warmed up by the build."""
    return probe(f"from {__name__} import {function}; print({function}(*{arguments!a}))", timeout=None)


def build(source: str, scratch: str, precision: str) -> str:
    from kdedge.edge.backends.engines import graph_names
    from kdedge.edge.backends.gpu import open_gpu
    from kdedge.edge.bundle import CHECKS, MANIFEST, Bundle
    from kdedge.export.engine import build_engine
    from kdedge.export.engine_plan import has_arithmetic

    bundle = Bundle(source)
    if precision not in bundle.precisions:
        return f"{UNAVAILABLE} in this bundle"
    if not has_arithmetic(open_gpu(), precision):
        return f"{UNAVAILABLE} on this GPU"
    shutil.copyfile(bundle.folder / MANIFEST, Path(scratch, MANIFEST))
    for name in {CHECKS, *graph_names(bundle, precision)}:
        Path(scratch, name).write_bytes(bundle.read(name))
    record, size = build_engine(scratch, precision), bundle.preprocess
    model = f"{record['infer_ms']:.2f} ms, and no CUDA graph"
    if record["launch_ms"]:
        model = "{plain:.2f} ms, or {cuda_graph:.2f} ms as a CUDA graph".format(**record["launch_ms"])
    return (
        f"{bundle.manifest.architecture} at {size.width}x{size.height}x{size.channels}: "
        f"built in {record['build_seconds']:.0f} s; logits within {record['check_error']:.2g}; model alone {model}"
    )


def measure(scratch: str, precision: str) -> str:
    """From a frame of the camera's size, in host memory, to the decision."""
    import numpy as np

    from kdedge.edge import board
    from kdedge.edge.bundle import FrameLayout
    from kdedge.edge.classifier import Classifier

    with Classifier(scratch, "tensorrt", precision) as classifier:
        size = classifier.bundle.preprocess
        layout = classifier.bundle.manifest.frame or FrameLayout([size.height, size.width], "uint8")
        frame = np.random.RandomState(0).randint(0, 256, layout.shape, dtype=np.uint8).astype(layout.dtype)
        times = []
        for _ in range(TIMED_FRAMES):
            started = time.perf_counter()
            classifier.predict(frame, "bgr")
            times.append(1000 * (time.perf_counter() - started))
        memory = board.sample()["memory_mb"]
    median, tail = np.percentile(times, [50, 99])
    return (
        f"loaded in {classifier.cold_start_ms:.0f} ms; a whole {layout.shape[1]}x{layout.shape[0]} frame "
        f"{median:.2f} ms, p99 {tail:.2f} ms, {1000 / np.mean(times):.0f} FPS"
    ) + (f"; {memory:.0f} MB resident" if memory else "")
