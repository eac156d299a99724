"""A bundle small enough to reason about by hand, made without PyTorch."""

import io

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from kdedge.edge.backends.onnx_backend import OnnxBackend
from kdedge.edge.bundle import CHECKS, FORMAT, GRAPHS, INPUT, MANIFEST, Precision, Validation
from kdedge.edge.familiar import Familiar
from kdedge.edge.images.items import Selection
from kdedge.edge.images.pixels import Preprocess
from kdedge.export.bundling.pyz import NAME, build_pyz
from kdedge.files import sha256, write_json
from kdedge.records import dump


def linear_graph(weight, bias, preprocess):
    """logits = weight @ (each channel's mean) + bias."""
    nodes = [
        helper.make_node("GlobalAveragePool", [INPUT], ["mean"]),
        helper.make_node("Flatten", ["mean"], ["flat"]),
        helper.make_node("Gemm", ["flat", "weight", "bias"], ["logits"], transB=1),
    ]
    graph = helper.make_graph(
        nodes,
        "tiny",
        [
            helper.make_tensor_value_info(
                INPUT, TensorProto.FLOAT, [1, preprocess.channels, preprocess.height, preprocess.width]
            )
        ],
        [helper.make_tensor_value_info("logits", TensorProto.FLOAT, [1, len(bias)])],
        [numpy_helper.from_array(np.float32(weight), "weight"), numpy_helper.from_array(np.float32(bias), "bias")],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=7)
    onnx.checker.check_model(model)
    return model.SerializeToString()


def tiny_bundle(
    folder,
    classes=("defect", "good"),
    good=("good",),
    weight=((-0.1,), (0.1,)),
    bias=(12.8, -12.8),
    preprocess=Preprocess(16, 16, 1),
    graphs=None,
    **overrides,
):
    """By default, frames darker than 128 are `defect` and brighter ones `good`. `overrides` replace manifest keys."""
    folder.mkdir(parents=True, exist_ok=True)
    graphs = graphs or {"fp32": linear_graph(weight, bias, preprocess)}
    pixels = np.random.RandomState(0).randint(
        0, 100, (4, preprocess.channels, preprocess.height, preprocess.width), dtype=np.uint8
    )
    pixels[2:] += 150
    expected = {name: [OnnxBackend(graph).infer(image).logits for image in pixels] for name, graph in graphs.items()}
    checks = io.BytesIO()
    np.savez(checks, pixels=pixels, **expected)
    files = {GRAPHS[name]: graph for name, graph in graphs.items()} | {CHECKS: checks.getvalue(), NAME: build_pyz()}
    for name, content in files.items():
        (folder / name).write_bytes(content)
    manifest = {
        "format": FORMAT,
        "network": "student",
        "architecture": "linear",
        "classes": list(classes),
        "good": list(good),
        "preprocess": preprocess._asdict(),
        "familiar": Familiar([8], [0, 255], [0, 255])._asdict(),
        "selection": Selection()._asdict(),
        "precisions": {name: dump(Precision(1.0, 0.5, Validation(4, 100.0))) for name in graphs},
        "cpu_precision": "fp32",
        "files": {name: sha256(content) for name, content in files.items()},
        "seen": {"files": [], "pixels": [], "groups": []},
    }
    write_json(folder / MANIFEST, manifest | overrides)
    return folder
