import json
import subprocess
import sys
from unittest.mock import ANY

import pytest

from kdedge import KdedgeError
from kdedge.bench import bench, compare
from kdedge.cli import main
from kdedge.edge.images.items import Selection
from kdedge.files import sha256
from tests.gating import BRIGHT, DARK, checks, photos, tiny_run
from tests.tiny import tiny_bundle


@pytest.fixture
def gated(tmp_path):
    """Reports of models that call a frame good above `edge`. Six defects lie at 110, and two good parts at 150."""
    data = photos(tmp_path / "data", defect=[110] * 6 + [DARK] * 54, good=[150] * 2 + [BRIGHT] * 58)

    def report(name, edge=128, options=None, **manifest):
        bundle = tiny_bundle(tmp_path / name, bias=(edge / 10, -edge / 10), **manifest)
        bench(bundle, data, report=tmp_path / f"{name}.json", duration=0.001, **options or {})
        return tmp_path / f"{name}.json"

    return report


@pytest.mark.parametrize(
    "edge, margin, code, rises",
    [
        (128, 5, 0, [0, 0]),
        (128, 1, 3, [0, 0]),
        (100, 5, 1, [10, 0]),
        (160, 5, 3, [0, 10 / 3]),
        (160, 15, 0, [0, 10 / 3]),
    ],
)
def test_the_margin_makes_a_gate(gated, capsys, edge, margin, code, rises):
    assert main(["compare", str(gated("old")), str(gated("new", edge)), f"--margin={margin}", "--json"]) == code
    assert [check["observed"] for check in json.loads(capsys.readouterr().out)["checks"]] == pytest.approx(rises)


def test_changed_parts_are_listed_from_the_zipapp(gated, tmp_path):
    command = [sys.executable, tmp_path / "old/kdedge.pyz", "compare", gated("old", 160), gated("new", 100)]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    assert [line.split() for line in lines[-8:]] == [
        *([f"defect/00{n}.png", "defect", "rejected", "accepted", "worse"] for n in range(6)),
        *([f"good/00{n}.png", "good", "rejected", "accepted", "better"] for n in range(2)),
    ]


def test_only_images_that_neither_saw_are_paired(gated, tmp_path):
    hashes = [sha256((tmp_path / f"data/defect/00{n}.png").read_bytes()) for n in range(6)]
    old = gated("old", seen={"files": hashes[:4], "pixels": [], "groups": []})
    new = gated("new", 100, seen={"files": hashes[4:], "pixels": [], "groups": []})
    assert compare(old, new)["changes"] == [
        {"old": str(old), "new": str(new), "shared_images": 114, "changed": [], "differences": ANY}
    ]


def test_parts_count_once_even_if_only_one_report_knows_them(gated):
    grouped, plain = gated("old", options={"selection": Selection(r"^(\d\d)")}), gated("new")
    for pair in ((grouped, plain), (plain, grouped)):
        assert checks(compare(*pair, margin=5))["escapes"]["bound"] == pytest.approx(100 * (1 - 0.05 ** (1 / 6)))


def test_without_good_classes_the_margin_is_on_accuracy(gated):
    result = compare(gated("old", good=()), gated("new", 100, good=()), margin=1)
    assert [(check["name"], check["observed"], check["verdict"]) for check in result["checks"]] == [
        ("accuracy", 5, "FAIL")
    ]
    with pytest.raises(KdedgeError, match="which classes are good"):
        compare(gated("old", good=()), gated("new"), margin=1)


def test_an_unreadable_image_keeps_the_comparison_from_passing(gated, tmp_path):
    old = gated("old")
    (tmp_path / "data/defect/000.png").write_bytes(b"")
    assert compare(old, gated("new"), margin=50)["verdict"] == "INCONCLUSIVE"


def test_a_kind_that_the_old_run_never_knew_is_scored_on_accept_or_reject(tmp_path, monkeypatch):
    data = tmp_path / "data"
    photos(data / "train", defect=[DARK], good=[BRIGHT], dent=[140])
    photos(data / "val", defect=[DARK], good=[BRIGHT], dent=[140])
    photos(data / "test", defect=[DARK] * 30, good=[BRIGHT] * 30, dent=[140] * 10 + [DARK] * 10)
    old = tiny_run(tmp_path / "old", data, monkeypatch)
    new = tiny_run(tmp_path / "new", data, monkeypatch, ("defect", "good", "dent"), edge=160)
    result = compare(old, new, margin=10)
    assert result["verdict"] == "PASS" and checks(result)["escapes"]["observed"] == -20
    assert [(change["truth"], change["change"]) for change in result["changes"][0]["changed"]] == [
        ("dent", "better")
    ] * 10


@pytest.mark.parametrize(
    "log, figures",
    [
        ([{"epoch": 0, "val_acc": 0.9}, {"epoch": 1, "val_acc": 88}], {"val_acc": 88, "epochs": 2, "best_epoch": 1}),
        (
            [{"val_acc": 0.88, "test_acc": 0.5}, {"val_acc": 0.7, "test_acc": 0.9}],
            {"val_acc": 88, "accuracy": 50, "epochs": 2, "best_epoch": 1},
        ),
        ({"Best_Acc": 0.88}, {"val_acc": 88}),
        ({"test_acc": 88}, {"accuracy": 88}),
        ({"train_acc": 3, "val_acc": 0.9}, {"val_acc": 0.9}),
    ],
)
def test_result_logs_in_either_shape_and_unit(tmp_path, log, figures):
    (tmp_path / "log.json").write_text(json.dumps(log))
    assert compare(tmp_path / "log.json")["entries"] == [{"name": str(tmp_path / "log.json"), **figures}]


@pytest.mark.parametrize(
    "text, cause",
    [
        ("[]", "val_acc"),
        ('{"acc": 880}', "880"),
        ('{"acc": 88}', "is a log"),
        ('{"format": 1, "answers": 3}', "damaged"),
    ],
)
def test_what_cannot_be_compared_is_named(tmp_path, text, cause):
    (tmp_path / "log.json").write_text(text)
    with pytest.raises(KdedgeError, match=cause):
        compare(tmp_path / "log.json", tmp_path / "log.json", margin=1)
