"""From a trained run to a bundle, for both students."""

import json
import re
import shutil

import cv2
import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from scipy.special import softmax

from kdedge import Classifier, KdedgeError
from kdedge.bench import bench
from kdedge.cli import main
from kdedge.data.cache import load_pixels
from kdedge.distill import distill
from kdedge.edge.bundle import Bundle, Precision, Validation
from kdedge.edge.images.decode import read_image
from kdedge.export import export
from kdedge.export.bundling import stage as bundling
from kdedge.export.bundling.photos import training_pixels
from kdedge.models.distance import WithDistance
from kdedge.runs.run import Run
from tests.photos import photo, save, write_class

RED, BLUE = (0.3, 0.3, 1.5), (1.5, 0.3, 0.3)  # BGR


def tinted(seed, tint, size=(96, 64)):
    return (photo(seed, size=size)[..., None] * np.array(tint)).clip(0, 255).astype(np.uint8)


@pytest.fixture(scope="module", params=["mobilenet_v3_small", "resnet18"])
def coloured(request, small, tmp_path_factory):
    folder = tmp_path_factory.mktemp("colours")
    for number in range(60):
        save(folder / "data" / ("red", "blue")[number % 2] / f"{number}.png", tinted(number, (RED, BLUE)[number % 2]))
    stated = small | {"student": request.param, "good": "blue", "size": "48x32", "lr": 5e-3, "baseline": False}
    run = distill(folder / "data", folder / "run", **stated | {"epochs": 8})
    return run, export(run.folder, folder / "bundle")


def test_training_and_the_line_see_the_same_pixels(coloured, tmp_path):
    run, bundle = coloured
    classifier, samples = Classifier(bundle.folder), run.split("test")
    stored = load_pixels(run.root, samples, run.student_input)
    for sample, pixels, logits in zip(samples, stored, run.logits("student", "test")):
        assert np.array_equal(classifier.prepare(read_image(run.path(sample)), "bgr")[0], pixels)
        assert classifier.infer(pixels).logits == pytest.approx(logits, abs=1e-3)
    frame = np.zeros((2048, 2048), np.uint8)
    frame[:, 1001] = 255
    assert classifier.prepare(frame).pixels.max(axis=2).min() >= 3


@pytest.mark.parametrize("name, tint", [("red", RED), ("blue", BLUE)])
def test_every_form_of_a_frame_gives_the_same_answer(coloured, tmp_path, name, tint):
    classifier, bgr = Classifier(coloured[1].folder), tinted(100, tint)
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


def test_the_onnx_file_loads_alone_and_normalises_for_itself(coloured, tmp_path):
    run, bundle = coloured
    path = shutil.copy(bundle.folder / "model.onnx", tmp_path)
    model = onnx.load(path)
    assert [each.version for each in model.opset_import] == [13] and model.ir_version <= 8
    assert json.loads({each.key: each.value for each in model.metadata_props}["classes"]) == ["blue", "red"]
    pixels = tinted(0, RED, (48, 32))[None, ..., ::-1].transpose(0, 3, 1, 2).astype(np.float32)
    (logits,) = onnxruntime.InferenceSession(path).run(["logits"], {"pixels": pixels})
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


def test_networks_are_chosen_by_their_error_and_not_by_accuracy(trained, tmp_path):
    """With one defect among the validation images, a baseline that calls every part good is the more accurate."""
    folder = shutil.copytree(trained.folder, tmp_path / "run")
    samples, summary = (json.loads((folder / name).read_text()) for name in ("split.json", "summary.json"))
    spare = [each for each in samples if (each["split"], each["label"]) == ("val", 0)][1:]
    (folder / "split.json").write_text(json.dumps([each for each in samples if each not in spare]))
    keen, lazy = np.float32([[3, 0]] * 3 + [[0, 3]] * 8), np.float32([[0, 3]] * 11)
    for (student, baseline), expected in (((keen, lazy), "student"), ((lazy, keen), "baseline")):
        for role, logits in (("student", student), ("baseline", baseline)):
            np.save(folder / f"{role}.val.npy", logits)
            summary[role]["val_acc"] = 100 * (10 if logits is lazy else 9) / 11
        (folder / "summary.json").write_text(json.dumps(summary))
        assert export(folder, tmp_path / "bundle").manifest.network == expected


def test_export_prints_the_threshold_with_both_rates_and_says_what_it_costs(trained, parts, tmp_path, capsys):
    data = shutil.copytree(parts, tmp_path / "data")
    for number in range(4):
        (data / f"val/good/00{number}.png").rename(data / f"val/defect/hard{number}.png")
    assert (
        main(["export", str(trained.folder), "-o", str(tmp_path / "out"), "--target-escape=1", f"--data={data}"]) == 0
    )
    out, err = capsys.readouterr()
    assert (
        re.search(r"fp32 .* 0 of 14 \(0.00%\) +[3-6] of 6 ", out) and "rejects most good parts" in out and "299" in err
    )


def test_a_precision_is_judged_on_its_false_rejects_too():
    exact = Precision(1.0, 0.1, Validation(200, 90.0, 0, 100, 3.0, 20, 100))
    assert bundling._why_unfit(exact._replace(val=exact.val._replace(false_rejects=21)), exact, 1) is None
    assert "66.0 points" in bundling._why_unfit(exact._replace(val=exact.val._replace(false_rejects=86)), exact, 1)


def test_further_parts_set_the_threshold_and_then_count_as_seen(trained, parts, tmp_path):
    more = shutil.copytree(parts / "train", tmp_path / "more")
    for name in ("defect", "good"):
        write_class(more / name, 60, name == "defect", start=500)
    bundle = export(trained.folder, tmp_path / "bundle", target_false_reject=5, calibrate=more)
    assert bundle.precisions["fp32"].val.images == 140 and bundle.precisions["fp32"].val.target_proven
    save(more / "good/again.jpg", read_image(more / "good/500.png")[::-1])
    with pytest.raises(KdedgeError, match="No image .* counts"):
        bench(bundle.folder, more)
    with pytest.raises(KdedgeError, match="no part to calibrate on"):
        export(trained.folder, tmp_path / "bundle", calibrate=parts)


def test_run_takes_its_targets_from_its_limits(trained, parts, tmp_path):
    shutil.copytree(trained.folder, tmp_path / "run")
    assert main(["run", str(parts), "-o", str(tmp_path), "--resume", "--max-escape=40", "--max-false-reject=45"]) == 0
    val = Bundle(tmp_path / "bundle").precisions["fp32"].val
    assert (val.target_escape, val.target_false_reject) == (40, 45)


def test_the_graphs_metadata_holds_all_that_decides_a_part(exported):
    about = {each.key: json.loads(each.value) for each in onnx.load(exported / "model.onnx").metadata_props}
    session, classifier = onnxruntime.InferenceSession(exported / "model.onnx"), Classifier(exported)
    frame = photo(1, size=(about["preprocess"]["width"], about["preprocess"]["height"]))
    logits, distance = session.run(["logits", "distance"], {"pixels": np.float32(frame)[None, None]})
    not_good = 1 - softmax(logits[0] / about["temperature"])[about["classes"].index(*about["good"])]
    assert (not_good, about["threshold"]) == pytest.approx(
        (classifier.predict(frame).not_good, classifier.threshold), abs=1e-5
    )
    assert about["reach"] == classifier.rule.reach._asdict() and distance.shape == (1, 1)
    assert about["familiar"] == json.loads((exported / "manifest.json").read_text())["familiar"]


def test_a_graph_that_differs_from_pytorch_or_that_tensorrt_cannot_parse_fails(trained, tmp_path, monkeypatch):
    to_onnx, pixels = bundling.to_onnx, training_pixels(trained, trained.student_input)
    monkeypatch.setattr(
        bundling, "to_onnx", lambda _, classes: to_onnx(WithDistance(trained.network("baseline"), pixels), classes)
    )
    with pytest.raises(KdedgeError, match="disagrees with PyTorch"):
        export(trained.folder, tmp_path, "student")
    monkeypatch.setattr(bundling, "to_onnx", to_onnx)
    monkeypatch.setattr("kdedge.models.graph.OPSET", 17)
    with pytest.raises(KdedgeError, match="TensorRT 8.2"):
        export(trained.folder, tmp_path, "student")
    assert not list(tmp_path.iterdir())


def test_an_int8_graph_that_loses_accuracy_carries_an_objection(trained, tmp_path, monkeypatch):
    def inverted(graph, ranges, *_):
        network = trained.network("student")
        network.body.get_classifier().weight.data *= -1
        return bundling.to_onnx(WithDistance(network, ranges), trained.classes), []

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
