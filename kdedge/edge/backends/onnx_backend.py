"""The ONNX Runtime back end, on the CPU."""

import os
from functools import partial
from typing import Optional

import numpy as np

from kdedge.edge.bundle import INPUT
from kdedge.edge.decision import Output
from kdedge.edge.stopwatch import median_ms
from kdedge.errors import KdedgeError

MAX_THREADS = 4  # by default; left alone, ONNX Runtime spins on every core of the machine, even those it may not use
SMALL_MS = 4  # on one thread; a slower graph always gains from more
WORTH_THREADS = 0.9  # of one thread's time


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class OnnxBackend:
    name = "onnxruntime"

    def __init__(self, graph: bytes, precision: str = "fp32", threads: Optional[int] = None) -> None:
        try:
            import onnxruntime
        except ImportError:
            raise KdedgeError(
                "ONNX Runtime is not installed. On a Jetson, build an engine with `kdedge export --trt`; "
                "elsewhere run `python3 -m pip install onnxruntime`."
            ) from None
        if threads is not None and threads < 1:
            raise KdedgeError(f"--threads is 1 or more, not {threads}.")
        self.precision = precision
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 3
        options.intra_op_num_threads = self.threads = threads or min(MAX_THREADS, usable_cores())
        # Without VNNI, the fast INT8 kernels saturate and give other answers than the validated ones.
        options.add_session_config_entry("session.x64quantprecision", "1")
        try:
            self._session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
        except Exception as error:  # its errors share no base class
            raise KdedgeError(f"ONNX Runtime cannot load the {precision} graph: {error}") from None
        self._names = [output.name for output in self._session.get_outputs()]

    def infer(self, pixels: np.ndarray) -> Output:
        """For uint8 C x H x W pixels."""
        found = self._session.run(self._names, {INPUT: pixels.astype(np.float32, order="C")[None]})
        return Output(**{name: values[0] for name, values in zip(self._names, found)})

    def close(self) -> None:
        """ONNX Runtime frees its memory with the object."""

    def blank(self) -> np.ndarray:
        return np.zeros(self._session.get_inputs()[0].shape[1:], np.uint8)


def fastest_backend(graph: bytes, precision: str = "fp32") -> OnnxBackend:
    """On one thread or several, by a short trial: in a small network, handing work over can cost more than it saves."""
    single = OnnxBackend(graph, precision, 1)
    if usable_cores() == 1:
        return single
    backends = single, OnnxBackend(graph, precision)
    one, several = median_ms([partial(each.infer, single.blank()) for each in backends], rounds=2, seconds=0.01)
    return backends[one > SMALL_MS or several < WORTH_THREADS * one]
