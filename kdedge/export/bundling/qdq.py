"""Q/DQ pairs in the one form that every TensorRT accepts: symmetric int8, float weights and bias, inputs only.

ONNX Runtime's quantiser can write that form too, but it calibrates and rewrites the file on every call,
and the sweep needs a graph for each layer.
"""

from collections.abc import Collection

import numpy as np
import onnx
from onnx import helper, numpy_helper

from kdedge.export.bundling.compat import constants, is_depthwise, output_axis, relu_after
from kdedge.export.bundling.equalise import activations, equalised

STEPS = 127
SMALLEST_SCALE = 1e-7  # for a dead channel; it is still above 0 in half precision
# A float32's upper 16 bits, without the sign, are a histogram bin: 128 to each doubling. These are their upper edges.
EDGES = (np.arange(1, 0x7F00, dtype=np.uint32) << 16).view(np.float32).astype(np.float64)


class Quantiser:
    """Calibrates once, then gives the graph with any set of `layers` in INT8. A layer is named by its output."""

    def __init__(self, graph: bytes, calibration: np.ndarray) -> None:
        self._graph = graph = equalised(graph, calibration)
        model = onnx.load_from_string(graph)
        self._values = constants(model)
        nodes = model.graph.node
        self.layers = {
            node.output[0]: node for node in nodes if node.op_type in ("Conv", "Gemm") and node.input[1] in self._values
        }
        # TensorRT 8.5 and 8.6 build an INT8 depthwise convolution only before a ReLU whose output is quantised too.
        self._rectified: dict[str, str] = {}
        self.unsupported: list[str] = []  # the names of the layers that must stay in float
        for name, node in list(self.layers.items()):
            if is_depthwise(node, self._values[node.input[1]]):
                if relu := relu_after(model.graph, node):
                    self._rectified[name] = relu.output[0]
                else:
                    self.unsupported.append(self.layers.pop(name).name or name)
        # TensorRT fuses a residual Add into the convolution before it only if the skip side is INT8 as well.
        order = {node.output[0]: index for index, node in enumerate(nodes)}
        self._skips: dict[str, tuple[str, str]] = {}
        for node in nodes:
            if node.op_type == "Add" and all(name in order and name not in self._values for name in node.input):
                skip, branch = sorted(node.input, key=order.__getitem__)
                if branch in self.layers:
                    self._skips[node.output[0]] = branch, skip
        tensors = {node.input[0] for node in self.layers.values()} | {skip for _, skip in self._skips.values()}
        self._scales = _activation_scales(graph, sorted({*tensors, *self._rectified.values()}), calibration)

    def graph(self, layers: Collection[str]) -> bytes:
        model = onnx.load_from_string(self._graph)
        nodes: list[onnx.NodeProto] = []
        paired = set()

        def pair(tensor: str, scale: np.ndarray, **axis: int) -> str:
            scale = np.maximum(scale, SMALLEST_SCALE).astype(np.float32)
            step, zero, integers, restored = (f"{tensor}/{part}" for part in ("scale", "zero", "q", "dq"))
            if tensor not in paired:
                paired.add(tensor)
                model.graph.initializer.append(numpy_helper.from_array(scale, step))
                model.graph.initializer.append(numpy_helper.from_array(np.zeros(scale.shape, np.int8), zero))
                nodes.append(helper.make_node("QuantizeLinear", [tensor, step, zero], [integers], integers, **axis))
                nodes.append(helper.make_node("DequantizeLinear", [integers, step, zero], [restored], restored, **axis))
            return restored

        rectified = {self._rectified[name] for name in layers if name in self._rectified}
        for node in model.graph.node:
            if node.output[0] in layers:
                weight, axis = self._values[node.input[1]], output_axis(node)
                largest = np.abs(weight).swapaxes(0, axis).reshape(weight.shape[axis], -1).max(axis=1)
                node.input[0] = pair(node.input[0], self._scales[node.input[0]])
                node.input[1] = pair(node.input[1], largest / STEPS, axis=axis)
            elif node.output[0] in self._skips:
                branch, skip = self._skips[node.output[0]]
                if branch in layers:
                    node.input[list(node.input).index(skip)] = pair(skip, self._scales[skip])
            node.input[:] = [pair(name, self._scales[name]) if name in rectified else name for name in node.input]
            nodes.append(node)
        del model.graph.node[:]
        model.graph.node.extend(nodes)
        return model.SerializeToString()


def _activation_scales(graph: bytes, tensors: list[str], calibration: np.ndarray) -> dict[str, np.ndarray]:
    counts = np.zeros((len(tensors), len(EDGES)), np.int64)
    for found in activations(graph, tensors, calibration):
        for row, values in zip(counts, found):
            row += _histogram(values)
    return {name: np.array(_best_range(row) / STEPS) for name, row in zip(tensors, counts)}


def activation_range(values: np.ndarray) -> float:
    return _best_range(_histogram(values))


def _histogram(values: np.ndarray) -> np.ndarray:
    return np.bincount(values.ravel().view(np.uint32) >> 16 & 0x7FFF, minlength=len(EDGES))[: len(EDGES)]


def _best_range(counts: np.ndarray) -> float:
    """The range with the least squared error, where clipping the rare large values buys finer steps for the rest."""
    values, counts = EDGES[counts > 0], counts[counts > 0]
    ranges = values.max(initial=0) * np.linspace(1, 0.1, 46)[:, None]
    rounding = np.minimum(values**2, (ranges / STEPS) ** 2 / 12)
    errors = np.where(values > ranges, (values - ranges) ** 2, rounding) @ counts
    return float(ranges[errors.argmin(), 0])
