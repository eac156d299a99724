"""The half-precision graph. TensorRT 11 has no FP16 flag, so the types must be in the file."""

import numpy as np
import onnx
from onnxruntime.quantization.onnx_model import ONNXModel
from onnxruntime.transformers.float16 import convert_float_to_float16

from kdedge.export.bundling.compat import constants

LARGEST = float(np.finfo(np.float16).max)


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
