"""From a trained run to a bundle, for both students."""

import json
import shutil

import cv2
import numpy as np
import onnx
import onnxruntime
import pytest
import torch

from kdedge import Classifier, KdedgeError
from kdedge.data.cache import load_pixels
from kdedge.distill import distill
from kdedge.edge.images.decode import read_image
from kdedge.export import export
from kdedge.export.bundling import stage as bundling
from kdedge.runs.run import Run
from tests.photos import photo, save

RED, BLUE = (0.3, 0.3, 1.5), (1.5, 0.3, 0.3)  # BGR


def tinted(seed, tint, size=(96, 64)):
    return (photo(seed, size=size)[..., None] * np.array(tint)).clip(0, 255).astype(np.uint8)


@pytest.fixture(scope="module", params=["mobilenet_v3_small", "resnet18"])
def exported(request, small, tmp_path_factory):
    folder = tmp_path_factory.mktemp("colours")
    for number in range(60):
        save(folder / "data" / ("red", "blue")[number % 2] / f"{number}.png", tinted(number, (RED, BLUE)[number % 2]))
    stated = small | {"student": request.param, "good": "blue", "size": "48x32", "lr": 1e-3, "baseline": False}
    run = distill(folder / "data", folder / "run", **stated | {"epochs": 3})
    return run, export(run.folder, folder / "bundle")


def test_training_and_the_line_see_the_same_pixels(exported, tmp_path):
    run, bundle = exported
    classifier, samples = Classifier(bundle.folder), run.split("test")
    stored = load_pixels(run.root, samples, run.student_input)
    for sample, pixels, logits in zip(samples, stored, run.logits("student", "test")):
        assert np.array_equal(classifier.prepare(read_image(run.path(sample)), "bgr")[0], pixels)
        assert classifier.infer(pixels).logits == pytest.approx(logits, abs=1e-3)
    frame = np.zeros((2048, 2048), np.uint8)
    frame[:, 1001] = 255
    assert classifier.prepare(frame)[0].max(axis=2).min() >= 3


@pytest.mark.parametrize("name, tint", [("red", RED), ("blue", BLUE)])
def test_every_form_of_a_frame_gives_the_same_answer(exported, tmp_path, name, tint):
    classifier, bgr = Classifier(exported[1].folder), tinted(100, tint)
    expected = classifier.predict(save(tmp_path / "frame.png", bgr))
    assert (expected.label, expected.accepted) == (name, name == "blue")
    padded = np.pad(bgr, ((3, 3), (5, 5), (0, 0)))
    assert classifier.predict(bgr, order="bgr") == expected
    assert classifier.predict(bgr[..., ::-1], order="rgb") == expected
    assert classifier.predict(padded[3:-3, 5:-5], order="bgr") == expected
    assert classifier.predict(np.asfortranarray(bgr), order="bgr") == expected
    assert classifier.predict(cv2.cvtColor(bgr, cv2.COLOR_BGR2RGBA), order="rgb") == expected
    assert classifier.predict(bgr / 255, order="bgr", white=1) == expected
    with pytest.raises(KdedgeError, match="order="):
        classifier.predict(bgr)
    with pytest.raises(KdedgeError, match="white="):
        classifier.predict(bgr / 255, order="bgr")


def test_the_onnx_file_loads_alone_and_normalises_for_itself(exported, tmp_path):
    run, bundle = exported
    path = shutil.copy(bundle.folder / "model.onnx", tmp_path)
    model = onnx.load(path)
    assert [each.version for each in model.opset_import] == [13] and model.ir_version <= 8
    assert json.loads({each.key: each.value for each in model.metadata_props}["classes"]) == ["blue", "red"]
    pixels = tinted(0, RED, (48, 32))[None, ..., ::-1].transpose(0, 3, 1, 2).astype(np.float32)
    (logits,) = onnxruntime.InferenceSession(path).run(None, {"pixels": pixels})
    assert logits == pytest.approx(run.network("student")(torch.tensor(pixels)).detach().numpy(), abs=1e-3)


@pytest.mark.parametrize("role", ["student", "baseline", "teacher"])
def test_any_network_exports_with_all_that_it_has_seen(trained, tmp_path, role):
    bundle = export(trained.folder, tmp_path, role, int8=role == "teacher", target_escape=40)
    assert bundle.manifest.network == role and set(bundle.precisions) == {
        "fp32",
        "fp16",
        *["int8"] * (role == "teacher"),
    }
    assert bundle.precisions["fp32"].val.accuracy == trained.summary().networks[role].val_acc
    assert bundle.manifest.seen.files == {sample.file_hash for sample in trained.split("train") + trained.split("val")}


def test_the_baseline_is_taken_where_it_did_better(trained, tmp_path, caplog):
    folder = shutil.copytree(trained.folder, tmp_path / "run")
    summary = json.loads((folder / "summary.json").read_text())
    summary["student"]["val_acc"] = summary["baseline"]["val_acc"] - 1
    (folder / "summary.json").write_text(json.dumps(summary))
    assert export(folder, tmp_path / "bundle").manifest.network == "baseline"


def test_a_graph_that_differs_from_pytorch_or_that_tensorrt_cannot_parse_fails(trained, tmp_path, monkeypatch):
    to_onnx = bundling.to_onnx
    monkeypatch.setattr(bundling, "to_onnx", lambda _, classes: to_onnx(trained.network("baseline"), classes))
    with pytest.raises(KdedgeError, match="disagrees with PyTorch"):
        export(trained.folder, tmp_path, "student")
    monkeypatch.setattr(bundling, "to_onnx", to_onnx)
    monkeypatch.setattr("kdedge.models.graph.OPSET", 17)
    with pytest.raises(KdedgeError, match="TensorRT 8.2"):
        export(trained.folder, tmp_path, "student")
    assert not list(tmp_path.iterdir())


def test_an_int8_graph_that_loses_accuracy_carries_an_objection(trained, tmp_path, monkeypatch):
    def inverted(graph, *_):
        network = trained.network("student")
        network.body.get_classifier().weight.data *= -1
        return bundling.to_onnx(network, trained.classes), []

    monkeypatch.setattr(bundling, "quantise", inverted)
    bundle = export(trained.folder, tmp_path, "student", int8=True)
    assert "loses" in bundle.precisions["int8"].unfit and Classifier(tmp_path).precision == "fp32"


def test_moved_images_are_found_with_data_and_a_foreign_folder_is_left_alone(trained, parts, tmp_path):
    folder = shutil.copytree(trained.folder, tmp_path / "run")
    (folder / "run.json").write_text(
        json.dumps(json.loads((folder / "run.json").read_text()) | {"data": {"source": "gone", "root": "gone"}})
    )
    with pytest.raises(KdedgeError, match="--data"):
        export(folder, tmp_path / "bundle")
    assert export(folder, tmp_path / "bundle", data=parts).classes == Run(folder).classes
    with pytest.raises(KdedgeError, match="not a bundle"):
        export(trained.folder, tmp_path)


def test_the_white_level_and_region_go_with_the_model_to_the_line(small, tmp_path):
    def frame(seed, defect):
        return np.pad(photo(seed, defect).astype(np.uint16) * 16, ((8, 0), (20, 4)), constant_values=4000)

    for number in range(80):
        save(tmp_path / "data" / ("good", "defect")[number % 2] / f"{number}.tif", frame(number, number % 2))
    run = distill(tmp_path / "data", tmp_path / "run", roi="20,8,48,48", baseline=False, **small)
    classifier = Classifier(export(run.folder, tmp_path / "bundle").folder)
    assert classifier.bundle.preprocess[3:] == (4095, (20, 8, 48, 48))
    assert [classifier.predict(frame(100, defect)).accepted for defect in (False, True)] == [True, False]
    assert classifier.predict(frame(100, False) // 20).reason.startswith("too dark")
    assert classifier.predict((frame(100, False) // 16).astype(np.uint8)).reason.startswith("bit depth")
