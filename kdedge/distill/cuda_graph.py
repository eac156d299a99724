"""CUDA graphs. A small network's pass is a thousand tiny kernels, and launching them takes longer than they run."""

import warnings
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only


class _Recording(NamedTuple):
    graph: Any
    inputs: Any
    output: Any


def _tensors(batch: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(batch) if leaf is not None]


class CudaGraph:
    """Calls `function(batch, *constants)` once for each set of shapes and constants, and replays its kernels after.

    `batch` is any nest of tuples and lists of tensors. Every other tensor that it touches must stay at its
    address. Its result holds until the next call.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function, self._stream = function, torch.cuda.Stream()
        self._recordable: dict[Hashable, bool] = {}
        self._recordings: dict[Hashable, _Recording] = {}

    def __call__(self, batch: Any, *constants: Hashable) -> Any:
        key = (*(tensor.shape for tensor in _tensors(batch)), *constants)
        if key not in self._recordable:
            self._recordings.clear()  # or their memory and the warm-up's would be needed at once
            output, self._recordable[key] = self._warm_up(batch, constants)
            return output
        if not self._recordable[key]:
            return self._function(batch, *constants)
        if key not in self._recordings:
            self._recordings[key] = self._record(batch, constants)
        graph, inputs, output = self._recordings[key]
        for slot, tensor in zip(_tensors(inputs), _tensors(batch)):
            slot.copy_(tensor)
        graph.replay()
        return output

    def _warm_up(self, batch: Any, constants: Sequence[Hashable]) -> tuple[Any, bool]:
        """A real call, in which libraries set themselves up. One that waits for the GPU cannot be recorded."""
        torch.cuda.synchronize()
        with torch.cuda.stream(self._stream), warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            torch.cuda.set_sync_debug_mode("warn")
            try:
                output = self._function(batch, *constants)
            finally:
                torch.cuda.set_sync_debug_mode("default")
        torch.cuda.synchronize()
        return output, not any("called a synchronizing" in str(warning.message) for warning in caught)

    def _record(self, batch: Any, constants: Sequence[Hashable]) -> _Recording:
        graph, inputs = torch.cuda.CUDAGraph(), tree_map_only(Tensor, Tensor.clone, batch)
        pool = next((recording.graph.pool() for recording in self._recordings.values()), None)
        with torch.cuda.graph(graph, pool, self._stream):
            return _Recording(graph, inputs, self._function(inputs, *constants))
