"""The calls that make TensorRT turn a graph into a serialised engine, on any version from 8.0."""

import logging
import signal
import threading
import time
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Iterator

from kdedge.edge.backends.gpu import Gpu
from kdedge.edge.bundle import ENGINES, GRAPHS, HALF_INT8, Bundle
from kdedge.errors import KdedgeError
from kdedge.files import fingerprint, write_bytes

log = logging.getLogger(__name__)
HEARTBEAT_SECONDS = 15.0
HEAVY_TACTICS = ("CUDNN", "CUBLAS", "CUBLAS_LT")


def has_arithmetic(gpu: Gpu, precision: str) -> bool:
    """TensorRT 11 has dropped the question, along with every GPU that would say no."""
    with gpu.active():
        return precision == "fp32" or bool(getattr(gpu.start("Builder"), f"platform_has_fast_{precision}", True))


def build_plan(gpu: Gpu, bundle: Bundle, precision: str, workspace_mb: int) -> bytes:
    """Call it with the GPU active."""
    trt, builder = gpu.trt, gpu.start("Builder")
    has_flags = hasattr(trt.BuilderFlag, "FP16")  # TensorRT 11 takes the types from the graph instead
    name = _graph_name(bundle, precision, has_flags)
    explicit_batch = getattr(trt.NetworkDefinitionCreationFlag, "EXPLICIT_BATCH", None)
    flags = 0 if explicit_batch is None else 1 << int(explicit_batch)
    network = gpu.require(builder.create_network(flags), "make a network")
    parser = trt.OnnxParser(network, gpu.logger)  # it owns the weights, so it must outlive the build
    graph = bundle.read(name)
    if not parser.parse(graph):
        errors = "; ".join(str(parser.get_error(index)) for index in range(parser.num_errors))
        raise KdedgeError(f"TensorRT {trt.__version__} cannot parse {bundle.folder / name}: {errors}")

    config = builder.create_builder_config()
    if hasattr(config, "set_memory_pool_limit"):
        config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, workspace_mb << 20)
    else:
        config.max_workspace_size = workspace_mb << 20
    if precision == "fp32":
        config.clear_flag(trt.BuilderFlag.TF32)  # on by default, and no more exact than half
    elif has_flags:
        if "fp16" in bundle.precisions:  # for INT8's other layers too, unless export found that they overflow
            config.set_flag(trt.BuilderFlag.FP16)
        if precision == "int8":
            config.set_flag(trt.BuilderFlag.INT8)

    cache_path = bundle.folder / ENGINES / f"timing-{fingerprint(gpu.identity)}.cache"
    cache = _attach_cache(config, cache_path)
    plan = _build_lean(gpu, builder, network, config, f"build the {precision} engine")
    timings = None if cache is None else cache.serialize()
    if timings is not None:
        write_bytes(cache_path, bytes(timings))
    return bytes(plan)


@contextmanager
def progress(task: str) -> Iterator[None]:
    """Say that a long call is still running, and hold Ctrl-C back until it returns.

    A KeyboardInterrupt would be raised inside the logger's callback, where TensorRT 8.0 aborts and later
    versions swallow it.
    """
    started, done, interrupted = time.monotonic(), threading.Event(), threading.Event()

    def beat() -> None:
        while not done.wait(HEARTBEAT_SECONDS):
            log.info("%s: %.0f s so far.", task, time.monotonic() - started)

    def interrupt(*_: Any) -> None:
        interrupted.set()
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        log.warning("Stopping when TensorRT returns. Press Ctrl-C again to stop now; no engine is harmed.")

    ours = threading.current_thread() is threading.main_thread()
    ours = ours and signal.getsignal(signal.SIGINT) is signal.default_int_handler
    log.info("%s. On a Jetson this takes minutes.", task)
    threading.Thread(target=beat, daemon=True).start()
    if ours:
        signal.signal(signal.SIGINT, interrupt)
    try:
        yield
    finally:
        done.set()
        if ours:
            signal.signal(signal.SIGINT, signal.default_int_handler)
        if interrupted.is_set():
            raise KeyboardInterrupt


def _graph_name(bundle: Bundle, precision: str, has_flags: bool) -> str:
    if has_flags:  # given the float graph and the flag, TensorRT may keep a layer in float where half is no faster
        return GRAPHS["fp32" if precision == "fp16" else precision]
    return HALF_INT8 if precision == "int8" and HALF_INT8 in bundle.files else GRAPHS[precision]


def _build_lean(gpu: Gpu, builder: Any, network: Any, config: Any, action: str) -> Any:
    """Without cuDNN and cuBLAS if that can be done, as from TensorRT 10 it always is.

    An engine that may use them loads them, which on a Nano takes about 400 MB and 4 seconds.
    """
    sources, usual = gpu.trt.TacticSource.__members__, config.get_tactic_sources()
    lean = usual & ~sum(1 << int(sources[name]) for name in HEAVY_TACTICS if name in sources)
    if lean != usual:
        config.set_tactic_sources(lean)
        try:
            return gpu.require(builder.build_serialized_network(network, config), action)
        except KdedgeError as error:
            log.info("%s Trying again with cuDNN and cuBLAS.", error)
        config.set_tactic_sources(usual)
    return gpu.require(builder.build_serialized_network(network, config), action)


def _attach_cache(config: Any, path: Path) -> Any:
    """The kernel timings of earlier builds. A damaged cache only costs time."""
    for content in (path.read_bytes() if path.is_file() else b"", b""):
        cache = config.create_timing_cache(content)
        if cache is not None and config.set_timing_cache(cache, ignore_mismatch=False):
            return cache
    return None
