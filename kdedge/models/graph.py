"""A network as an ONNX graph at opset 13, the newest that the original Jetson Nano reads."""

import copy
import io
import json
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
import torch

from kdedge.edge.backends.onnx_backend import OnnxBackend, fastest_backend
from kdedge.edge.bundle import INPUT
from kdedge.edge.decision import Output
from kdedge.edge.images.pixels import Preprocess, to_pixels
from kdedge.edge.stopwatch import median_ms
from kdedge.errors import KdedgeError
from kdedge.models.distance import WithDistance
from kdedge.models.network import Network
from kdedge.records import dump

OPSET = 13


def to_onnx(network: Network | WithDistance, classes: Sequence[str]) -> bytes:
    preprocess = network.preprocess
    network = copy.deepcopy(network).cpu().eval().to(memory_format=torch.contiguous_format)
    buffer = io.BytesIO()
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            # Asked for opset 13, the dynamo exporter writes opset 18 and external weights, without an error.
            example = (torch.zeros(1, preprocess.channels, preprocess.height, preprocess.width),)
            names = {
                "input_names": [INPUT],
                "output_names": list(
                    Output._fields[: 2 + network.network.has_map if isinstance(network, WithDistance) else 1]
                ),
            }
            torch.onnx.export(network, example, buffer, opset_version=OPSET, dynamo=False, **names)
    except RuntimeError as error:
        raise KdedgeError(
            f"{network.architecture} cannot be written at ONNX opset {OPSET}, so a Jetson Nano cannot parse it: "
            f"{str(error).splitlines()[0]}"
        ) from None
    model = onnx.load_from_string(buffer.getvalue())
    _unshare_weights(model.graph)
    _pool_globally(model.graph)
    return annotated(model.SerializeToString(), {"classes": classes, "preprocess": preprocess})


def annotated(graph: bytes, about: Mapping[str, Any]) -> bytes:
    """With each of these as JSON in the file's metadata."""
    model = onnx.load_from_string(graph)
    onnx.helper.set_model_props(
        model, {name: json.dumps(dump(each), ensure_ascii=False) for name, each in about.items()}
    )
    return model.SerializeToString()


def graph_outputs(graph: bytes, pixels: Iterable[np.ndarray]) -> Output:
    """What the line would compute for each of these uint8 C x H x W images."""
    return Output.stack(list(map(OnnxBackend(graph).infer, pixels)))


def graph_logits(graph: bytes, pixels: np.ndarray) -> np.ndarray:
    return graph_outputs(graph, pixels).logits


def latencies(graphs: Sequence[tuple[bytes, Preprocess]], frame: np.ndarray) -> list[float]:
    """Milliseconds from `frame` to each graph's logits on this CPU."""

    def call(backend: OnnxBackend, preprocess: Preprocess) -> Callable[[], object]:
        return lambda: backend.infer(to_pixels(frame, preprocess))

    return median_ms([call(fastest_backend(graph), preprocess) for graph, preprocess in graphs])


def _unshare_weights(graph: onnx.GraphProto) -> None:
    """PyTorch writes equal weights once, behind Identity nodes; TensorRT 8.2 wants each as an initializer."""
    weights = {tensor.name: tensor for tensor in graph.initializer}
    for node in [node for node in graph.node if node.op_type == "Identity" and node.input[0] in weights]:
        duplicate = graph.initializer.add()
        duplicate.CopyFrom(weights[node.input[0]])
        duplicate.name = node.output[0]
        graph.node.remove(node)


def _pool_globally(graph: onnx.GraphProto) -> None:
    """Squeeze-excite's ReduceMean makes ONNX Runtime leave its blocked layout; the same mean as a pooling does not."""
    for node in graph.node:
        if node.op_type == "ReduceMean":
            attributes = {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}
            if attributes.get("axes") == [2, 3] and attributes.get("keepdims", 1):
                node.op_type = "GlobalAveragePool"
                del node.attribute[:]
