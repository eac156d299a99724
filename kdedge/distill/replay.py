"""CUDA graphs. A small network's pass is a thousand tiny kernels, and launching them takes longer than they run."""

import warnings
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor


class _Recording(NamedTuple):
    graph: Any
    inputs: list[Tensor]
    output: Any


class Replayed:
    """Calls `function(tensors, *constants)` once for each set of shapes and constants, and replays its kernels after.

    Every other tensor that it touches must stay at its address. Its result holds until the next call.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function, self._stream = function, torch.cuda.Stream()
        self._recordable: dict[Hashable, bool] = {}
        self._recordings: dict[Hashable, _Recording] = {}

    def __call__(self, tensors: Sequence[Tensor], *constants: Hashable) -> Any:
        key = (*(tensor.shape for tensor in tensors), *constants)
        if key not in self._recordable:
            self._recordings.clear()  # or their memory and the rehearsal's would be needed at once
            output, self._recordable[key] = self._rehearse(tensors, constants)
            return output
        if not self._recordable[key]:
            return self._function(tensors, *constants)
        if key not in self._recordings:
            self._recordings[key] = self._record(tensors, constants)
        graph, inputs, output = self._recordings[key]
        for slot, tensor in zip(inputs, tensors):
            slot.copy_(tensor)
        graph.replay()
        return output

    def _rehearse(self, tensors: Sequence[Tensor], constants: Sequence[Hashable]) -> tuple[Any, bool]:
        """A real call, in which libraries set themselves up. One that waits for the GPU cannot be recorded."""
        torch.cuda.synchronize()
        with torch.cuda.stream(self._stream), warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            torch.cuda.set_sync_debug_mode("warn")
            try:
                output = self._function(tensors, *constants)
            finally:
                torch.cuda.set_sync_debug_mode("default")
        torch.cuda.synchronize()
        return output, not any("called a synchronizing" in str(warning.message) for warning in caught)

    def _record(self, tensors: Sequence[Tensor], constants: Sequence[Hashable]) -> _Recording:
        graph, inputs = torch.cuda.CUDAGraph(), [tensor.clone() for tensor in tensors]
        pool = next((recording.graph.pool() for recording in self._recordings.values()), None)
        with torch.cuda.graph(graph, pool, self._stream):
            return _Recording(graph, inputs, self._function(inputs, *constants))
