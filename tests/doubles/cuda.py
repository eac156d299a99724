"""`pycuda.driver` over host memory. Work on a stream happens only when the stream is waited for."""

import ctypes
import threading
import time
import weakref
from types import ModuleType, SimpleNamespace

import numpy as np

NANO = {"name": "NVIDIA Tegra X1", "sm": (5, 3), "memory_mb": 3964, "multiprocessors": 1}
ORIN = {"name": "Orin", "sm": (8, 7), "memory_mb": 7620, "multiprocessors": 8}
CAPTURE_INVALIDATED, INVALID_VALUE = 901, 1


def make_driver(name, sm, memory_mb, multiprocessors):
    cuda = ModuleType("pycuda.driver")
    cuda.allocations, cuda.streams = weakref.WeakValueDictionary(), weakref.WeakValueDictionary()
    cuda.pinned = weakref.WeakValueDictionary()
    cuda.made, cuda.freed_without_context = 0, 0
    local = threading.local()

    class Error(Exception):
        pass

    def need(condition, message):
        if not condition:
            raise Error(message)

    class Context:
        def push(self):
            local.depth = getattr(local, "depth", 0) + 1

        @staticmethod
        def pop():
            need(Context.get_current(), "cannot pop non-current context")
            local.depth -= 1

        @staticmethod
        def get_current():
            return Context if getattr(local, "depth", 0) else None

    class Device:
        def __init__(self, index):
            need(getattr(cuda, "started", False), "initialization error")

        def name(self):
            return name

        def compute_capability(self):
            return sm

        def total_memory(self):
            return memory_mb << 20

        def get_attribute(self, attr):
            return {cuda.device_attribute.MULTIPROCESSOR_COUNT: multiprocessors}[attr]

        def retain_primary_context(self):
            return Context()

    class Resource:
        def __init__(self, table):
            need(Context.get_current(), "invalid device context")
            cuda.made += 1
            self.handle = (1 << 40) + 4096 * cuda.made  # too large for a C int
            table[self.handle] = self

        def __del__(self):
            cuda.freed_without_context += not Context.get_current()

    class Allocation(Resource):
        def __init__(self, size):
            need(type(size) is int, "mem_alloc takes a Python int")
            super().__init__(cuda.allocations)
            self.memory = np.full(size, 0xFF, np.uint8)

        def __int__(self):
            return self.handle

    class Stream(Resource):
        def __init__(self, flags=0):
            super().__init__(cuda.streams)
            self.flags, self.queue, self.captured, self.invalidated = flags, [], None, False

        def synchronize(self):
            need(Context.get_current(), "invalid device context")
            need(self.captured is None, "operation not permitted when stream is capturing")
            while self.queue:
                self.queue.pop(0)()
                time.sleep(0)  # as the real one does, let other threads in

    def pagelocked_empty(shape, dtype):
        need(Context.get_current(), "invalid device context")
        array = np.full(shape, np.nan, dtype)
        cuda.pinned[id(array)] = array
        return array

    def memcpy_htod(dest, src):
        cuda.allocations[int(dest)].memory[:] = src.reshape(-1).view(np.uint8)

    def memcpy_dtoh(dest, src):
        dest.reshape(-1).view(np.uint8)[:] = cuda.allocations[int(src)].memory

    def later(copy, host):
        def enqueue(dest, src, stream):
            need(Context.get_current(), "invalid device context")
            need(id((dest, src)[host]) in cuda.pinned, "an asynchronous copy needs pinned memory")
            stream.queue.append(lambda: copy(dest, src))

        return enqueue

    cuda.init = lambda: setattr(cuda, "started", True)
    cuda.Error, cuda.Context, cuda.Device, cuda.Stream, cuda.mem_alloc = Error, Context, Device, Stream, Allocation
    cuda.pagelocked_empty, cuda.memcpy_htod, cuda.memcpy_dtoh = pagelocked_empty, memcpy_htod, memcpy_dtoh
    cuda.memcpy_htod_async, cuda.memcpy_dtoh_async = later(memcpy_htod, 1), later(memcpy_dtoh, 0)
    cuda.device_attribute = SimpleNamespace(MULTIPROCESSOR_COUNT=16)
    cuda.library = GraphCalls(cuda)
    return cuda


class GraphCalls:
    """The part of libcuda.so.1 that is reached through ctypes. A test may set `fault` to one of the names below."""

    def __init__(self, cuda):
        self._cuda, self.graphs, self.launches, self.fault = cuda, {}, 0, None

    def _keep(self, pointer, work):
        assert self._cuda.Context.get_current()
        handle = max(self.graphs, default=1 << 41) + 1
        ctypes.cast(pointer, ctypes.POINTER(ctypes.c_void_p))[0], self.graphs[handle] = handle, work
        return 0

    def cuStreamBeginCapture_v2(self, stream, mode):
        stream = self._cuda.streams[stream.value]
        assert (stream.flags, mode) == (1, 1), "this capture would break other threads' CUDA calls"
        if self.fault == "no capture":
            return INVALID_VALUE
        stream.captured, stream.invalidated = [], False
        return 0

    def cuStreamEndCapture(self, stream, graph):
        stream = self._cuda.streams[stream.value]
        work, stream.captured = stream.captured, None
        return CAPTURE_INVALIDATED if stream.invalidated else self._keep(graph, work)

    def cuGraphInstantiate(self, executable, graph, error_node, log, log_size):
        if self.fault == "no instance":
            return INVALID_VALUE
        return self._keep(executable, [] if self.fault == "empty" else self.graphs[graph.value])

    def cuGraphLaunch(self, executable, stream):
        if self.fault == "no launch":
            return INVALID_VALUE
        self.launches += 1
        slow = [lambda: time.sleep(0.01)] * (self.fault == "slow")
        self._cuda.streams[stream.value].queue += self.graphs[executable.value] + slow
        return 0

    def cuGraphDestroy(self, graph):
        assert self._cuda.Context.get_current()
        del self.graphs[graph.value]
        return 0

    cuGraphExecDestroy = cuGraphDestroy
