"""The half-precision graphs. TensorRT 11 has no FP16 flag, so the types must be in the file."""

import numpy as np
import onnx
import onnxruntime
from onnxruntime.quantization.onnx_model import ONNXModel
from onnxruntime.transformers.float16 import convert_float_to_float16

from kdedge.edge.bundle import INPUT
from kdedge.export.bundling.compat import constants

LARGEST = float(np.finfo(np.float16).max)
HEADROOM = 2  # for frames that drive a layer harder than the ones measured
HALF_QDQ_OPSET = 19  # the first whose Q and DQ take half; TensorRT 8 cannot read it


def to_half(graph: bytes) -> bytes:
    """Half weights and arithmetic between a float input and output. A layer whose weights overflow stays in float."""
    model = onnx.load_from_string(graph)
    huge = {name for name, value in constants(model).items() if value.size and np.abs(value).max() > LARGEST}
    for index, node in enumerate(model.graph.node):  # the converter tells nodes apart by name
        node.name = node.name or f"{node.op_type}_{index}"
    in_float = [node.name for node in model.graph.node if huge.intersection([*node.input, *node.output])]
    half = ONNXModel(convert_float_to_float16(model, keep_io_types=True, node_block_list=in_float))
    half.topological_sort()  # the converter appends its Casts, which is not valid ONNX
    return half.model.SerializeToString()


def to_half_int8(quantised: bytes) -> bytes:
    """A Q/DQ graph with half scales. TensorRT 11 would run all but the INT8 layers of the float one in FP32."""
    model = onnx.version_converter.convert_version(onnx.load_from_string(quantised), HALF_QDQ_OPSET)
    model.ir_version = onnx.helper.find_min_ir_version_for(model.opset_import)
    return to_half(model.SerializeToString())


def overflows(graph: bytes, pixels: np.ndarray) -> bool:
    """Whether any activation of the float graph comes near the limit of half precision on these images.

    Running the half graph would not tell: on a CPU, ONNX Runtime computes it in float.
    """
    model = onnx.load_from_string(graph)
    known = {*constants(model), *(output.name for output in model.graph.output)}
    inner = [name for node in model.graph.node for name in node.output if name and name not in known]
    model.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, inner))
    session = onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
    return not all(
        np.abs(values).max(initial=0) <= LARGEST / HEADROOM
        for image in pixels
        for values in session.run(None, {INPUT: image[None].astype(np.float32)})
        if values.dtype.kind == "f"
    )
