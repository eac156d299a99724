"""One TensorRT engine with its buffers, on any version from 8.0."""

import logging
import threading
import weakref
from functools import partial
from typing import Any, Dict, Optional, Tuple

import numpy as np

from kdedge.edge.backends.cuda_graph import NON_BLOCKING, CudaGraph
from kdedge.edge.backends.gpu import Gpu
from kdedge.edge.bundle import INPUT
from kdedge.edge.decision import Output
from kdedge.edge.stopwatch import median_ms
from kdedge.errors import KdedgeError

log = logging.getLogger(__name__)
WORTH_A_GRAPH = 0.95  # of the plain launch's time
TRIAL_SECONDS = 0.02  # for each round of each way


class Session:
    """Threads take turns, as there is one execution context, one stream and one set of buffers."""

    def __init__(self, gpu: Gpu, plan: bytes, shape: Tuple[int, ...], outputs: Dict[str, Tuple[int, ...]]) -> None:
        """`shape` and the named `outputs` are for one frame."""
        self._gpu, self._shape, self._outputs = gpu, shape, outputs
        self._lock = threading.Lock()
        self.graph: Optional[CudaGraph] = None
        self.launch_ms: Dict[str, float] = {}  # a frame's time by each way of launching, where both work
        # All that lives on the GPU is held here alone, so that it can be freed in order: on `close`, when the
        # session is dropped, or at exit while CUDA is still up.
        self._held: Dict[str, Any] = {}
        self.close = weakref.finalize(self, _release, gpu, self._held, self._lock)
        try:
            with gpu.active():
                self._load(plan, {name: (1, *each) for name, each in {INPUT: shape, **outputs}.items()})
        except BaseException:
            self.close()
            raise

    def _load(self, plan: bytes, shapes: Dict[str, Tuple[int, ...]]) -> None:
        gpu, held = self._gpu, self._held
        # No plugin is loaded and `engine_host_code_allowed` stays off, so an engine cannot bring CPU code of its own.
        held["runtime"] = gpu.start("Runtime")
        held["engine"] = gpu.require(held["runtime"].deserialize_cuda_engine(plan), "load the engine")
        held["context"] = gpu.require(held["engine"].create_execution_context(), "make room for the engine")
        self._by_name = hasattr(held["context"], "execute_async_v3")
        tensors = _tensors(held["engine"], self._by_name)
        if tensors != {name: (shape, gpu.trt.float32) for name, shape in shapes.items()}:
            raise KdedgeError(f"The engine's tensors are {tensors}, and the bundle needs float32 {shapes}.")
        held["stream"] = gpu.cuda.Stream(NON_BLOCKING)
        held["host"] = {name: gpu.cuda.pagelocked_empty(shape, np.float32) for name, shape in shapes.items()}
        held["device"] = {name: gpu.cuda.mem_alloc(int(array.nbytes)) for name, array in held["host"].items()}
        self._addresses = [int(held["device"][name]) for name in tensors]
        if self._by_name:
            for name, address in zip(tensors, self._addresses):
                gpu.require(held["context"].set_tensor_address(name, address), f"bind {name}")

    def try_graph(self, frames: np.ndarray) -> None:
        """From now on replay a CUDA graph, if it gives the plain launch's very outputs for `frames`, and is faster."""
        frames = np.concatenate([frames, ~frames[:1]])  # a replay that did nothing must find another frame's answer
        expected = [self._run(pixels, None) for pixels in frames]
        try:
            with self._gpu.active():
                graph = self._held["graph"] = CudaGraph(self._held["stream"].handle, self._enqueue)
            found = [self._run(pixels, graph) for pixels in frames]
            pairs: Any = (values for outputs in zip(found, expected) for values in zip(*outputs))
            if not all(np.array_equal(*values) for values in pairs):
                raise KdedgeError("Its outputs differ from those of the plain launch.")
        except KdedgeError as error:
            log.info("Running without a CUDA graph. %s", error)
            return
        calls = [partial(self._run, frames[0], each) for each in (None, graph)]
        plain, replayed = median_ms(calls, seconds=TRIAL_SECONDS)
        self.launch_ms = {"plain": plain, "cuda_graph": replayed}
        self.graph = graph if replayed < WORTH_A_GRAPH * plain else None

    def infer(self, pixels: np.ndarray) -> Output:
        """The output for uint8 C x H x W pixels, once it is in host memory."""
        return self._run(pixels, self.graph)

    def _run(self, pixels: np.ndarray, graph: Optional[CudaGraph]) -> Output:
        if pixels.shape != self._shape:
            raise KdedgeError(f"The engine takes pixels of shape {self._shape}, not {pixels.shape}.")
        gpu, held = self._gpu, self._held
        with self._lock, gpu.active():
            if not held:
                raise KdedgeError("This classifier has been closed.")
            # Pinned memory is not cached on the original Nano, so it is written once and never read.
            held["host"][INPUT][0] = pixels
            gpu.cuda.memcpy_htod_async(held["device"][INPUT], held["host"][INPUT], held["stream"])
            try:
                (graph.launch if graph else self._enqueue)()
                for name in self._outputs:
                    gpu.cuda.memcpy_dtoh_async(held["host"][name], held["device"][name], held["stream"])
            finally:
                held["stream"].synchronize()
            return Output(**{name: held["host"][name][0].copy() for name in self._outputs})

    def _enqueue(self) -> None:
        context, stream = self._held["context"], self._held["stream"].handle
        if self._by_name:
            launched = context.execute_async_v3(stream)
        else:
            launched = context.execute_async_v2(self._addresses, stream)
        self._gpu.require(launched, "run the engine")  # or the buffer would still hold the last part's answer


def _tensors(engine: Any, by_name: bool) -> Dict[str, Tuple[Tuple[int, ...], Any]]:
    """Each input's and output's shape and type, in binding order."""
    if by_name:
        names = [engine.get_tensor_name(index) for index in range(engine.num_io_tensors)]
        return {name: (tuple(engine.get_tensor_shape(name)), engine.get_tensor_dtype(name)) for name in names}
    return {
        engine.get_binding_name(index): (tuple(engine.get_binding_shape(index)), engine.get_binding_dtype(index))
        for index in range(engine.num_bindings)
    }


def _release(gpu: Gpu, held: Dict[str, Any], lock: threading.Lock) -> None:
    with lock, gpu.active():
        try:
            if "stream" in held:
                held["stream"].synchronize()
        finally:
            if "graph" in held:
                held.pop("graph").close()
            for name in ("context", "engine", "runtime", "device", "host", "stream"):
                held.pop(name, None)
