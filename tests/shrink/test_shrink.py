"""The search for a faster model, and the tuner."""

import copy
import itertools
import json
import math
import subprocess
import sys

import numpy as np
import onnx
import pytest
import torch

from kdedge import Classifier, KdedgeError
from kdedge.cli import main
from kdedge.distill import distill, store, tuning
from kdedge.distill.datamodule import DataModule
from kdedge.distill.device import Device
from kdedge.edge.bundle import Bundle
from kdedge.edge.images.pixels import Preprocess
from kdedge.export import export
from kdedge.export.bundling import compat
from kdedge.export.bundling.qdq import Quantiser
from kdedge.models.graph import graph_logits, to_onnx
from kdedge.models.network import build
from kdedge.models.plain import drop_gates, gated_blocks
from kdedge.models.storage import load_network, save_network
from kdedge.runs.run import Run
from kdedge.shrink import search, shrink
from kdedge.shrink.choice import Candidates, Goal, choose, estimate
from kdedge.shrink.moves import CHANNEL_STEP, narrower, plainer, shallower, smaller
from kdedge.shrink.qat import back_to_float, simulate_int8
from tests.photos import flags, photo

PIXELS = np.stack([photo(number, number % 2, (64, 64))[None] for number in range(8)])


@pytest.mark.parametrize("student", ["mobilenet_v3_small", "resnet18"])
def test_every_move_gives_a_network_that_saves_loads_and_exports(student, trained, tmp_path):
    network = build(student, 2, Preprocess(80, 80, 1)).eval()
    for move in (narrower, shallower, smaller, narrower, shallower):
        before, network = network, move(network, trained).eval()
        assert network.parameter_count < before.parameter_count or network.preprocess.width == 48
        save_network(tmp_path / "network", network)
        network, pixels = load_network(tmp_path / "network"), torch.rand(2, 1, *network.preprocess[:2]) * 255
        assert network(pixels).shape == (2, 2)
    widths = [layer.out_channels for layer in network.modules() if isinstance(layer, torch.nn.Conv2d)]
    assert sum(width % CHANNEL_STEP == 0 for width in widths) >= 0.75 * len(widths)
    graph = to_onnx(network, "ab")
    assert not compat.problems(graph)
    assert graph_logits(graph, PIXELS[..., :48, :48]) == pytest.approx(
        network(torch.tensor(PIXELS[..., :48, :48]).float()).detach().numpy(), abs=1e-3
    )


@pytest.mark.parametrize("student", ["mobilenet_v3_small", "efficientnet_b0"])
def test_a_plainer_network_keeps_its_gates_openings_and_ends_with_convolutions_and_relu(student, trained, tmp_path):
    network, pixels = build(student, 2, Preprocess(64, 64, 1)), torch.tensor(PIXELS).float()
    for block, _ in gated_blocks(network):  # a gate that ignores its input loses nothing
        torch.nn.init.zeros_(block.se.conv_expand.weight)
        torch.nn.init.normal_(block.se.conv_expand.bias)
    ungated = copy.deepcopy(network)
    drop_gates(ungated, pixels)
    assert not gated_blocks(ungated)
    assert torch.allclose(*(each.train().features(pixels).last for each in (network, ungated)), atol=0.01)
    plain = narrower(shallower(plainer(network, trained), trained), trained)
    save_network(tmp_path / "network", plain)
    loaded = load_network(tmp_path / "network")
    assert torch.equal(loaded(pixels), plain.eval()(pixels)) and plainer(loaded, trained) is None
    kinds = {node.op_type for node in onnx.load_from_string(to_onnx(loaded, "ab")).graph.node}
    assert "Relu" in kinds and not kinds & {"HardSigmoid", "Sigmoid"}


def test_the_input_never_shrinks_past_the_smallest_defect(trained):
    run = Run(trained.folder)
    run.record = run.record._replace(smallest_input=(80, 32))
    assert smaller(build("test_resnet", 2, Preprocess(80, 80, 1)), run) is None


@pytest.mark.parametrize("frame, roi", [(300, None), (999, (5, 5, 300, 300))])
def test_the_input_shrinks_to_sizes_that_the_frame_is_cheap_to_resize_to(trained, frame, roi):
    run, sides = Run(trained.folder), []
    formats = run.record.familiar.formats._replace(width=(frame, frame), height=(frame, frame), usual=(frame, frame))
    run.record = run.record._replace(familiar=run.record.familiar._replace(formats=formats))
    network = build("test_resnet", 2, Preprocess(192, 192, 1, roi=roi))
    while network := smaller(network, run):
        sides.append(network.preprocess.width)
    assert sides == [150, 100, 75, 50, 38]


def test_the_search_goes_on_by_the_cheapest_move_and_never_repeats_one_that_lost(trained, tmp_path, monkeypatch):
    walker, tried = search.Search(DataModule(trained, trained.settings, Device()), tmp_path), []
    costs = {"smaller": [0.001, 0.002], "plainer": [0.5] * 9, "shallower": [0.01], "narrower": []}

    def attempt(parent, move):
        if not costs[move]:
            return []
        tried.append(move)
        error, name = parent.val_error + costs[move].pop(0), f"candidate{len(tried)}"
        changes = {"val_error": error, "latency_ms": parent.latency_ms / 2, "parent": parent.name, "move": move}
        walker.entries[name] = parent._replace(name=name, **changes)
        return [walker.entries[name]]

    monkeypatch.setattr(walker, "_try", attempt)
    monkeypatch.setattr(walker, "outcomes", lambda: [100 * each.val_error for each in walker.candidates])
    monkeypatch.setattr(search, "drops", lambda errors: [np.array(errors) - errors[0]])
    walker.walk(Goal(1, None), math.inf)
    assert tried == ["smaller", "plainer", "shallower", "smaller"]
    assert walker.candidates[-1].parent == "candidate1"


def test_a_machine_that_gets_busy_does_not_make_a_candidate_look_slow(trained, tmp_path, monkeypatch):
    walker, loads = search.Search(DataModule(trained, trained.settings, Device()), tmp_path), itertools.count(1)

    def latencies(graphs, _):
        load = next(loads)
        return [load * len(graph) / 1e6 for graph, _ in graphs]

    monkeypatch.setattr(search, "latencies", latencies)
    monkeypatch.setattr(walker, "_tune", lambda name, make, *_, **__: (make(), []))
    parent = walker._record("student", trained.network("student"), candidate=True)
    (child,) = walker._try(parent, "shallower")
    assert child.latency_ms == pytest.approx(child.size_mb)


def test_simulated_int8_rounds_like_the_real_graph_and_leaves_a_plain_network(trained):
    network, pixels = trained.network("student"), np.ascontiguousarray(PIXELS[:, :, ::2, ::2])
    names, graph = network.state_dict().keys(), to_onnx(network, "ab")
    quantiser, exact = Quantiser(graph, pixels), graph_logits(graph, pixels)
    real = graph_logits(quantiser.graph(quantiser.layers), pixels)
    simulated = simulate_int8(network, torch.tensor(pixels).float(), 0)(torch.tensor(pixels).float())
    simulated.sum().backward()
    assert all(parameter.grad is not None for parameter in network.parameters())
    assert 0.2 < np.abs(simulated.detach().numpy() - exact).mean() / np.abs(real - exact).mean() < 5
    assert back_to_float(network).state_dict().keys() == names


def field(errors, parents, images=200):
    wrong = np.array([np.arange(images) < count for count in errors])
    latency = 1 / 2.0 ** np.arange(len(errors))
    return Candidates(
        parents,
        latency,
        wrong,
        np.zeros_like(wrong),
        wrong.mean(1),
        np.arange(images) % 2 == 0,
        list(map(str, range(images))),
    )


def test_the_goals_choose_by_time_and_accuracy():
    found = field([20, 21, 22, 30], [None, 0, 1, 2])
    assert choose(found, Goal(1, None)) == (2, True)
    assert choose(found, Goal(0, None)) == (0, True)
    assert choose(found, Goal(None, 1500)) == (1, True)
    assert choose(found, Goal(None, 9000)) == (3, False)
    found.accepted[2, :4] = True  # two more of a hundred defects escape
    assert choose(found, Goal(1, None)) == (1, True)


def test_a_lucky_child_of_a_poor_parent_is_not_chosen():
    assert choose(field([20, 21, 30, 21], [None, 0, 1, 2]), Goal(1, None))[0] == 1


def test_the_estimate_allows_for_the_luck_of_choosing():
    """Every candidate is truly 3 points worse, so those that pass a limit of 1 are flukes."""
    random, observed, estimated = np.random.default_rng(0), [], []
    while len(observed) < 12:
        found = field([20] * 9, [None] + [0] * 8)
        found.wrong[1:] = random.random((8, 200)) < np.where(found.wrong[0], 0.7, 12 / 180)
        outcome = estimate(found, Goal(1, None))
        if outcome.winner:
            observed.append(100 * found.wrong[outcome.winner].mean() - 10)
            estimated.append(outcome.drop)
    assert np.mean([each.points for each in estimated]) > np.mean(observed) + 0.5
    assert sum(each.low <= 3 <= each.high for each in estimated) >= 11


def test_shrink_writes_a_run_resumes_and_takes_a_devices_timings(parts, small, tmp_path, monkeypatch, capsys):
    run = distill(parts, tmp_path / "run", baseline=False, **small | {"size": "48", "teacher_size": "32"})
    out, timings = tmp_path / "shrunk", tmp_path / "timings.json"
    monkeypatch.setattr(
        search, "latencies", lambda graphs, _: [len(graph) * preprocess.width / 1e6 for graph, preprocess in graphs]
    )
    monkeypatch.setattr(search, "MOVES", {move.__name__: move for move in (shallower, smaller)})
    monkeypatch.setattr(store.Teacher, "_compute", lambda *_: pytest.fail("the stored outputs were not used"))
    assert shrink(run.folder, out, budget=0).student_input == run.student_input
    with pytest.raises(KdedgeError, match="--resume"):
        shrink(run.folder, out)
    assert main(["shrink", str(run.folder), "-o", str(out), "--resume", "--max-drop", "10", "--for-device"]) == 0
    assert "Estimated loss of accuracy" in capsys.readouterr().out and (out / "shrink.png").exists()
    record = json.loads((out / "shrink.json").read_text())
    models = {entry["name"]: entry for entry in record["models"]}
    assert {"teacher", "teacher-int8", "teacher-pruned", "student"} < set(models)
    assert models[record["chosen"]]["latency_ms"] < models["student"]["latency_ms"]
    assert Classifier(export(out, tmp_path / "bundle").folder).predict(parts / "test/good/000.png").accepted

    monkeypatch.setattr(search, "train", lambda _: pytest.fail("a candidate was trained again"))
    command = [sys.executable, out / "candidates/student/kdedge.pyz", "time", out / "candidates", "-o", timings]
    subprocess.run(command, check=True, capture_output=True)
    measured = json.loads(timings.read_text())
    measured["latency_ms"][Bundle(out / "candidates/student").files["model.onnx"]] = 1e-6
    timings.write_text(json.dumps(measured))
    again = shrink(run.folder, out, 10, timings=timings)
    assert again.network("student").parameter_count == run.network("student").parameter_count


def test_quantisation_aware_training_gives_a_run_that_exports_in_int8(trained, tmp_path, monkeypatch):
    monkeypatch.setattr("kdedge.shrink.stage._int8_loss", lambda *_: 50)
    run = shrink(trained.folder, tmp_path / "run", budget=0, int8=True)
    assert json.loads((run.folder / "shrink.json").read_text())["chosen"].endswith("-qat")
    assert export(run.folder, tmp_path / "bundle", int8=True).precisions["int8"].val.accuracy >= 90
    monkeypatch.setattr(search.Search, "quantisation_aware", lambda _, entry: entry._replace(name="poor", val_acc=50))
    shrink(trained.folder, run.folder, budget=0, int8=True, resume=True)
    assert json.loads((run.folder / "shrink.json").read_text())["chosen"] == trained.best_role()


def test_tune_sweeps_in_order_resumes_and_writes_settings_that_distill_takes(
    trained, parts, small, tmp_path, monkeypatch
):
    monkeypatch.setattr(tuning, "SWEEPS", {"temperature": (2.0,), "alpha": (0.1,), "irg": (0.0, 1000.0)})
    train, tried = tuning.train, []
    monkeypatch.setattr(tuning, "train", lambda job: tried.append(job.settings) or train(job))
    command = ["tune", str(parts), "-o", str(tmp_path / "tuned"), *flags(small | {"teacher": trained.folder})]
    assert main([*command, "--budget", "0"]) == 0 and len(tried) == 3
    monkeypatch.setattr(store.Teacher, "_compute", lambda *_: pytest.fail("the stored outputs were not used"))
    assert main([*command, "--resume"]) == 0 and (tmp_path / "tuned/sweeps.png").exists()
    record, count = json.loads((tmp_path / "tuned/tune.json").read_text()), len(tried)
    assert [len(trials) for trials in record["sweeps"].values()] == [2, 2, 3]
    assert (tried[-1].temperature, tried[-1].alpha) == (record["best"]["temperature"], record["best"]["alpha"])
    assert main([*command, "--resume"]) == 0 and len(tried) == count
    config = ["--config", str(tmp_path / "tuned/settings.toml"), "--no-baseline"]
    assert main(["distill", str(parts), "-o", str(tmp_path / "run"), *config]) == 0
    assert record["best"].items() <= vars(Run(tmp_path / "run").settings).items()
