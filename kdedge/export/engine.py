"""From a bundle to a checked TensorRT engine, on the machine that will run it."""

import logging
import statistics
import time
from contextlib import closing
from typing import List, Optional, Union

from kdedge.edge import board
from kdedge.edge.backends import engines
from kdedge.edge.backends.gpu import Gpu, open_gpu
from kdedge.edge.bundle import ENGINES, Bundle, require_ungated
from kdedge.errors import KdedgeError
from kdedge.export.engine_plan import build_plan, has_arithmetic, progress
from kdedge.files import PathLike

log = logging.getLogger(__name__)
TIMED_FRAMES = 100


def build_engine(
    bundle: Union[PathLike, Bundle], precision: str = "auto", workspace_mb: Optional[int] = None
) -> engines.EngineRecord:
    """Build, check and store an engine, and return its record, with the `precision` really built and the `path`.

    INT8 with layers left in float is not always faster than FP16. So `auto` builds each of the two that the GPU has
    and that keeps the accuracy, and times them. It builds FP32 where neither will do.
    """
    bundle = bundle if isinstance(bundle, Bundle) else Bundle(bundle)
    require_ungated(bundle.folder)
    gpu = open_gpu()
    if workspace_mb is None:  # a Jetson's GPU shares the system's memory, and TensorRT 10 would take all of it
        workspace_mb = min(max(gpu.memory_mb // 8, 256), 2048)
    elif not 0 < workspace_mb < gpu.memory_mb:
        raise KdedgeError(f"The workspace must be above 0 and below the GPU's {gpu.memory_mb} MB, not {workspace_mb}.")
    faster = board.faster_power_mode()
    if faster:
        log.warning(
            "An engine is tuned to the power mode that it is built in, and may need a rebuild in another. "
            "To run in %s, which is faster, first run `sudo nvpmodel -m %d`.",
            faster.name,
            faster.number,
        )
    records: List[engines.EngineRecord] = []
    if precision == "auto":
        for candidate in _candidates(bundle, gpu):
            try:
                records.append(_build(bundle, candidate, gpu, workspace_mb))
            except KdedgeError as error:
                log.warning("Not %s. %s", candidate.upper(), error)
    else:
        _check_request(bundle, precision, gpu)
    records = records or [_build(bundle, "fp32" if precision == "auto" else precision, gpu, workspace_mb)]
    for other in set(engines.built(bundle)) - {record["precision"] for record in records}:
        # After `auto`, what loads by default must be what was just chosen.
        if precision == "auto" or not _is_valid(bundle, other, gpu):
            log.info("Removing the earlier %s engine.", other.upper())
            engines.discard(bundle, other)
    return min(records, key=lambda record: record["infer_ms"])


def _candidates(bundle: Bundle, gpu: Gpu) -> List[str]:
    candidates: List[str] = []
    for name in ("fp16", "int8"):
        if not has_arithmetic(gpu, name):
            log.info("Not %s: %s.", name.upper(), _lacks(gpu, name))
        elif name not in bundle.precisions:
            log.info("Not %s: the bundle was exported without that graph.", name.upper())
        elif bundle.precisions[name].unfit:
            log.info("Not %s: %s", name.upper(), bundle.precisions[name].unfit)
        else:
            candidates.append(name)
    return candidates


def _check_request(bundle: Bundle, precision: str, gpu: Gpu) -> None:
    if not has_arithmetic(gpu, precision):
        instead = "fp16" if has_arithmetic(gpu, "fp16") else "fp32"
        raise KdedgeError(f"{_lacks(gpu, precision)}. {instead.upper()} is its fastest: use --precision {instead}.")
    unfit = bundle.precision(precision).unfit
    if unfit:
        log.warning("`auto` will never load this engine; ask for it with --precision %s. Why: %s", precision, unfit)


def _lacks(gpu: Gpu, precision: str) -> str:
    return f"{gpu.identity['gpu']} (SM {gpu.identity['sm']}) has no fast {precision.upper()} arithmetic"


def _build(bundle: Bundle, precision: str, gpu: Gpu, workspace_mb: int) -> engines.EngineRecord:
    pixels, _ = engines.check_inputs(bundle, precision)
    (bundle.folder / ENGINES).mkdir(exist_ok=True)
    started = time.perf_counter()
    with progress(f"Building the {precision.upper()} engine with TensorRT {gpu.identity['tensorrt']}"), gpu.active():
        plan = build_plan(gpu, bundle, precision, workspace_mb)
    facts: engines.EngineRecord = {"workspace_mb": workspace_mb, "build_seconds": time.perf_counter() - started}
    session, facts["check_error"] = engines.open_checked(bundle, precision, gpu, plan)
    times = []
    with closing(session):
        for _ in range(TIMED_FRAMES):
            started = time.perf_counter()
            session.infer(pixels[0])
            times.append(1000 * (time.perf_counter() - started))
    facts.update(infer_ms=statistics.median(times), launch_ms=session.launch_ms)
    log.info("The %s engine passes its checks, at %.2f ms a frame.", precision.upper(), facts["infer_ms"])
    return engines.save_engine(bundle, precision, gpu, plan, facts)


def _is_valid(bundle: Bundle, precision: str, gpu: Gpu) -> bool:
    try:
        engines.read_engine(bundle, precision, gpu)
    except KdedgeError:
        return False
    return True
