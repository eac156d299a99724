"""The lint for old targets, the half graph and the INT8 graph."""

import numpy as np
import onnx
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import TensorProto, helper, numpy_helper
from onnxruntime.quantization import CalibrationDataReader, quantize_static

from kdedge import KdedgeError
from kdedge.edge.backends.onnx_backend import OnnxBackend
from kdedge.edge.bundle import HALF_INT8
from kdedge.edge.decision import DecisionRule
from kdedge.export.bundling.compat import constants, problems
from kdedge.export.bundling.equalise import equalised
from kdedge.export.bundling.half import overflows, to_half, to_half_int8
from kdedge.export.bundling.int8 import quantise
from kdedge.export.bundling.qdq import Quantiser
from kdedge.export.bundling.stage import write_bundle

PIXELS = (np.random.RandomState(0).rand(60, 1, 1, 1) * np.random.RandomState(1).rand(60, 1, 8, 8) * 255).astype(
    np.uint8
)
RULE = DecisionRule(["defect", "good"], ["good"])


def network(seed=0, spread=1.0):
    """A residual block. `spread` pulls the stem's channels apart and `mix` undoes it, which only INT8 notices."""
    random = np.random.RandomState(seed)
    ranges = np.array([spread, 1, 1, 1])
    weights = {
        "unit": 1 / 255,
        "w_stem": np.abs(random.randn(4, 1, 3, 3)) * ranges[:, None, None, None] / 4,
        "w_mix": np.abs(random.randn(4, 4, 1, 1)) / ranges[None, :, None, None] / 2,
        "w_block": random.randn(4, 4, 3, 3) / 8 * np.array([1, 1, 1, 0])[:, None, None, None],  # one dead channel
        "b_block": random.randn(4) / 10,
        "w_head": np.outer([1, -1], random.rand(4) + 0.5),
        "b_head": [-2, 2],
    }
    nodes = [
        helper.make_node("Mul", ["pixels", "unit"], ["x"], "scale"),
        helper.make_node("Conv", ["x", "w_stem"], ["stem"], "stem"),
        helper.make_node("Conv", ["stem", "w_mix"], ["mix"], "mix"),
        helper.make_node("Relu", ["mix"], ["skip"], "relu"),
        helper.make_node("Conv", ["skip", "w_block", "b_block"], ["block"], "block", pads=[1] * 4),
        helper.make_node("Add", ["block", "skip"], ["sum"], "add"),
        helper.make_node("ReduceMean", ["sum"], ["mean"], "pool", axes=[2, 3], keepdims=0),
        helper.make_node("Gemm", ["mean", "w_head", "b_head"], ["logits"], "head", transB=1),
    ]
    graph = helper.make_graph(
        nodes,
        "block",
        [helper.make_tensor_value_info("pixels", TensorProto.FLOAT, [1, 1, 8, 8])],
        [helper.make_tensor_value_info("logits", TensorProto.FLOAT, [1, 2])],
        [numpy_helper.from_array(np.array(value, np.float32), name) for name, value in weights.items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=7).SerializeToString()


def separable():
    """The same, with two depthwise convolutions in front of `mix`: one before a ReLU, and one before hard-swish."""
    model = onnx.load_from_string(network())
    for name in ("w_plain", "w_smooth"):
        model.graph.initializer.append(
            numpy_helper.from_array(np.float32([1, 0.9, 0.8, 0.7]).reshape(4, 1, 1, 1), name)
        )
    node(model, "mix").input[0] = "swish"
    for each in [
        helper.make_node("Mul", ["smooth", "gate"], ["swish"], "swish"),
        helper.make_node("HardSigmoid", ["smooth"], ["gate"], "gate"),
        helper.make_node("Conv", ["rectified", "w_smooth"], ["smooth"], "smooth", group=4),
        helper.make_node("Relu", ["plain"], ["rectified"], "rectified"),
        helper.make_node("Conv", ["stem", "w_plain"], ["plain"], "plain", group=4),
    ]:
        model.graph.node.insert(2, each)
    return model.SerializeToString()


def logits(graph, pixels=PIXELS):
    backend = OnnxBackend(graph, threads=1)
    return np.array([backend.infer(image).logits for image in pixels])


def node(model, name):
    return next(each for each in model.graph.node if each.name == name)


def put(model, name, value):
    next(each for each in model.graph.initializer if each.name == name).CopyFrom(numpy_helper.from_array(value, name))


def hard_swish(model):
    node(model, "relu").op_type, model.opset_import[0].version = "HardSwish", 14


def axes_as_input(model):
    model.opset_import[0].version = 18
    model.graph.initializer.append(numpy_helper.from_array(np.array([2, 3]), "axes"))
    node(model, "pool").input.append("axes")
    del node(model, "pool").attribute[0]


def bias_behind_identity(model):
    model.graph.node.insert(0, helper.make_node("Identity", ["b_block"], ["shared"]))
    node(model, "block").input[2] = "shared"


def activations_per_channel(model):
    put(model, "stem/scale", np.ones(4, np.float32))
    put(model, "stem/zero", np.zeros(4, np.int8))


def external(model):
    onnx.external_data_helper.set_external_data(model.graph.initializer[1], "weights.bin")


FAULTS = {
    "IR version 10": lambda model: setattr(model, "ir_version", 10),
    "opset 14": hard_swish,
    "HardSwish relu": hard_swish,
    "ignores axes": axes_as_input,
    "must be a constant": bias_behind_identity,
    "separate file": external,
    "dynamic shape": lambda model: setattr(model.graph.input[0].type.tensor_type.shape.dim[0], "dim_param", "N"),
    "not valid ONNX": lambda model: node(model, "add").input.append("nothing"),
    "NaN": lambda model: put(model, "b_head", np.float32([0, np.nan])),
    "signed int8": lambda model: put(model, "x/zero", np.array(0, np.uint8)),
    "must be 0": lambda model: put(model, "x/zero", np.array(3, np.int8)),
    "above 0": lambda model: put(model, "w_block/scale", np.float32([1, 1, 1, 0])),
    "differ in size": lambda model: put(model, "w_block/zero", np.zeros(1, np.int8)),
    "zero point as an input": lambda model: node(model, "x/dq").input.pop(),
    "only weights": activations_per_channel,
    "output axis": lambda model: node(model, "w_mix/dq").attribute.pop(),
}


@pytest.mark.parametrize("message", FAULTS)
def test_the_lint_names_each_fault(message):
    quantiser = Quantiser(network(), PIXELS[:4])
    model = onnx.load_from_string(quantiser.graph(quantiser.layers))
    FAULTS[message](model)
    assert message in " ".join(problems(model.SerializeToString()))


def test_the_lint_refuses_what_is_not_onnx():
    assert problems(b"not a graph") and problems(b"")


def test_weight_scales_are_those_of_onnx_runtimes_quantiser_whose_defaults_the_lint_refuses(tmp_path):
    class Reader(CalibrationDataReader):
        feeds = iter({"pixels": image[None].astype(np.float32)} for image in PIXELS[:4])

        def get_next(self):
            return next(self.feeds, None)

    (tmp_path / "float.onnx").write_bytes(equalised(network(), PIXELS[:4]))
    quantize_static(tmp_path / "float.onnx", tmp_path / "int8.onnx", Reader(), per_channel=True)
    theirs = onnx.load(tmp_path / "int8.onnx")
    ours = onnx.load_from_string(Quantiser(network(), PIXELS[:4]).graph(["mix", "logits"]))
    for name in ("w_mix", "w_head"):
        assert constants(ours)[f"{name}/scale"] == pytest.approx(constants(theirs)[f"{name}_scale"], rel=1e-5)
    assert "bias" in " ".join(problems(theirs.SerializeToString()))


@settings(max_examples=20, derandomize=True, deadline=None)
@given(st.integers(0, 1000), st.sets(st.sampled_from(["stem", "mix", "block", "logits"])))
def test_any_choice_of_layers_obeys_the_rules_and_stays_close(seed, layers):
    graph = network(seed)
    quantised = Quantiser(graph, PIXELS).graph(layers)
    assert problems(quantised) == []
    assert np.abs(logits(quantised) - logits(graph)).max() <= 0.03 * np.abs(logits(graph)).max()
    model = onnx.load_from_string(quantised)
    assert {
        each.output[0]
        for each in model.graph.node
        if each.input[1:2] and each.input[1].startswith("w_") and each.input[1].endswith("/dq")
    } == layers
    assert list(node(model, "add").input) == ["block", "skip/dq" if "block" in layers else "skip"]


def test_black_calibration_images_still_give_positive_scales():
    quantiser = Quantiser(network(), np.zeros_like(PIXELS[:2]))
    assert problems(quantiser.graph(quantiser.layers)) == []


@settings(max_examples=10, derandomize=True, deadline=None)
@given(st.integers(0, 1000), st.floats(1e-3, 1e3))
def test_evening_out_the_channels_changes_no_answer(seed, spread):
    for graph in (network(seed, spread), separable()):
        assert logits(equalised(graph, PIXELS[:8])) == pytest.approx(logits(graph), abs=1e-3)


def test_channels_of_unlike_ranges_are_evened_out_and_quantise_whole():
    graph = network(spread=100)
    quantised, in_float = quantise(graph, PIXELS, PIXELS, bool)
    assert in_float == [] and np.abs(logits(quantised) - logits(graph)).max() <= 0.03 * np.abs(logits(graph)).max()


def test_the_sweep_leaves_the_one_sensitive_layer_in_float_and_holds_on_unseen_images():
    model = onnx.load_from_string(network(spread=3000))
    node(model, "mix").input[0] = "kept"  # across which the ranges cannot be evened out
    model.graph.node.insert(2, helper.make_node("Abs", ["stem"], ["kept"], "kept"))
    graph = model.SerializeToString()
    labels = logits(graph).argmax(axis=1)
    assert 0.2 < labels.mean() < 0.8
    quantiser = Quantiser(graph, PIXELS[:20])
    assert (logits(quantiser.graph(quantiser.layers)).argmax(axis=1) == labels).mean() < 0.9
    quantised, in_float = quantise(graph, PIXELS[:20], PIXELS[20:40], bool)
    assert in_float == ["mix"]
    assert (logits(quantised, PIXELS[40:]).argmax(axis=1) == labels[40:]).all()


def test_the_sweep_keeps_one_layer_in_int8_and_needs_images():
    assert len(quantise(network(), PIXELS, PIXELS[:10], bool, max_drop=0)[1]) == 3
    assert quantise(network(), PIXELS, PIXELS[:10], bool, max_drop=100)[1] == []
    assert len(quantise(network(), PIXELS, PIXELS[:10], lambda graph: False, max_drop=100)[1]) == 3
    with pytest.raises(KdedgeError, match="validation images"):
        quantise(network(), PIXELS, PIXELS[:0], bool)


def test_the_half_graph_has_half_weights_and_float_edges():
    half = to_half(network())
    assert problems(half) == []
    assert {value.dtype for value in constants(onnx.load_from_string(half)).values()} == {np.dtype(np.float16)}
    assert logits(half).dtype == np.float32
    assert logits(half) == pytest.approx(logits(network()), abs=0.02)


def test_weights_beyond_the_half_range_are_not_clipped():
    graph = network(spread=1e6)
    half = to_half(graph)
    assert problems(half) == []
    before, after = (constants(onnx.load_from_string(each)) for each in (graph, half))
    assert before["w_stem"].max() > 65504 and (after["w_stem"] == before["w_stem"]).all()
    assert after["w_block"].dtype == np.float16


def test_a_depthwise_layer_is_quantised_only_before_a_relu_and_a_q():
    quantiser = Quantiser(separable(), PIXELS)
    assert "plain" in quantiser.layers and "smooth" not in quantiser.layers
    graph = quantiser.graph(["plain"])
    assert problems(graph) == []
    assert logits(graph) == pytest.approx(logits(separable()), abs=0.05)
    model = onnx.load_from_string(graph)
    node(model, "smooth").input[0] = "rectified"
    assert "depthwise" in " ".join(problems(model.SerializeToString()))
    model = onnx.load_from_string(graph)
    node(model, "rectified").op_type = "Sigmoid"
    assert "depthwise" in " ".join(problems(model.SerializeToString()))


def test_the_half_int8_graph_is_half_between_its_edges_and_agrees_with_the_float_one():
    quantiser = Quantiser(separable(), PIXELS)
    graph = quantiser.graph(quantiser.layers)
    half = onnx.load_from_string(to_half_int8(graph))
    onnx.checker.check_model(half, full_check=True)
    values = constants(half)
    assert {value.dtype for value in values.values() if value.dtype.kind == "f"} == {np.dtype(np.float16)}
    assert all((value > 0).all() for name, value in values.items() if name.endswith("/scale"))
    assert [each.op_type for each in half.graph.node].count("Cast") == 2
    assert logits(half.SerializeToString()) == pytest.approx(logits(graph), abs=0.05)


def test_an_activation_beyond_the_half_range_is_found_though_the_half_graph_runs():
    graph = network(spread=5e4)
    assert np.isfinite(logits(to_half(graph))).all()
    assert overflows(graph, PIXELS) and not overflows(network(spread=1e3), PIXELS)


def test_a_network_that_overflows_in_half_is_exported_without_its_half_graphs(trained, tmp_path):
    model = trained.network("student")
    assert HALF_INT8 in write_bundle(trained, "student", model, tmp_path, int8=True, max_drop=100).files
    with torch.no_grad():  # the same function, by way of much larger pixels
        model.scale *= 1e6
        model.body.conv_stem.weight /= 1e6
    assert set(write_bundle(trained, "student", model, tmp_path, int8=True, max_drop=100).precisions) == {
        "fp32",
        "int8",
    }
    assert not list(tmp_path.glob("*fp16*"))
