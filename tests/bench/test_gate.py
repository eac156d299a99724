import csv
import json
import os
import subprocess
import sys
from xml.etree import ElementTree

import jsonschema
import numpy as np
import pytest

from kdedge import Classifier, KdedgeError
from kdedge.bench import Limits, bench
from kdedge.cli import main
from kdedge.edge.backends.onnx_backend import OnnxBackend
from kdedge.edge.decision import Output
from kdedge.edge.images.decode import pixel_hash, read_image
from kdedge.edge.images.items import Selection
from kdedge.files import sha256
from tests.gating import BRIGHT, DARK, Device, checks, photo, photos, save
from tests.tiny import tiny_bundle


@pytest.fixture(autouse=True)
def device(monkeypatch):
    return Device(monkeypatch)


@pytest.fixture
def bundle(tmp_path):
    return tiny_bundle(tmp_path / "bundle")


@pytest.fixture
def data(tmp_path):
    """2 of 30 defects escape, and 1 of 20 good parts is rejected."""
    return photos(tmp_path / "data", defect=[DARK] * 28 + [BRIGHT] * 2, good=[BRIGHT] * 19 + [DARK])


def gate(*args):
    return main(["bench", *map(str, args)])


def test_the_figures_are_those_counted_by_hand(bundle, data):
    report = bench(bundle, data)
    assert (report["verdict"], report["images"], report["accuracy"]) == (None, 50, 94)
    assert report["confusion"] == [[28, 2], [1, 19]]
    assert [entry["recall"] for entry in report["per_class"]] == pytest.approx([2800 / 30, 95])
    assert (report["escape"]["observed"], report["false_reject"]["observed"]) == pytest.approx((200 / 30, 5))
    assert (report["fps"], report["latency_ms"]["p99"]) == pytest.approx((50, 20))
    assert report["release_id"] == Classifier(bundle).release_id
    for point in report["trade"]:
        passed = [entry["truth"] for entry in report["answers"] if entry["not_good"] <= point["threshold"]]
        assert point["escape"] == pytest.approx(100 * passed.count("defect") / 30)
        assert point["false_reject"] == pytest.approx(100 - 100 * passed.count("good") / 20)


@pytest.mark.parametrize(
    "flags, verdict, code",
    [
        ("", None, 0),
        ("--max-escape 25 --min-fps 15 --max-latency 21 --min-accuracy 80 --max-false-reject 25", "PASS", 0),
        ("--max-escape 10", "INCONCLUSIVE", 3),
        ("--max-escape 10 --min-accuracy 94 --max-false-reject 5 --confidence 0", "PASS", 0),
        ("--max-escape 10 --min-fps 60", "FAIL", 1),
        ("--max-escape 6", "FAIL", 1),
        ("--max-latency 19", "FAIL", 1),
        ("--min-accuracy 94", "INCONCLUSIVE", 3),
        ("--max-false-reject 4", "FAIL", 1),
    ],
)
def test_verdict_exit_code_and_evidence_agree(bundle, data, tmp_path, capsys, flags, verdict, code):
    assert main(["bench", "--schema"]) == 0
    schema = json.loads(capsys.readouterr().out)
    assert gate(bundle, data, *flags.split(), "--report", tmp_path / "r.json", "--junit", tmp_path / "j.xml") == code
    report = json.loads((tmp_path / "r.json").read_text())
    assert report["verdict"] == verdict and str(verdict or "no verdict") in capsys.readouterr().out.splitlines()[-1]
    jsonschema.validate(report, schema)
    assert set(report) == set(schema["properties"])
    cases = ElementTree.parse(tmp_path / "j.xml").findall(".//testcase")
    tags = {"PASS": "system-out", "FAIL": "failure", "INCONCLUSIVE": "error"}
    assert [(case.get("name"), case[0].tag) for case in cases] == [
        (check["name"], tags[check["verdict"]]) for check in report["checks"]
    ]


def test_thirty_defects_cannot_prove_one_percent(bundle, tmp_path):
    data = photos(tmp_path / "data", defect=[DARK] * 30, good=[BRIGHT])
    (check,) = bench(bundle, data, Limits(max_escape=1))["checks"]
    assert (check["verdict"], check["observed"], check["more_images"]) == ("INCONCLUSIVE", 0, 269)
    assert check["bound"] == pytest.approx(100 * (1 - 0.05 ** (1 / 30))) and "299" in check["note"]
    assert bench(bundle, photos(data, defect=[DARK] * 299), Limits(max_escape=1))["verdict"] == "PASS"


def test_one_wrong_photo_among_few_parts_asks_for_more_parts_and_not_for_a_better_model(bundle, tmp_path):
    data = photos(tmp_path / "data", defect=[BRIGHT] + [DARK] * 19, good=[BRIGHT])
    save(data / "good/deep.png", photo(BRIGHT) * np.uint16(257))
    (check, *_) = bench(bundle, data, Limits(max_escape=30), selection=Selection(r"^(..)"))["checks"]
    assert (check["verdict"], check["observed"], check["more_images"]) == ("INCONCLUSIVE", 5, (14 - 2) * 10)
    assert "better model" not in check["note"] and "unfamiliar" not in check["note"]


def test_a_rate_just_under_its_limit_asks_for_a_better_model(bundle, tmp_path):
    data = photos(tmp_path / "data", defect=[BRIGHT] * 3 + [DARK] * 27, good=[BRIGHT])
    (check,) = bench(bundle, data, Limits(max_escape=10.5))["checks"]
    assert check["more_images"] is None and "only a better model will do" in check["note"]


def test_a_set_without_defects_proves_nothing_about_escapes(bundle, tmp_path):
    report = bench(bundle, photos(tmp_path / "data", good=[BRIGHT] * 5), Limits(max_escape=50, confidence=0))
    assert report["verdict"] == "INCONCLUSIVE" and report["checks"][0]["observed"] is None


def test_a_model_that_always_says_good_fails(tmp_path):
    bundle = tiny_bundle(tmp_path / "bundle", weight=((0,), (0,)), bias=(0, 5))
    data = photos(tmp_path / "data", good=[BRIGHT] * 990, defect=[DARK] * 10)
    report = bench(bundle, data, Limits(min_accuracy=95, max_escape=50))
    accuracy, escape = report["checks"]
    assert accuracy["observed"] == 99 and accuracy["bound"] > 95 and "defect" in accuracy["note"]
    assert accuracy["verdict"] == escape["verdict"] == report["verdict"] == "FAIL"


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_an_invalid_output_rejects_the_part_and_fails_the_gate(tmp_path, monkeypatch, value):
    bundle = tiny_bundle(tmp_path / "bundle", ("good", "defect"), weight=((0.1,), (-0.1,)), bias=(-12.8, 12.8))
    data = photos(tmp_path / "data", good=[240] + [BRIGHT] * 20, defect=[DARK] * 20)
    infer = OnnxBackend.infer
    monkeypatch.setattr(
        OnnxBackend, "infer", lambda self, x: Output(infer(self, x).logits + (value if x.mean() > 230 else 0))
    )
    report = bench(bundle, data, Limits(min_fps=1), report=tmp_path / "r.json")
    (broken,) = (entry for entry in report["answers"] if entry["path"] == "good/000.png")
    assert (broken["label"], broken["accepted"]) == (None, False) and "NaN" in broken["reason"]
    assert report["verdict"] == checks(report)["valid_outputs"]["verdict"] == "FAIL"


def test_the_decision_is_on_the_probability_of_not_good(tmp_path):
    classes, odds = ("crack", "dent", "stain", "good"), np.log([0.2, 0.2, 0.2, 0.4])
    bundle = tiny_bundle(tmp_path / "bundle", classes, weight=[[0]] * 4, bias=odds)
    (entry,) = bench(bundle, photos(tmp_path / "data", dent=[DARK]))["answers"]
    assert (entry["label"], entry["accepted"], entry["not_good"]) == ("good", False, pytest.approx(0.6))
    lenient = tiny_bundle(tmp_path / "lenient", classes, ("good", "stain"), weight=[[0]] * 4, bias=odds)
    assert bench(lenient, tmp_path / "data")["escape"]["errors"] == 1


def test_one_kind_of_defect_can_have_its_own_limit(bundle, tmp_path):
    data = photos(tmp_path / "data", good=[BRIGHT], defect=[DARK] * 97, Dent=[BRIGHT, DARK, DARK])
    with pytest.raises(KdedgeError, match="'Dent'.*--new-defect"):
        bench(bundle, data)
    limits = Limits(max_escape=10, max_escape_of={"DENT": 10, "defect": 10})
    report = bench(bundle, data, limits, new_defects=["dent"])
    verdicts = {name: check["verdict"] for name, check in checks(report).items()}
    assert verdicts == {"max_escape": "PASS", "max_escape.dent": "FAIL", "max_escape.defect": "PASS"}
    assert (report["images"], report["accuracy"]) == (101, 100)  # the new kind has no label to get right
    with pytest.raises(KdedgeError, match="'good'"):
        bench(bundle, data, Limits(max_escape_of={"good": 1}))


def test_photos_of_one_part_and_exact_copies_count_once(bundle, tmp_path):
    for part in range(10):
        copied = photo(DARK)
        for shot in range(6):
            save(tmp_path / f"shots/defect/part{part}_{shot}.png", photo(DARK))
            save(tmp_path / f"copies/defect/{part}_{shot}.{'png' if shot else 'bmp'}", copied)
    limits = Limits(max_escape=5)
    shots, copies = (photos(tmp_path / name, good=[BRIGHT]) for name in ("shots", "copies"))
    assert bench(bundle, shots, limits)["verdict"] == "PASS"
    grouped = bench(bundle, shots, limits, selection=Selection(r"(part\d+|000)"))
    for report, each in ((grouped, 6), (bench(bundle, copies, limits), 1)):
        assert (report["verdict"], report["escape"]["images"], report["escape"]["parts"]) == (
            "INCONCLUSIVE",
            10 * each,
            10,
        )
        assert report["checks"][0]["more_images"] == (59 - 10) * each and report["left_out"]["copies"] == 60 - 10 * each


def test_only_unseen_test_images_count_and_the_rest_are_counted(tmp_path):
    data = tmp_path / "data"
    photos(data / "train", good=[BRIGHT] * 2)
    photos(data / "test", good=[BRIGHT] * 7)
    first, second = data / "test/good/000.png", data / "test/good/001.png"
    seen = {"files": [sha256(first.read_bytes())], "pixels": [pixel_hash(read_image(second))], "groups": ["002"]}
    selection = Selection(r"\d+", ["003*"])._asdict()
    bundle = tiny_bundle(tmp_path / "bundle", seen=seen, selection=selection)
    report = bench(bundle, data, selection=Selection(exclude=["004*"]))
    assert [entry["path"] for entry in report["answers"]] == ["test/good/005.png", "test/good/006.png"]
    assert report["left_out"] == {
        "seen": 3,
        "other_splits": 2,
        "excluded": 2,
        "masks": 0,
        "unreadable": [],
        "copies": 0,
    }
    with pytest.raises(KdedgeError, match="trained or tuned on 3"):
        bench(bundle, data, selection=Selection(exclude=["00[456]*"]))


def test_an_unreadable_image_stands_in_the_way_of_a_pass(bundle, data, capsys):
    (data / "defect/empty.png").touch()
    assert gate(bundle, data, "--max-escape", 50) == 3
    assert all("empty.png" in stream for stream in capsys.readouterr())
    assert gate(bundle, data, "--max-escape", 50, "--exclude", "empty.png") == 0


def test_unfamiliar_frames_are_rejected_and_their_false_rejects_counted(tmp_path):
    bundle = tiny_bundle(
        tmp_path / "bundle", familiar={"bit_depths": [8], "brightness": [30, 230], "contrast": [2, 40]}
    )
    data = photos(tmp_path / "data", good=[BRIGHT, 10, 245])
    save(data / "good/blank.png", np.full((16, 16), BRIGHT, np.uint8))
    save(data / "good/deep.png", photo(BRIGHT).astype(np.uint16) * 257)
    report = bench(bundle, data)
    reasons = [entry["reason"] and entry["reason"].split(":")[0] for entry in report["answers"]]
    assert reasons == [None, "too dark", "too bright", "blank", "bit depth"]
    assert (report["false_reject"]["errors"], report["unfamiliar"], report["unfamiliar_false_rejects"]) == (4, 4, 3)
    assert report["trade"] == [] and [entry["accepted"] for entry in report["answers"]] == [True] + [False] * 4


@pytest.mark.parametrize(
    "named, fps, verdict",
    [
        ("jetson orin-nano", 1, "PASS"),
        ("Jetson Nano", 1, "INCONCLUSIVE"),
        ("Jetson Nano", 99, "INCONCLUSIVE"),
        ("Orin N", 1, "INCONCLUSIVE"),
    ],
)
def test_speed_counts_only_on_the_named_device(bundle, data, monkeypatch, named, fps, verdict):
    monkeypatch.setattr("kdedge.edge.board.describe", lambda: {"device": "NVIDIA Jetson Orin Nano Developer Kit"})
    report = bench(bundle, data, Limits(device=named, min_fps=fps, max_escape=50))
    assert [check["verdict"] for check in report["checks"]] == ["PASS", verdict]


def test_the_data_hash_follows_pixels_and_labels_not_names(bundle, data):
    before = bench(bundle, data)["data"]["hash"]
    (data / "good/000.png").rename(data / "good/other.png")
    assert bench(bundle, data)["data"]["hash"] == before
    (data / "good/other.png").rename(data / "defect/other.png")
    assert bench(bundle, data)["data"]["hash"] != before


@pytest.mark.parametrize("mistake", ["--min-fps=fast", "--limits=none.txt", "--precision=int8", "--duration=-1"])
def test_an_error_leaves_no_earlier_pass_behind(bundle, data, tmp_path, mistake):
    out = tmp_path / "out"
    files = ["--report", out / "r.json", "--junit", out / "j.xml", "--csv", out / "a.csv"]
    assert gate(bundle, data, "--min-fps=1", *files) == 0 and len(list(out.iterdir())) == 3
    assert gate(bundle, data, mistake, *files) == 2 and not list(out.iterdir())


def test_an_output_never_replaces_an_input(bundle, data, tmp_path):
    table = tmp_path / "labels.csv"
    table.write_text("path,label\ndata/good/000.png,good\n")
    assert gate(bundle, table, "--csv", table) == gate(bundle, table, "--report", bundle / "manifest.json") == 2
    assert gate(bundle, table) == 0


def test_a_model_without_good_classes_has_no_escapes_to_limit(tmp_path, data):
    bundle = tiny_bundle(tmp_path / "bundle", good=())
    assert gate(bundle, data, "--min-accuracy=80") == 0
    with pytest.raises(KdedgeError, match="--good"):
        bench(bundle, data, Limits(max_escape=1))


def test_names_stay_text_from_the_zipapp_under_the_c_locale(tmp_path):
    names = ["划痕", "Riß & Öl", "<b>x", "=1+1"]
    bundle = tiny_bundle(tmp_path / "bundle", names, names[:1], weight=[[0]] * 4, bias=[9, 0, 0, 0])
    data = photos(tmp_path / "data", **{name: [DARK] for name in names})
    save(data / "划痕/bell\a.png", photo(DARK))
    (data / "划痕/broken\a.png").touch()
    command = [sys.executable, bundle / "kdedge.pyz", "bench", bundle, data]
    command += [f"--max-escape-of={name}=1" for name in names[1:]]
    command += ["--report=r.json", "--junit=j.xml", "--csv=a.csv"]
    done = subprocess.run(command, cwd=tmp_path, env=os.environ | {"LC_ALL": "C"}, capture_output=True)
    assert done.returncode == 1 and all(name in done.stdout.decode() for name in names), done.stderr
    assert json.loads((tmp_path / "r.json").read_text())["classes"] == names
    cases = [case.get("name") for case in ElementTree.parse(tmp_path / "j.xml").iter("testcase")]
    assert cases == [f"max_escape.{name}" for name in names[1:]] + ["readable"]
    with open(tmp_path / "a.csv", encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert {row["truth"] for row in rows} == {*names[:3], "'=1+1"} and "'=1+1/000.png" in {row["path"] for row in rows}
