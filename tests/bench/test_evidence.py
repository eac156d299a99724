"""Evidence must earn its place. Each case runs from the bundle's kdedge.pyz, here and under a Jetson Nano's Python."""

import json
import shutil
import sys

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kdedge import Classifier, KdedgeError
from kdedge.bench import Limits, bench
from kdedge.distill import distill
from kdedge.export import export
from kdedge.report import report as draw_page
from tests.device import installed, run
from tests.photos import FORMS, copy_of, photo, save, write_class
from tests.tiny import tiny_bundle


@pytest.fixture(params=["workstation", "nano"])
def kdedge(request, exported):
    python = sys.executable if request.param == "workstation" else installed("py36/bin/python")
    return lambda *arguments: run(python, exported / "kdedge.pyz", *arguments)


@pytest.fixture
def gate(kdedge, exported, tmp_path):
    """The report, with the exit code and the printed text."""

    def gated(data, *flags, bundle=exported, name="report.json"):
        done = kdedge("bench", bundle, data, "--duration=0.01", "--threads=1", "--report", tmp_path / name, *flags)
        report = json.loads((tmp_path / name).read_text()) if (tmp_path / name).exists() else {"verdict": None}
        return report | {"code": done.returncode, "text": done.stdout + done.stderr}

    return gated


def fresh(folder, defect=0, good=8):
    write_class(folder / "defect", defect, True, start=1000)
    write_class(folder / "good", good, start=1000)
    return folder


def test_changed_copies_of_training_photos_are_left_out_with_their_parts(gate, parts, tmp_path):
    data = fresh(tmp_path / "data", defect=2)
    for number, path in enumerate(sorted((parts / "train/defect").iterdir())[:10]):
        for form in FORMS[:4]:
            save(data / f"defect/p{number}_{form}.png", copy_of(cv2.imread(str(path), 0), form, number))
    report = gate(data, "--max-escape=10")
    assert (report["verdict"], report["left_out"]["seen"], report["escape"]["images"]) == ("INCONCLUSIVE", 40, 2)
    save(data / "defect/p0_other side.png", photo(5, True))
    assert gate(data, r"--group=^(p?\d+)")["left_out"]["seen"] == 41


def test_many_frames_of_one_defect_are_one_part(gate, tmp_path):
    data = fresh(tmp_path / "data")
    for number in range(300):
        save(data / f"defect/{number}.png", copy_of(photo(1, True), FORMS[-1], number))
    report = gate(data, "--max-escape=1")
    assert (report["code"], report["data"]["parts"], report["left_out"]["seen"]) == (3, 8 + 1, 0)


@pytest.mark.parametrize(
    "change", [lambda frame: frame // 5, lambda frame: frame * np.uint16(257)], ids=["dark", "deep"]
)
def test_defects_rejected_as_unfamiliar_prove_nothing_of_escapes(gate, tmp_path, change):
    data = fresh(tmp_path / "data")
    for number in range(40):
        save(data / f"defect/{number}.png", change(photo(number, True)))
    save(data / "good/odd.png", change(photo(99)))
    report = gate(data, "--max-escape=10")
    assert (report["code"], report["escape"]["images"], report["unfamiliar"]) == (3, 0, 41)
    assert report["false_reject"]["errors"] >= 1


def test_a_model_that_rejects_everything_does_not_pass_on_escapes(gate, tmp_path):
    bundle, data = tiny_bundle(tmp_path / "bundle", weight=[[0], [0]], bias=[5, 0]), fresh(tmp_path / "data", 40)
    assert gate(data, "--min-fps=1", "--max-escape=10", bundle=bundle)["code"] == 1
    assert gate(data, "--max-escape=10", "--max-false-reject=100", bundle=bundle)["code"] == 0
    shutil.rmtree(data / "good")
    assert gate(data, "--max-escape=10", bundle=bundle)["code"] == 3


def test_a_class_without_images_must_be_left_out_by_name(gate, tmp_path):
    data = fresh(tmp_path / "data", good=30)
    assert gate(data, "--min-accuracy=50")["code"] == 3
    report = gate(data, "--min-accuracy=50", "--exclude=defect/*")
    assert report["code"] == 0 and "Nothing is known of defect" in report["text"]
    bundle = tiny_bundle(tmp_path / "kinds", ("defect", "dent", "good"), weight=[[-1], [0], [1]], bias=[100, -99, -100])
    assert gate(fresh(data, 30), "--max-escape=50", bundle=bundle)["code"] == 3
    assert gate(data, "--max-escape=50", "--exclude=*/dent/*", bundle=bundle)["code"] == 0


def test_a_kind_that_training_excluded_is_scored_when_it_is_named(gate, exported, tmp_path):
    bundle, data = shutil.copytree(exported, tmp_path / "bundle"), fresh(tmp_path / "data", 30)
    manifest = json.loads((bundle / "manifest.json").read_text())
    manifest["selection"]["exclude"] = ["dent/*"]
    (bundle / "manifest.json").write_text(json.dumps(manifest))
    write_class(data / "dent", 30)
    report = gate(data, "--max-escape=20", "--new-defect=dent", bundle=bundle)
    assert (report["code"], report["per_class"][2]["images"]) == (1, 30)


def test_every_limit_that_is_given_holds(gate, tmp_path):
    data = fresh(tmp_path / "data", 5)
    for name, text in {"quality": "max_escape = 1", "speed": "min_fps = 1", "lax": "max_escape = 90"}.items():
        (tmp_path / name).write_text(text)
    quality, speed, lax = (f"--limits={tmp_path / name}" for name in ("quality", "speed", "lax"))
    assert [check["name"] for check in gate(data, quality, speed)["checks"]] == ["max_escape", "min_fps"]
    for flags in ([quality, lax], ["--max-escape=1", "--max-escape=90"], ["--min-accuracy=1.0"]):
        assert gate(data, *flags)["code"] == 2


def test_speed_is_proven_only_on_frames_like_the_lines(gate, tmp_path):
    for name in ("defect", "good"):
        write_class(tmp_path / "small" / name, 3, name == "defect", size=(24, 24))
    report = gate(tmp_path / "small", "--min-fps=1")
    assert report["code"] == 3 and "24x24" in report["text"] and "48x48" in report["text"]
    report = gate(fresh(tmp_path / "small", 3), "--min-fps=1")
    assert (report["code"], report["timing"]["frame"]) == (0, "48x48")


def test_a_new_photo_in_the_group_of_a_training_photo_is_left_out(gate, parts, tmp_path):
    data = fresh(tmp_path / "data" / "test", 3).parent
    save(data / "train/defect/lot7_a.png", cv2.imread(str(parts / "train/defect/000.png"), 0))
    save(data / "test/defect/lot7_b.png", photo(3, True))
    report = gate(data, r"--group=^(lot\d+|\d+)")
    assert (report["left_out"]["seen"], report["escape"]["images"]) == (1, 3)


@pytest.fixture(scope="module")
def from_table(tmp_path_factory, small):
    """Trained on a table whose parts have four photos each."""
    folder, rows = tmp_path_factory.mktemp("table"), ["path,label,group"]
    for name in ("defect", "good"):
        write_class(folder / "data" / name, 60, name == "defect")
        rows += [f"data/{name}/{number:03}.png,{name},{name}{number // 4}" for number in range(60)]
    (folder / "labels.csv").write_text("\n".join(rows))
    trained = distill(folder / "labels.csv", folder / "run", **small | {"baseline": False, "epochs": 2})
    return export(trained.folder, folder / "bundle").folder, folder / "data"


def test_the_bundle_remembers_the_parts_of_a_table(gate, from_table, tmp_path):
    bundle, data = from_table
    report = gate(data, bundle=bundle)
    assert report["images"] == 4 * report["data"]["parts"] > 0
    report = gate(fresh(tmp_path / "data", 40), "--max-escape=90", "--max-false-reject=99", bundle=bundle)
    assert (report["code"], report["checks"][-1]["name"]) == (3, "known_parts")


def test_a_release_that_has_passed_cannot_change(gate, kdedge, exported, trained, tmp_path):
    bundle, data = shutil.copytree(exported, tmp_path / "bundle"), fresh(tmp_path / "data", 3)
    assert gate(data, "--min-fps=1", bundle=bundle, name="bundle/report.json")["code"] == 0
    with pytest.raises(KdedgeError, match="may not change"):
        export(trained.folder, bundle, "baseline")
    assert kdedge("predict", bundle, data).returncode == 0
    manifest = json.loads((bundle / "manifest.json").read_text())
    manifest["precisions"]["fp32"]["threshold"] = 0.99
    (bundle / "manifest.json").write_text(json.dumps(manifest))
    done = kdedge("predict", bundle, data)
    assert (done.returncode, done.stdout) == (2, "") and "passed release" in done.stderr
    with pytest.raises(KdedgeError, match="passed release"):
        Classifier(bundle)


def test_a_pass_on_speed_alone_says_first_that_quality_was_not_gated(gate, tmp_path):
    report = gate(fresh(tmp_path / "data", 3), "--min-fps=1")
    assert report["verdict"] == "PASS" and "Quality was not gated" in report["text"].splitlines()[0]
    assert "Quality was not gated" in draw_page(tmp_path / "report.json").read_text().partition("</header>")[0]


def test_compare_says_how_the_images_and_labels_differ(gate, kdedge, tmp_path):
    data = fresh(tmp_path / "data", 5)
    gate(data, name="old.json")
    (data / "good/1000.png").rename(data / "defect/moved.png")
    write_class(data / "dent", 2, True)
    gate(data, "--new-defect=dent", name="new.json")
    text = kdedge("compare", tmp_path / "old.json", tmp_path / "new.json").stdout
    assert "2 of dent" in text and "1 images have another label" in text and "defect/moved.png" in text


def test_each_figure_says_whether_it_counts_decisions_or_likeliest_classes(gate, tmp_path):
    bundle = tiny_bundle(tmp_path / "bundle", weight=[[0], [0]], bias=[0, 1])
    manifest = json.loads((bundle / "manifest.json").read_text())
    manifest["precisions"]["fp32"]["threshold"] = 0.1
    (bundle / "manifest.json").write_text(json.dumps(manifest))
    report = gate(fresh(tmp_path / "data", 7), bundle=bundle)
    heading, row = (line.split("  ") for line in report["text"].splitlines() if line.startswith(("class", "defect")))
    assert [cell.strip() for cell in heading if cell][3:] == [
        "escapes",
        "false rejects",
        "likeliest defect",
        "likeliest good",
    ]
    assert [cell.strip() for cell in row if cell][3:] == ["0", "0", "7"]
    page = draw_page(tmp_path / "report.json").read_text()
    assert "These are not decisions" in page and "labelled" not in page


@settings(max_examples=15)
@given(
    st.integers(0, 10**6),
    st.lists(st.tuples(st.integers(0, 15), st.sampled_from(FORMS), st.integers(1, 20)), min_size=1, max_size=5),
)
def test_copies_never_tighten_a_bound_nor_bring_a_pass(exported, tmp_path_factory, seed, copies):
    data, random = tmp_path_factory.mktemp("copies"), np.random.default_rng(seed)
    # A quarter of the parts look like the other class, so that there are errors to dilute.
    frames = [photo([seed, number], (number % 2 == 0) == (random.random() < 0.75)) for number in range(16)]
    for number, frame in enumerate(frames):
        save(data / ("defect", "good")[number % 2] / f"{number}.png", frame)

    def gated(confidence):
        limits = Limits(max_escape=40, max_false_reject=40, min_accuracy=60, confidence=confidence)
        return bench(exported, data, limits, duration=0.001, threads=1)

    before = gated(95), gated(0)
    for place, (number, form, count) in enumerate(copies):
        for copy in range(count):
            save(
                data / ("defect", "good")[number % 2] / f"c{place}_{copy}.png",
                copy_of(frames[number], form, [seed, copy]),
            )
    for earlier, later in zip(before, (gated(95), gated(0))):
        assert later["verdict"] != "PASS" or earlier["verdict"] == "PASS"
        if earlier["limits"]["confidence"]:
            assert all(
                (later[rate]["bound"] or 100) >= earlier[rate]["bound"]
                for rate in ("escape", "false_reject", "wrong_label")
            )
