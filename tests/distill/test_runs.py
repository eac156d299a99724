"""Whole runs: what they hold, whose teachers they take, and what they refuse."""

import csv
import json
import os
import shutil

import numpy as np
import pytest
import torch
import torchvision
from filelock import FileLock

from kdedge import KdedgeError
from kdedge.cli import main
from kdedge.distill import distill, stage
from kdedge.distill.findings import findings
from kdedge.distill.supplied import check_teacher
from kdedge.edge.images.pixels import Preprocess
from kdedge.models.network import build
from kdedge.runs.doubts import doubts
from kdedge.runs.run import HISTORIES, ROLES, Run, logits_file
from tests.gating import BRIGHT, photos, tiny_run
from tests.photos import flags, photo, save, write_class


def test_a_run_holds_the_files_of_the_contract(trained):
    assert json.loads((trained.folder / "class.json").read_text()) == {"defect": 0, "good": 1}
    summary = json.loads((trained.folder / "summary.json").read_text())
    for role, name in HISTORIES.items():
        history = json.loads((trained.folder / name).read_text())
        assert [record["epoch"] for record in history] == [1, 2, 3, 4]
        assert {"train_loss", "train_acc", "val_acc", "lr", "loss_ce"} <= set(history[0])
        assert ("loss_kd" in history[0] and "loss_irg" in history[0]) == (role == "student")
        assert summary[role]["val_acc"] >= 90 and summary[role]["test_acc"] >= 90 and summary[role]["latency_ms"] > 0
        assert list((trained.folder / "tensorboard" / role).iterdir())
    assert summary["gain"]["low"] < 0 < summary["gain"]["high"]
    assert not any("helped" in finding for finding in summary["findings"])


def test_the_stored_settings_repeat_the_run(trained, parts, tmp_path, capsys):
    assert main(["distill", str(parts), "-o", str(tmp_path), "--config", str(trained.folder / "settings.toml")]) == 0
    assert (tmp_path / "student.safetensors").read_bytes() == (trained.folder / "student.safetensors").read_bytes()
    out, err = capsys.readouterr()
    assert "Training on the CPU" in err or torch.cuda.is_available()
    assert [line.split()[0] for line in out.splitlines()[1:4]] == ["teacher", "baseline", "student"]
    assert all((tmp_path / name).stat().st_size for name in ("curves.png", "comparison.png", "report.html"))


def test_nothing_is_overwritten_unasked(trained, parts, small, tmp_path):
    with pytest.raises(KdedgeError, match="--resume .* --overwrite"):
        distill(parts, trained.folder, **small)
    (tmp_path / "mine.txt").write_text("mine")
    with pytest.raises(KdedgeError, match="not empty and is not a run"):
        distill(parts, tmp_path, overwrite=True, **small)
    folder = shutil.copytree(trained.folder, tmp_path / "run")
    shutil.copy(tmp_path / "mine.txt", folder)
    with pytest.raises(KdedgeError, match="unknown class 'fine'"):
        distill(parts, folder, overwrite=True, **small | {"good": "fine"})
    with pytest.raises(KdedgeError, match="starts from"):
        distill(parts, folder, overwrite=True, **small | {"teacher": folder})
    assert Run(folder).summary() == trained.summary()
    run = distill(parts, folder, overwrite=True, baseline=False, **small | {"epochs": 1, "teacher_epochs": 1})
    assert run.summary().baseline is None and not run.history("baseline") and (folder / "mine.txt").exists()


def test_two_runs_cannot_write_to_one_folder(parts, small, tmp_path):
    with FileLock(tmp_path / ".lock"), pytest.raises(KdedgeError, match="Another kdedge"):
        distill(parts, tmp_path, **small)


@pytest.mark.parametrize("student", ["mobilenet_v3_small", "resnet18"])
def test_missing_weights_are_an_error_that_says_how_to_supply_them(student, parts, trained, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "empty"))
    for weights in (None, tmp_path):
        with pytest.raises(KdedgeError, match=r"huggingface.co/timm/.*--weights FOLDER"):
            distill(parts, tmp_path / "run", student=student, teacher=trained.folder, weights=weights)


def test_an_earlier_run_teaches_and_keeps_its_images_out_of_the_score(trained, parts, small, tmp_path):
    for name in ("defect", "good"):
        shutil.copytree(parts / "train" / name, tmp_path / "data" / name)
        write_class(tmp_path / "data" / name, 12, name == "defect", start=100)
    run = distill(tmp_path / "data", tmp_path / "run", **small | {"teacher": trained.folder, "epochs": 1})
    assert not run.history("teacher") and run.summary().networks["teacher"].val_acc >= 75
    assert not {sample.pixel_hash for sample in run.split("val") + run.split("test")} & trained.seen().pixels
    assert run.seen().files >= trained.seen().files


def test_from_keeps_splits_input_and_indices_and_appends_a_class(trained, parts, small, tmp_path):
    data = shutil.copytree(parts, tmp_path / "data")
    write_class(data / "train" / "crack", 8, True, size=(200, 60))
    stated = {name: value for name, value in small.items() if name not in ("size", "good")}
    run = distill(
        data, tmp_path / "run", from_=trained.folder, baseline=False, one_camera=True, **stated | {"epochs": 1}
    )
    assert (run.classes, run.good, run.student_input) == (["defect", "good", "crack"], ["good"], trained.student_input)
    assert set(trained.samples) < set(run.samples)


@pytest.fixture(scope="module")
def torchvision_teacher(tmp_path_factory):
    """A torchvision ResNet18 whose outputs are `good`, then `defect`, saved as DataParallel leaves it."""
    torch.manual_seed(0)
    model = torchvision.models.resnet18(num_classes=2)
    labels = torch.arange(32) % 2
    frames = torch.tensor(np.stack([photo(n, label, (32, 32)) for n, label in enumerate(labels)]))[:, None] / 255
    frames = torchvision.transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))(frames.repeat(1, 3, 1, 1))
    optimizer = torch.optim.Adam(model.parameters(), 1e-3)
    for _ in range(4):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(frames), labels).backward()
        optimizer.step()
    torch.optim.swa_utils.update_bn([frames], model)
    path = tmp_path_factory.mktemp("teacher") / "teacher.pth"
    torch.save({"epoch": 3, "state_dict": {f"module.{name}": each for name, each in model.state_dict().items()}}, path)
    return path, frames, model.eval()(frames).detach()


def test_a_torchvision_file_teaches_once_its_class_order_is_right(torchvision_teacher, parts, small, tmp_path):
    path, frames, logits = torchvision_teacher
    stated = small | {"teacher": path, "teacher_size": 32, "epochs": 1, "baseline": False}
    with pytest.raises(KdedgeError, match="do not fit resnet50.*--teacher-arch"):
        distill(parts, tmp_path, **stated)
    with pytest.raises(KdedgeError, match="--teacher-classes 'good,defect'"):
        distill(parts, tmp_path, teacher_arch="resnet18", **stated)
    run = distill(parts, tmp_path, teacher_arch="resnet18", teacher_classes="good,defect", **stated)
    pixels = 255 * (frames[:, :1] * 0.229 + 0.485)
    assert torch.allclose(run.network("teacher")(pixels), logits.flip(1), atol=1e-3)


def test_a_teacher_near_chance_stops_the_run():
    labels = np.array([0] * 90 + [1] * 10)
    with pytest.raises(KdedgeError, match="near chance"):
        check_teacher("teacher.pth", np.tile([1.0, 0.0], (100, 1)), labels, ["a", "b"], ["a", "b"])


class Payload:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_a_pickled_object_in_a_teacher_file_is_never_run(parts, small, tmp_path):
    torch.save({"state_dict": Payload(tmp_path / "ran")}, tmp_path / "teacher.pt")
    with pytest.raises(KdedgeError, match="could run code"):
        distill(parts, tmp_path / "run", **small | {"teacher": tmp_path / "teacher.pt"})
    assert not (tmp_path / "ran").exists()
    with pytest.raises(KdedgeError, match="not mobilenet_v3_small"):
        build(f"local-dir:{tmp_path}/resnet18", 2, Preprocess(32, 32, 1))


@pytest.mark.parametrize(
    "name, spoil, cause",
    [
        ("run.json", lambda content: content[:50], "damaged"),
        ("run.json", lambda content: content.replace(b'"format": 3', b'"format": 99'), "newer format 99"),
        ("run.json", lambda content: content.replace(b'"classes"', b'"clases"'), "damaged"),
        ("split.json", lambda content: b"[1]", "damaged"),
        ("student.safetensors", lambda content: content[:-9], "damaged"),
        ("student.safetensors", lambda content: content[:-9] + b"123456789", "damaged"),
    ],
)
def test_a_damaged_or_newer_run_is_named_as_such(trained, tmp_path, capsys, name, spoil, cause):
    path = shutil.copytree(trained.folder, tmp_path / "run") / name
    path.write_bytes(spoil(path.read_bytes()))
    assert main(["export", str(path.parent), "-o", str(tmp_path / "bundle"), "--network", "student"]) == 2
    error = capsys.readouterr().err
    assert name in error and cause in error and "Traceback" not in error


METHODS = {
    "graph form with a projector": lambda run: ({"irg_form": "graph", "projector": "conv"}, {"ce", "kd", "irg"}),
    "several teachers": lambda run: ({"teacher": [run.folder, "test_efficientnet"]}, {"ce", "kd", "irg"}),
    "self-distillation": lambda run: ({"teacher": run.folder / "student.safetensors"}, {"ce", "kd", "irg"}),
    "mutual": lambda run: ({"teacher": "none", "mutual": "test_resnet"}, {"ce", "mutual"}),
    "teacher only, live": lambda run: ({"alpha": 1, "irg": 0, "views": 0}, {"ce", "kd"}),
    "labels only, with sgd": lambda run: ({"alpha": 0, "irg": 0, "optimizer": "sgd", "lr": 0.1}, {"ce"}),
}


@pytest.mark.parametrize("method", METHODS.values(), ids=METHODS)
def test_each_method_learns_with_its_own_terms(method, trained, parts, small, tmp_path):
    stated, names = method(trained)
    run = distill(parts, tmp_path, **small | {"teacher": trained.folder, "baseline": False} | stated)
    assert {name[5:] for name in run.history("student")[0] if name.startswith("loss_")} == names
    assert run.summary().networks["student"].val_acc >= 90


def test_a_transformer_teaches_and_export_refuses_it(parts, small, tmp_path, capsys):
    stated = small | {"teacher": "test_vit", "teacher_size": "48x32", "teacher_lr": 1e-3, "epochs": 1}
    run = distill(parts, tmp_path / "run", baseline=False, **stated)
    assert any("transformer" in finding for finding in run.summary().findings)
    assert main(["export", str(run.folder), "-o", str(tmp_path / "bundle"), "--network", "teacher"]) == 2
    assert "Jetson Nano" in capsys.readouterr().err and not (tmp_path / "bundle").exists()


def test_unlabelled_frames_train_the_student_and_count_as_seen(trained, parts, small, tmp_path):
    for number in range(64):
        save(tmp_path / "line" / f"{number}.png", photo(number, number % 2))
    shutil.copy(parts / "test/good/000.png", tmp_path / "line/copy.png")
    stated = small | {"teacher": trained.folder, "epochs": 2, "unlabelled": tmp_path / "line"}
    run = distill(parts, tmp_path / "run", **stated)
    assert len(run.split("unlabelled")) == 64 and len(run.seen().files) == len(trained.seen().files) + 64
    assert len(run.history("baseline")) == 2 * len(run.history("student"))  # the same number of steps


def test_findings_tell_a_gain_from_noise_and_from_a_loss(trained):
    right = np.eye(2)[[sample.label for sample in trained.split("val")]]

    def said(student_errors, baseline_errors):
        student, baseline = right.copy(), right.copy()
        student[:student_errors] *= -1
        baseline[:baseline_errors] *= -1
        return " ".join(findings(trained, {"teacher": right, "student": student, "baseline": baseline}, False))

    assert "helped" in said(0, 9) and "little to distil" not in said(0, 9)
    assert "could be noise" in said(0, 1) and "little to distil" in said(0, 1)
    assert "takes the baseline" in said(10, 0) and "no validation image of defect" in said(10, 0)


CLEAN = 'alpha = 0.5\nbatch_size = 8\ngood = ["OK"]\npreset = "quick"\n'


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n\r\n"),
        CLEAN.replace("alpha", "Alpha").replace("batch_size", "BATCH-SIZE").replace("quick", "Quick"),
        "# line 3\n[distill]\n" + CLEAN.replace('["OK"]', "'OK'").replace("8", '"8"'),
    ],
)
def test_a_settings_file_as_typed_reads_like_a_clean_one(text, tmp_path, monkeypatch):
    seen = []
    monkeypatch.setattr(stage, "plan", lambda data, folder, settings, stated: seen.append(settings) or 1 / 0)
    for content in (CLEAN, text):
        (tmp_path / "settings.toml").write_bytes(content.encode())
        main(
            ["distill", "data", "-o", str(tmp_path / "run"), "--config", str(tmp_path / "settings.toml"), "--seed", "3"]
        )
    assert seen[0] == seen[1] == stage.Settings(alpha=0.5, batch_size=8, good=("OK",), preset="quick", seed=3)


@pytest.mark.parametrize(
    "text, cause",
    [
        ("temprature = 2", "Did you mean 'temperature'"),
        ("alpha = 0,5", "decimals take a point"),
        ("alpha = 0.5;", "line 1"),
        ("Line 3 settings\nalpha = 0.5", "line 1"),
        ("alpha = 70", "--alpha must be at most 1"),
        ("epochs = 2.5", "whole number"),
        ('baseline = "no"', "true or false"),
        ("alpha = 0.5\nALPHA = 0.6", "twice"),
        (r'teacher = "runs\new\teacher.pt"', "'single' quotes"),
        (r'weights = "C:\Users"', "'single' ones"),
    ],
)
def test_a_wrong_settings_file_names_the_cause(text, cause, tmp_path, capsys):
    (tmp_path / "settings.toml").write_text(text)
    assert main(["distill", "data", "-o", str(tmp_path / "run"), "--config", str(tmp_path / "settings.toml")]) == 2
    assert cause in capsys.readouterr().err


def test_run_goes_from_odd_names_to_a_verdict(small, tmp_path, capsys):
    for name in ("划痕", "=1+1 <b>"):
        write_class(tmp_path / "data" / name, 40, name == "划痕")
    command = ["run", str(tmp_path / "data"), "-o", str(tmp_path / "out"), *flags(small | {"good": "=1+1 <b>"})]
    assert main([*command, "--min-fps", "1", "--min-accuracy", "75", "--confidence", "0"]) == 0
    report = json.loads((tmp_path / "out/report.json").read_text())
    assert report["verdict"] == "PASS" and capsys.readouterr().out.rstrip().endswith("PASS")
    assert report["images"] == len(Run(tmp_path / "out/run").split("test")) and (tmp_path / "out/report.html").exists()
    assert "划痕".encode() in (tmp_path / "out/bundle/model.onnx").read_bytes()
    assert main([*command, "--resume", "--min-fps", "1e9"]) == 1


def test_hard_held_out_photos_do_not_push_doubted_training_labels_down_the_list(tmp_path, monkeypatch):
    for split in ("train", "val"):
        photos(tmp_path / "data" / split, good=[BRIGHT] * 4)
    run = Run(tiny_run(tmp_path / "run", tmp_path / "data", monkeypatch))
    for role in ROLES:
        logits_file(run.folder, role, "test").unlink()
        for split, beliefs in (("train", [0.9, 0.3, 0.8, 0.7]), ("val", [0.03, 0.02, 0.01, 0.6])):
            np.save(logits_file(run.folder, role, split), np.log([[1 - each, each] for each in beliefs]))
    assert [doubt.probability for doubt in doubts(run)[:4]] == [0.3, 0.01, 0.02, 0.03]


def test_wrong_labels_of_any_split_head_the_list_and_are_on_the_page(parts, small, tmp_path):
    data, wrong = (
        shutil.copytree(parts, tmp_path / "data"),
        [f"{split}/good/=wrong.png" for split in ("test", "train", "val")],
    )
    for name in wrong:
        (data / name.replace("good/=wrong", "defect/000")).rename(data / name)
    assert main(["distill", str(data), "-o", str(tmp_path / "run"), *flags(small)]) == 0
    with open(tmp_path / "run/doubtful_labels.csv", encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert sorted(row["path"] for row in rows[:3]) == wrong and len(rows) == 104
    assert all(name in (tmp_path / "run/report.html").read_text().partition('id="doubts"')[2] for name in wrong)
