"""Even out the ranges of a tensor's channels before it gets one INT8 scale, without changing what the graph computes.

A ReLU passes a positive factor, so a channel can be scaled down where it is made and up again where it is read
(Nagel et al., "Data-Free Quantization Through Weight Equalization and Bias Correction", 2019).
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

from kdedge.edge.bundle import INPUT
from kdedge.export.bundling.compat import constants, is_depthwise

FAINTEST = 1 / 100  # of the widest channel's range; a fainter one may be just asleep on these images


def activations(graph: bytes, tensors: Sequence[str], images: np.ndarray) -> Iterator[list[np.ndarray]]:
    """The values of those tensors for each image."""
    model = onnx.load_from_string(graph)
    model.graph.output.extend(helper.make_empty_tensor_value_info(name) for name in tensors)
    session = onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
    return (session.run(tensors, {INPUT: pixels[None].astype(np.float32)}) for pixels in images if tensors)


def equalised(graph: bytes, images: np.ndarray) -> bytes:
    model = onnx.load_from_string(graph)
    weights, readers = constants(model), defaultdict(list)
    for node in model.graph.node:
        for name in node.input:
            readers[name].append(node)
    stored = {tensor.name: tensor for tensor in model.graph.initializer if len(readers[tensor.name]) == 1}

    def is_own_convolution(node: onnx.NodeProto) -> bool:
        return node.op_type == "Conv" and all(name in stored for name in node.input[1:])

    pairs = {}
    for maker in filter(is_own_convolution, model.graph.node):
        following = readers[maker.output[0]]
        if len(following) == 1 and following[0].op_type == "Relu":
            following = readers[following[0].output[0]]
        if len(following) == 1 and is_own_convolution(reader := following[0]):
            kernel = weights[reader.input[1]]
            if is_depthwise(reader, kernel) or kernel.shape[1] == len(weights[maker.input[1]]):
                pairs[reader.input[0]] = maker, reader

    peaks = [[np.abs(each).max((0, 2, 3)) for each in found] for found in activations(graph, list(pairs), images)]
    for (maker, reader), own in zip(pairs.values(), zip(*peaks)):
        ranges = np.mean(own, axis=0) + np.max(own, axis=0)  # between the usual peak and the highest
        kernel = weights[reader.input[1]]
        factors = np.maximum(ranges / max(ranges.max(), 1e-12), FAINTEST)
        if is_depthwise(reader, kernel):
            weights[reader.input[1]] = kernel * np.repeat(factors, len(kernel) // len(factors))[:, None, None, None]
        else:  # its channels share the scales of its weights, so the two sides meet halfway
            largest = np.abs(kernel).max((0, 2, 3))
            factors = np.sqrt(factors / np.maximum(largest / max(largest.max(), 1e-12), FAINTEST))
            weights[reader.input[1]] = kernel * factors[:, None, None]
        for name in maker.input[1:]:
            weights[name] = (weights[name].T / factors).T
    for name in (name for pair in pairs.values() for node in pair for name in node.input[1:]):
        stored[name].CopyFrom(numpy_helper.from_array(weights[name].astype(np.float32), name))
    return model.SerializeToString()
