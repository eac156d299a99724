import json
import shutil

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.special import ndtr

from kdedge import Classifier
from kdedge.bench import Limits, bench
from kdedge.cli import main
from kdedge.distill import distill
from kdedge.distill.blend import _calibrated
from kdedge.distill.losses import mask_loss
from kdedge.distill.supplied import check_teacher
from kdedge.edge.images.pixels import Preprocess
from kdedge.edge.locate import locate
from kdedge.errors import KdedgeError
from kdedge.export import build_engine, export
from kdedge.report import report
from kdedge.shrink import shrink
from tests.device import plug_in
from tests.doubles.cuda import ORIN
from tests.photos import grain, save

SIZE, ROI = (160, 128), (48, 16, 96, 96)


def spotted(seed, defect=True, size=SIZE, within=ROI, radius=5):
    """A frame, and the centre of the small dark spot that it has if it is defective."""
    centre = np.random.default_rng(seed).integers(np.add(within[:2], 8), np.add(within[:2], within[2:]) - 8).tolist()
    frame = grain(seed, size=size) // 2 + 90
    return cv2.circle(frame, centre, radius, 10, -1) if defect else frame, centre


def write(folder, seeds, defect, masks=None, **shape):
    for seed in seeds:
        frame, centre = spotted(seed, defect, **shape)
        save(folder / f"{seed:03}.png", frame)
        if masks:
            save(
                masks / f"{seed:03}_mask.png", cv2.circle(np.zeros_like(frame), centre, shape.get("radius", 5), 255, -1)
            )


def touches(box, centre, radius=5):
    return all(box[axis] - radius <= centre[axis] <= box[axis] + box[axis + 2] + radius for axis in (0, 1))


@pytest.fixture(scope="module")
def mapped(small):
    chosen = {"head": "map", "map_teacher": "test_resnet", "size": "96", "roi": ",".join(map(str, ROI))}
    return small | chosen | {"epochs": 12, "teacher_epochs": 1, "views": 1, "baseline": False}


@pytest.fixture(scope="module")
def spots(tmp_path_factory):
    root = tmp_path_factory.mktemp("spots")
    for split, start, count in (("train", 0, 32), ("val", 100, 12), ("test", 200, 10)):
        write(root / split / "good", range(start, start + count), False)
        write(root / split / "spot", range(start + 50, start + 50 + count), True)
    return root


@pytest.fixture(scope="module")
def bundle(tmp_path_factory, spots, mapped):
    folder = tmp_path_factory.mktemp("mapped")
    return export(distill(spots, folder / "run", **mapped).folder, folder / "bundle", int8=True).folder


@pytest.mark.parametrize("precision", ["fp32", "int8"])
def test_a_small_defect_is_learnt_and_found_in_the_frame_under_a_region(bundle, precision):
    with Classifier(bundle, precision=precision) as classifier:
        found = [(classifier.predict(frame), centre) for frame, centre in map(spotted, range(500, 520))]
        good = [classifier.predict(spotted(seed, False)[0]) for seed in range(600, 620)]
    assert sum(not each.accepted and touches(each.where, centre) for each, centre in found) >= 18
    assert np.median([each.where[2] * each.where[3] for each, _ in found if each.where]) <= 48**2
    assert sum(each.accepted for each in good) >= 16 and all(each.where is None for each in good if each.accepted)
    assert all(each.defect_map.shape == (6, 6) and each.defect_map.min() >= 0 for each in good)


@pytest.mark.parametrize("precision", ["fp16", "int8"])
def test_an_engine_gives_the_map_too(monkeypatch, bundle, tmp_path, precision):
    plug_in(monkeypatch, "8.2.1.8", ORIN)
    build_engine(shutil.copytree(bundle, tmp_path / "bundle"), precision)
    frame, centre = spotted(500)
    with Classifier(tmp_path / "bundle", "tensorrt", precision) as classifier:
        first = classifier.predict(frame)
        kept = first.defect_map.copy()
        classifier.predict(spotted(501)[0])
    assert touches(first.where, centre) and np.array_equal(first.defect_map, kept)


def test_a_shrunk_map_head_keeps_its_map(bundle, tmp_path):
    run = shrink(bundle.parent / "run", tmp_path / "small", max_drop=100, budget=0.2)
    assert run.network("student").has_map


def test_a_map_head_rejects_a_frame_that_is_no_part(bundle):
    noise = np.random.default_rng(0).integers(110, 210, SIZE[::-1], dtype=np.uint8)
    with Classifier(bundle) as classifier:
        assert not classifier.predict(noise).accepted
        turned = classifier.predict(spotted(1)[0].T.copy())
    assert turned.reason and turned.where is None and turned.defect_map is None


def test_predict_says_where_and_draws_it(bundle, spots, exported, tmp_path, capsys):
    photos = str(spots / "test" / "spot")
    assert main(["predict", str(bundle), photos, "--json", "--draw", str(tmp_path / "drawn")]) == 0
    lines = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    drawn = sorted(path.name[:3] for path in (tmp_path / "drawn").rglob("*.jpg"))
    assert drawn == [line["path"][-7:-4] for line in lines if line["where"]] and len(drawn) >= 9
    assert "defect_map" not in lines[0]
    assert main(["predict", str(exported), photos, "--draw", str(tmp_path / "drawn")]) == 2
    assert "needs a model with a map head" in capsys.readouterr().err


def test_the_page_shows_the_maps_of_right_rejects(bundle):
    section = report(bundle.parent / "run").read_text().partition('id="rejects"')[2].partition("</section>")[0]
    assert section.count('alt="Heat map"') == 6


def test_mvtec_layout_trains_on_good_parts_alone_and_is_gated_as_it_is(tmp_path, mapped):
    data = tmp_path / "bottle"
    write(data / "train" / "good", range(48), False)
    write(data / "test" / "good", range(100, 112), False)
    for start, kind in ((200, "hole"), (300, "stain")):
        write(data / "test" / kind, range(start, start + 6), True, data / "ground_truth" / kind)
    run = distill(data, tmp_path / "run", **mapped | {"head": None, "epochs": 20})
    assert run.classes == ["good", "anomaly"] and list(run.summary().networks) == ["student"]
    assert run.summary().student.test_auc >= 95 and "prove little" in run.summary().findings[0]
    gate = bench(export(run.folder, tmp_path / "bundle").folder, data, Limits(max_escape=50))
    assert gate["verdict"] == "PASS"


def test_a_run_on_good_parts_alone_is_retrained_once_there_are_defects(tmp_path, spots, mapped):
    shutil.copytree(spots / "train" / "good", tmp_path / "data" / "good")
    first = distill(tmp_path / "data", tmp_path / "first", **mapped | {"epochs": 1})
    shutil.copytree(spots / "train" / "spot", tmp_path / "data" / "spot")
    second = distill(tmp_path / "data", tmp_path / "second", from_=str(first.folder), **mapped | {"epochs": 1})
    assert (first.classes, second.classes) == (["good", "anomaly"], ["good", "spot"])
    assert {each.file for each in first.split("test")} < {each.file for each in second.split("test")}


def test_a_handful_of_defects_all_train(tmp_path, mapped):
    write(tmp_path / "data" / "good", range(40), False)
    write(tmp_path / "data" / "spot", range(50, 58), True)
    run = distill(tmp_path / "data", tmp_path / "run", **mapped | {"epochs": 1})
    assert not run.labels("val").any() and run.labels("train").sum() + run.labels("test").sum() == 8
    assert "val has 0 defective parts" in run.summary().findings[0]
    assert export(run.folder, tmp_path / "bundle").precision("fp32").threshold <= 0.5
    with pytest.raises(KdedgeError, match="val, which has no defective part"):
        shrink(run.folder, tmp_path / "small")


def test_annotations_enlarge_the_input_and_a_tiny_defect_is_learnt_on_crops(tmp_path, mapped):
    shape = {"size": (1280, 960), "within": (0, 0, 1280, 960), "radius": 2}
    for split, start, count in (("train", 0, 12), ("val", 100, 4)):
        write(tmp_path / "data" / split / "good", range(start, start + count), False, **shape)
        masks = tmp_path / "data" / "masks" if split == "train" else None
        write(tmp_path / "data" / split / "spot", range(start + 50, start + 50 + count), True, masks, **shape)
    plain = {"roi": None, "size": None, "teacher": "none", "map_teacher": "none", "epochs": 14, "batch_size": 8}
    run = distill(tmp_path / "data", tmp_path / "run", **mapped | plain)
    assert run.student_input.width >= 480 and run.summary().student.val_auc >= 95


def test_an_annotation_that_does_not_fit_is_named(tmp_path, spots, mapped):
    data = shutil.copytree(spots, tmp_path / "data")
    outline = {"imageWidth": 80, "imageHeight": 64, "shapes": [{"points": [[1, 1], [9, 1], [9, 9]]}]}
    (data / "train" / "spot" / "050.json").write_text(json.dumps(outline))
    with pytest.raises(KdedgeError, match=r"050.json is 80x64, and its photo train/spot/050.png is 160x128"):
        distill(data, tmp_path / "run", **mapped)
    (data / "train" / "spot" / "050.json").write_text(json.dumps(outline | {"imageWidth": 160, "imageHeight": 128}))
    for skip, annotated in ((False, ["train/spot/050.json"]), (True, [])):
        run = distill(data, tmp_path / f"run{skip}", **mapped | {"epochs": 1, "skip_masks": skip})
        assert [each.annotation for each in run.samples if each.annotation] == annotated
        assert ("loss_mask" in run.history("student")[0]) != skip


def test_a_defective_photo_without_an_annotation_adds_no_mask_loss():
    evidence, masks = torch.full((1, 1, 4, 4), 5.0), torch.zeros(1, 1, 16, 16)
    assert mask_loss(evidence, masks, torch.tensor([False])) == 0 < mask_loss(evidence, masks, torch.tensor([True]))


@given(
    arrays(np.float32, st.tuples(st.integers(1, 9), st.integers(1, 9)), elements=st.floats(0, 1, width=32)),
    st.tuples(*[st.integers(0, 50)] * 2, *[st.integers(20, 900)] * 2),
    st.integers(0, 7),
)
def test_the_box_lies_in_the_region_and_holds_the_strongest_place(defect_map, region, overhang):
    preprocess = Preprocess(*(16 * cells - overhang for cells in defect_map.shape[::-1]), 1)
    box, peak = locate(defect_map, region, preprocess), np.unravel_index(defect_map.argmax(), defect_map.shape)[::-1]
    for axis in range(2):
        centre = region[axis] + 16 * peak[axis] * region[axis + 2] / preprocess[axis]
        assert region[axis] <= box[axis] <= centre <= box[axis] + box[axis + 2] <= region[axis] + region[axis + 2]


def test_a_teacher_that_only_tells_good_from_defective_is_not_near_chance(tmp_path):
    classes, labels = ["crack", "dent", "good"], np.arange(30) % 3
    logits = np.where(labels[:, None] == 2, [0, 0, 5.0], [0, 0, 2.0])
    check_teacher(tmp_path, logits, labels, classes, classes, ["good"])
    with pytest.raises(KdedgeError, match="near chance"):
        check_teacher(tmp_path, 0 * logits, labels, classes, classes, ["good"])


@pytest.mark.parametrize("count", [4, 8, 200])
def test_good_parts_alone_set_a_threshold_that_rejects_a_twentieth_however_few_they_are(count):
    draws = np.random.default_rng(0).normal(size=(500, count))
    offsets = [_calibrated(scores, np.zeros(count, bool))[1] for scores in draws]
    assert ndtr(offsets).mean() == pytest.approx(0.05, abs=0.015)
