"""CUDA graphs, which launch all of an engine's kernels in one call. PyCUDA has none, so the driver is called."""

import ctypes
from ctypes import byref, c_size_t, c_void_p
from typing import Any, Callable

from kdedge.errors import KdedgeError

NON_BLOCKING = 1  # while a stream without this flag is captured, no thread may use the default stream
THREAD_LOCAL = 1  # the capture mode that lets other threads go on allocating


class CudaGraph:
    """The work that `enqueue` puts on a stream, which must have run once before. Use it with the GPU active."""

    def __init__(self, stream: int, enqueue: Callable[[], Any]) -> None:
        self._driver, self._stream, self._executable = ctypes.cdll["libcuda.so.1"], c_void_p(stream), c_void_p()
        graph = c_void_p()
        self._call("cuStreamBeginCapture_v2", self._stream, THREAD_LOCAL)
        try:
            try:
                enqueue()
            finally:  # even a failed capture has to be ended, or the stream stays unusable
                self._call("cuStreamEndCapture", self._stream, byref(graph))
            # This symbol has kept its five arguments from CUDA 10 to 13. Only the header's name has moved on.
            self._call("cuGraphInstantiate", byref(self._executable), graph, None, None, c_size_t(0))
        finally:
            if graph:
                self._driver.cuGraphDestroy(graph)

    def launch(self) -> None:
        self._call("cuGraphLaunch", self._executable, self._stream)

    def close(self) -> None:
        self._driver.cuGraphExecDestroy(self._executable)

    def _call(self, name: str, *arguments: Any) -> None:
        code = getattr(self._driver, name)(*arguments)
        if code:
            raise KdedgeError(f"CUDA failed: {name} gave error {code}.")
