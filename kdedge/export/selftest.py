"""Build, load and run each of a bundle's precisions in a scratch copy, and keep what TensorRT said."""

import logging
import os
import shutil
import tempfile
from pathlib import Path
from typing import Iterator, Tuple

from kdedge.edge.doctor.checks import ABSENT, OK, PROBLEM, Finding
from kdedge.edge.doctor.probe import probe
from kdedge.files import PathLike

log = logging.getLogger(__name__)
UNAVAILABLE = "not available"


def self_test(bundle: PathLike) -> Iterator[Tuple[Finding, str]]:
    """A finding and a log for each precision. Each has a process of its own, so that a crash is a result too."""
    for precision in ("fp32", "fp16", "int8"):
        log.info("Self-test: %s. On a Jetson this takes minutes.", precision.upper())
        with tempfile.TemporaryDirectory(prefix="kdedge-") as scratch:
            arguments = (os.fspath(bundle), scratch, precision)
            outcome = probe(f"from {__name__} import trial; print(trial(*{arguments!a}))", timeout=None)
        status = PROBLEM if not outcome.ok else ABSENT if outcome.text.startswith(UNAVAILABLE) else OK
        yield Finding(f"{precision.upper()} engine", status, outcome.text), outcome.log


def trial(source: str, scratch: str, precision: str) -> str:
    from kdedge.edge.backends.gpu import open_gpu
    from kdedge.edge.bundle import CHECKS, GRAPHS, MANIFEST, Bundle
    from kdedge.edge.classifier import Classifier
    from kdedge.export.engine import build_engine
    from kdedge.export.engine_plan import has_arithmetic

    bundle = Bundle(source)
    if precision not in bundle.precisions:
        return f"{UNAVAILABLE} in this bundle"
    if not has_arithmetic(open_gpu(), precision):
        return f"{UNAVAILABLE} on this GPU"
    shutil.copyfile(bundle.folder / MANIFEST, Path(scratch, MANIFEST))
    for name in {CHECKS, GRAPHS["fp32"], GRAPHS[precision]}:
        Path(scratch, name).write_bytes(bundle.read(name))
    record = build_engine(scratch, precision)
    with Classifier(scratch, "tensorrt", precision) as classifier:
        preprocess = bundle.preprocess
        return (
            f"{bundle.manifest.architecture} at {preprocess.width}x{preprocess.height}x{preprocess.channels}: "
            f"built in {record['build_seconds']:.0f} s, loaded in {classifier.cold_start_ms:.0f} ms, "
            f"{record['infer_ms']:.2f} ms a frame, logits within {record['check_error']:.2g}"
        )
