"""What the oldest targets, TensorRT 8.0 and ONNX Runtime 1.10, would refuse or misread in a graph."""

from collections.abc import Iterator

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper

MAX_OPSET, MAX_IR = 13, 8
QDQ = ("QuantizeLinear", "DequantizeLinear")

# The operators that both the 8.0 and the 8.2 parser import, less control flow, recurrence and random numbers,
# whose limits are not checked here and which no image classifier needs.
OPERATORS = frozenset(
    """Abs Add ArgMax ArgMin AveragePool BatchNormalization Cast Ceil Celu Clip Concat Constant ConstantOfShape Conv
    ConvTranspose Cos DepthToSpace DequantizeLinear Div Dropout Elu Equal Erf Exp Expand Flatten Floor Gather Gemm
    GlobalAveragePool GlobalMaxPool Greater HardSigmoid Identity InstanceNormalization LRN LeakyRelu Less Log
    LogSoftmax MatMul Max MaxPool Mean Min Mul Neg PRelu Pad Pow QuantizeLinear Reciprocal ReduceL1 ReduceL2 ReduceMax
    ReduceMean ReduceMin ReduceSum ReduceSumSquare Relu Reshape Resize Selu Shape Sigmoid Sin Slice Softmax Softplus
    Softsign SpaceToDepth Split Sqrt Squeeze Sub Sum Tanh Tile Transpose Unsqueeze Where""".split()
)
# The inputs that the parser reads as weights. An Identity in front of one turns it into a tensor.
CONSTANT_INPUTS = {
    "Conv": [2],
    "ConvTranspose": [2],
    "Clip": [1, 2],
    "BatchNormalization": [1, 2, 3, 4],
    "InstanceNormalization": [1, 2],
    "Pad": [1, 2],
    "ReduceSum": [1],
    "Resize": [2],
    "Squeeze": [1],
    "Unsqueeze": [1],
    **dict.fromkeys(QDQ, [1, 2]),
}


def problems(graph: bytes) -> list[str]:
    """One sentence for each fault; none for a graph that every target can take."""
    try:
        model = onnx.load_from_string(graph)
    except Exception as error:  # protobuf's DecodeError
        return [f"it is not an ONNX file ({error})"]
    found = list(_file_problems(model))
    if any(tensor.data_location == TensorProto.EXTERNAL for tensor in model.graph.initializer):
        return [*found, "its weights are in a separate file"]
    try:
        onnx.checker.check_model(model)
        model = onnx.shape_inference.infer_shapes(model, strict_mode=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        return [*found, f"it is not valid ONNX ({' '.join(str(error).split())})"]
    values = constants(model)
    ranks = {name: value.ndim for name, value in values.items()} | {
        info.name: len(info.type.tensor_type.shape.dim) for info in [*model.graph.input, *model.graph.value_info]
    }
    for node in model.graph.node:
        faults = list(_node_problems(node, values, ranks))
        if node.op_type in QDQ and not faults:
            faults += _qdq_problems(node, values, model.graph)
        found += [f"{node.op_type} {node.name or node.output[0]}: {fault}" for fault in faults]
    return found


def constants(model: onnx.ModelProto) -> dict[str, np.ndarray]:
    tensors = {tensor.name: tensor for tensor in model.graph.initializer}
    for node in model.graph.node:
        if node.op_type == "Constant" and node.attribute[0].name == "value":
            tensors[node.output[0]] = node.attribute[0].t
    return {name: numpy_helper.to_array(tensor) for name, tensor in tensors.items()}


def attributes(node: onnx.NodeProto) -> dict:
    return {attribute.name: onnx.helper.get_attribute_value(attribute) for attribute in node.attribute}


def output_axis(layer: onnx.NodeProto) -> int:
    """The axis of a layer's weights that runs over its output channels."""
    return 0 if layer.op_type == "Conv" or attributes(layer).get("transB") else 1


def is_depthwise(layer: onnx.NodeProto, weight: np.ndarray) -> bool:
    return layer.op_type == "Conv" and attributes(layer).get("group", 1) > 1 and weight.shape[1] == 1


def readers(graph: onnx.GraphProto, node: onnx.NodeProto) -> list[onnx.NodeProto]:
    return [other for other in graph.node if node.output[0] in other.input]


def relu_after(graph: onnx.GraphProto, node: onnx.NodeProto) -> onnx.NodeProto | None:
    """The ReLU that alone reads this node's output."""
    found = readers(graph, node)
    return found[0] if [each.op_type for each in found] == ["Relu"] else None


def _file_problems(model: onnx.ModelProto) -> Iterator[str]:
    if model.ir_version > MAX_IR:
        yield f"IR version {model.ir_version} is above {MAX_IR}"
    for opset in model.opset_import:
        if opset.domain in ("", "ai.onnx") and opset.version > MAX_OPSET:
            yield f"opset {opset.version} is above {MAX_OPSET}"
    for edge in [*model.graph.input, *model.graph.output]:
        if edge.type.tensor_type.elem_type != TensorProto.FLOAT:
            yield f"{edge.name} is not float32"
        if not all(dimension.dim_value > 0 for dimension in edge.type.tensor_type.shape.dim):
            yield f"{edge.name} has a dynamic shape"


def _node_problems(node: onnx.NodeProto, values: dict[str, np.ndarray], ranks: dict[str, int]) -> Iterator[str]:
    if node.domain not in ("", "ai.onnx") or node.op_type not in OPERATORS:
        yield "this operator is not among those known to work on TensorRT 8.0"
    for index, name in enumerate(node.input):
        if name and index in CONSTANT_INPUTS.get(node.op_type, ()) and name not in values:
            yield f"input {index} ({name}) must be a constant"
        if name in values and values[name].dtype.kind == "f" and not np.isfinite(values[name]).all():
            yield f"{name} holds NaN or infinity"
    if node.op_type.startswith("Reduce") and node.op_type != "ReduceSum" and len(node.input) > 1:
        yield "TensorRT 8 ignores axes given as an input, and reduces over all of them"
    if node.op_type == "Resize" and attributes(node).get("mode") == b"cubic":
        yield "TensorRT 8.2 has no cubic resize"
    if node.op_type == "Cast" and attributes(node)["to"] in (TensorProto.UINT8, TensorProto.DOUBLE):
        yield "TensorRT 8.2 has neither uint8 nor double"
    if node.op_type == "Gemm" and any(ranks.get(name, 2) != 2 for name in node.input[:2]):
        yield "its inputs must be 2-D"


def _qdq_problems(node: onnx.NodeProto, values: dict[str, np.ndarray], graph: onnx.GraphProto) -> Iterator[str]:
    if len(node.input) < 3 or not node.input[2]:
        yield "TensorRT 8.2 needs the zero point as an input"
        return
    scale, zero = values[node.input[1]], values[node.input[2]]
    if zero.dtype != np.int8 or zero.any():
        yield "the zero point must be 0, as signed int8"
    if zero.size != scale.size:
        yield "scale and zero point differ in size"
    if scale.dtype != np.float32 or not (scale > 0).all():
        yield "scales must be float32 and above 0"
    uses = [(reader, list(reader.input).index(node.output[0])) for reader in readers(graph, node)]
    if node.op_type == "QuantizeLinear":
        if scale.size > 1 and node.input[0] not in values:
            yield "only weights may have a scale for each channel"
        if {reader.op_type for reader, _ in uses} != {"DequantizeLinear"}:
            yield "it must feed only DequantizeLinear"
        elif node.input[0] in values:
            for layer in (layer for reader, _ in uses for layer in readers(graph, reader)):
                relu = relu_after(graph, layer)
                quantised = relu and {each.op_type for each in readers(graph, relu)} == {"QuantizeLinear"}
                if is_depthwise(layer, values[node.input[0]]) and not quantised:
                    yield "TensorRT 8.5 and 8.6 build an INT8 depthwise convolution only before a ReLU and a Q"
        return
    if node.input[0] in values:
        yield "TensorRT 8 needs weights kept in float, followed by Q and DQ, and no quantised bias"
    for reader, position in uses:
        if reader.op_type in ("Conv", "Gemm") and position == 2:
            yield "a bias must stay in float"
        # Where `axis` is left out, ONNX takes 1 and TensorRT 8 takes 0.
        if scale.size > 1 and position == 1 and attributes(node).get("axis") != output_axis(reader):
            yield "scales for each channel must state the output axis"
        if reader.op_type == "Relu":
            yield "quantise after the ReLU, or TensorRT cannot fuse it with its convolution"
