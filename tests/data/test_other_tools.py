"""Folders and tables as other tools export them, and data sets that would teach the wrong thing."""

import json
import os
import shutil

import cv2
import numpy as np
import pytest

from kdedge import KdedgeError
from kdedge.cli import main
from kdedge.data import audit
from kdedge.distill import distill
from kdedge.distill.stage import opened
from kdedge.edge.images.items import Selection
from kdedge.edge.images.listing import list_images
from tests.photos import flags, photo, save, write_class, write_parts


def listed(data, **selection):
    return [(item.name, item.label, item.split) for item in list_images(data, Selection(**selection)).items]


def write(folder, draw, count=8, name="{:03}.png"):
    for number in range(count):
        save(folder / name.format(number), draw([*folder.name.encode(), number]))


@pytest.fixture
def roboflow(tmp_path):
    for split in ("train", "valid", "test"):
        write(tmp_path / split, photo, 2, "{}.jpg")
        (tmp_path / split / "_classes.csv").write_text("filename, bad, good, Unlabeled\n0.jpg, 1, 0, 0\n1.jpg, 0, 1, 0")
    return tmp_path


def test_split_folders_with_one_hot_tables_are_read(roboflow):
    assert listed(roboflow) == [
        (f"{folder}/{number}.jpg", label, split)
        for folder, split in (("test", "test"), ("train", "train"), ("valid", "val"))
        for number, label in enumerate(("bad", "good"))
    ]
    alone = [("0.jpg", "bad", None), ("1.jpg", "good", None)]
    assert listed(roboflow / "test") == listed(roboflow / "test/_classes.csv") == alone


@pytest.mark.parametrize(
    "row, cause",
    [
        ("2.jpg, 1, 1, 0", "row 4 has several labels.*bad, good"),
        ("2.jpg, 0, 0, 0", "row 4 has no label"),
        ("2.jpg, 0, 0, 1", "row 4 has no label"),
        ("", "in no _classes.csv beside them: test/2.jpg"),
    ],
)
def test_an_image_without_one_class_is_named_and_can_be_left_out(roboflow, row, cause):
    save(roboflow / "test/2.jpg", photo(2))
    table = roboflow / "test/_classes.csv"
    table.write_text(f"{table.read_text()}\n{row}")
    with pytest.raises(KdedgeError, match=cause):
        listed(roboflow)
    assert len(listed(roboflow, exclude=["2.jpg"])) == 6


@pytest.mark.parametrize(
    "folders, cause",
    [
        (("train", "valid", "test"), "in no class folder"),
        (("train2017", "val2017"), "in no class folder"),
        (("train/train", "train/good"), "name of a split"),
        (("bottle/train/good", "cable/train/good"), "Give one of them as DATA"),
    ],
)
def test_a_split_or_a_data_set_is_never_a_class(tmp_path, folders, cause):
    for folder in folders:
        write_class(tmp_path / folder, 3)
    with pytest.raises(KdedgeError, match=cause):
        listed(tmp_path)


def test_a_train_among_other_things_is_a_vehicle(tmp_path):
    names = ["bus", "tank", "tractor", "train"]
    write_parts(tmp_path, names, train=1, test=1)
    assert [label for _, label, _ in listed(tmp_path)] == 2 * names
    assert [(label, split) for _, label, split in listed(tmp_path / "test")] == [(name, None) for name in names]


def mask(seed, tone=255):
    return cv2.circle(np.zeros((48, 48), np.uint8), (10 + 3 * seed[-1], 24), 9, tone, -1)


def coloured_mask(seed):
    return np.dstack([mask(seed, 200), np.roll(mask(seed, 90), 15, 0), np.roll(mask(seed, 30), 30, 0)])


@pytest.mark.parametrize(
    "folder, name, draw",
    [
        ("mask/crack", "{:03}.png", mask),
        ("Wahrheit", "{:03}_gt.png", lambda seed: mask(seed, 1)),
        ("SegmentationClass", "{:03}.png", coloured_mask),
        ("outlines", "m{}.jpg", mask),
        ("crack/drawn", "{:03}.png", mask),
    ],
)
def test_a_folder_of_masks_is_known_whatever_its_name(tmp_path, folder, name, draw):
    write(tmp_path / "good", photo)
    write(tmp_path / "crack", photo)
    write(tmp_path / folder, draw, name=name)
    found = audit(tmp_path)
    # Both classes have photos of these numbers, so only a folder's name can say which are meant.
    assert found["annotated"] == 8 if "crack" in folder else "8 masks belong to no one photo" in found["problems"][0]
    found = audit(tmp_path, Selection(skip_masks=True))
    assert (list(found["classes"]), found["images"], found["problems"]) == (["crack", "good"], 16, [])


def dark_field(seed):
    return cv2.GaussianBlur(cv2.circle(np.zeros((48, 48), np.uint8), (9 + seed[-1], 9), 2, 255, -1), (7, 7), 0)


@pytest.mark.parametrize(
    "good, bad",
    [(mask, lambda seed: mask(seed).T), (photo, lambda seed: mask(seed, 0)), (dark_field, photo)],
    ids=["silhouettes", "an empty station", "a dark field"],
)
def test_plain_photos_are_not_masks(tmp_path, good, bad):
    write(tmp_path / "good", good)
    write(tmp_path / "bad", bad)
    assert len(listed(tmp_path)) == 16


def test_good_parts_alone_in_train_must_be_named_as_good(tmp_path):
    for folder in ("train/good", "test/good", "test/crack"):
        write_class(tmp_path / folder, 8)
    write(tmp_path / "ground_truth/crack", mask, name="{:03}_mask.png")
    (cause,) = audit(tmp_path)["problems"]
    assert "add --good good to learn from them alone" in cause
    found = audit(tmp_path, good=["good"])
    assert (found["problems"], list(found["classes"]), found["annotated"]) == ([], ["good", "anomaly"], 8)


def test_a_class_that_is_not_named_in_utf_8_is_named_by_its_bytes(tmp_path):
    for number, name in enumerate(("брак", "норм")):
        save(tmp_path / os.fsdecode(name.encode("cp1251")) / "a.png", photo(number))
    with pytest.raises(KdedgeError, match=r"not named in UTF-8: \\xe1\\xf0\\xe0\\xea, \\xed"):
        listed(tmp_path)


@pytest.mark.parametrize("link", ["train/dent", "val", "train/good/week 2.1"])
def test_a_link_that_leads_nowhere_is_named(tmp_path, link):
    write_parts(tmp_path, train=2)
    (tmp_path / link).symlink_to(tmp_path / "unmounted")
    with pytest.raises(KdedgeError, match=f"{link} in .* is a link to .*unmounted"):
        listed(tmp_path)
    assert len(listed(tmp_path, exclude=[f"{link}/*"])) == 4


def sized(*sizes):
    return lambda seed: photo(seed, size=sizes[seed[-1] % len(sizes)])


@pytest.mark.parametrize(
    "bad, cause",
    [
        (sized((64, 40)), "'bad' are 64x40, and those of 'good' are 48x48"),
        (sized(*((50 + step, 50) for step in range(8))), "'good' are 48x48"),
        (lambda seed: photo(seed) * np.uint16(257), "'bad' are 16-bit"),
        (lambda seed: np.dstack([photo(seed), photo(seed), photo(seed) // 2]), "'bad' are colour"),
    ],
)
def test_a_class_from_another_camera_stops_training(tmp_path, bad, cause):
    write(tmp_path / "data/good", photo)
    write(tmp_path / "data/bad", bad)
    with pytest.raises(KdedgeError, match=f"{cause}.*learn the camera.*--one-camera"):
        distill(tmp_path / "data", tmp_path / "run")
    assert [main(["audit", str(tmp_path / "data"), *more]) for more in ([], ["--one-camera"])] == [2, 0]


def test_sizes_that_cross_the_classes_or_never_repeat_are_no_camera(tmp_path):
    for offset, name in enumerate(("good", "bad")):
        write(tmp_path / "two" / name, sized((48, 48), (64, 40)))
        write(tmp_path / "crops" / name, sized(*((50 + step, 50 + offset) for step in range(8))))
    assert audit(tmp_path / "two")["problems"] == audit(tmp_path / "crops")["problems"] == []


def twelve_bits(seed):
    return photo(seed) * np.uint16(16)


@pytest.mark.parametrize("count, shift", [(1, 4), (1, 2), (12, 4)])
def test_frames_on_another_scale_are_named(tmp_path, count, shift):
    for name in ("good", "bad"):
        write(tmp_path / name, twelve_bits)
    write(tmp_path / "bad/viewer", lambda seed: twelve_bits(seed) << shift, count, "{}.tif")
    (problem,) = audit(tmp_path)["problems"]
    assert "16 of the 16-bit images fit in 12 bits" in problem and "bad/viewer/" in problem
    assert not audit(tmp_path, white_level=4095)["problems"]


def test_retraining_does_not_clip_frames_on_a_higher_scale(small, tmp_path):
    for name in ("good", "bad"):
        write(tmp_path / "old" / name, twelve_bits)
        write(tmp_path / "new" / name, lambda seed: twelve_bits(seed) << 4)
    with opened(tmp_path / "old", tmp_path / "first", False, False, small) as data_module:
        assert data_module.settings.white_level == 4095
    with pytest.raises(KdedgeError, match="16 images are brighter than the earlier run's white level, 4095"):
        distill(tmp_path / "new", tmp_path / "second", from_=tmp_path / "first", **small)


def test_a_glint_on_every_defect_is_no_other_scale(tmp_path):
    write(tmp_path / "good", lambda seed: photo(seed) * np.uint16(4))
    write(tmp_path / "bad", lambda seed: cv2.circle(photo(seed) * np.uint16(4), (9, 9), 3, 4095, -1))
    assert not audit(tmp_path)["problems"]


@pytest.mark.parametrize(
    "cell",
    [
        "/data/upload/1/0a1b2c3d-{0}_{1}.png",
        "/data/local-files/?d=line/{0}/{0}%20{1}.png",
        "https://example.com/line/{0}/{0}%20{1}.png?signature=1",
        r"C:\Line 3\{0}\{0} {1}.PNG",
        "{0} {1}.png",
    ],
)
def test_paths_that_start_elsewhere_get_one_message_and_are_found_with_images(tmp_path, capsys, cell):
    rows = ["annotation_id,annotator,choice,id,image"]
    for name in ("bad", "good"):
        write(tmp_path / "photos" / name, photo, name=name + " {}.png")
        rows += [f"{number},1,{name},{number},{cell.format(name, number)}" for number in range(8)]
    table = tmp_path / "export.csv"
    table.write_text("\n".join(rows))
    assert main(["audit", str(table)]) == 2
    (message,) = capsys.readouterr().err.splitlines()
    assert "16 of the 16" in message and "looked for at" in message and "--images" in message
    assert listed(table, images=tmp_path / "photos") == listed(tmp_path / "photos")


def test_a_name_that_two_files_have_is_not_guessed(tmp_path):
    write_parts(tmp_path, train=1)
    (tmp_path / "labels.csv").write_text("path,label\n000.png,good")
    with pytest.raises(KdedgeError, match="could be train/defect/000.png, train/good/000.png"):
        listed(tmp_path / "labels.csv", images=tmp_path)


def test_a_table_with_other_headings_has_them_named(tmp_path):
    (tmp_path / "labels.csv").write_text("Line 3\nid;image;verdict;checked\n1;a.png;good;1")
    with pytest.raises(KdedgeError, match="columns seem to be 'id', 'image', 'verdict', 'checked'"):
        listed(tmp_path / "labels.csv")


def test_a_one_hot_table_with_another_value_has_it_named(roboflow):
    (roboflow / "test/_classes.csv").write_text("filename,bad,good\n0.jpg,1,0\n1.jpg,0,1\n2.jpg,0.5,1")
    with pytest.raises(KdedgeError, match="'bad' holds '0.5'"):
        listed(roboflow)


def test_run_and_the_gate_take_the_images_folder(parts, small, tmp_path):
    rows = [f"D:/line/{name},{label},{split}" for name, label, split in listed(parts)]
    table = tmp_path / "tables/labels.csv"
    table.parent.mkdir()
    table.write_text("\n".join(["path,label,split", *rows]))
    settings = small | {"epochs": 1, "teacher_epochs": 1, "images": parts}
    assert main(["run", str(table), "-o", str(tmp_path / "out"), "--no-baseline", *flags(settings)]) == 0
    assert json.loads((tmp_path / "out/report.json").read_text())["images"] == 20
    shutil.copytree(parts / "test", tmp_path / "device/test")
    assert main(["bench", str(tmp_path / "out/bundle"), str(table), "--images", str(tmp_path / "device")]) == 0


@pytest.mark.parametrize(
    "name, slip, count, stops",
    [
        ("good", "good.", 1, True),
        ("not good", "not_good", 8, True),
        ("good", "good\u200b", 4, True),
        ("scratch", "scrach", 1, True),
        ("house", "mouse", 8, False),
        ("A+", "A-", 8, False),
        ("type1", "type2", 2, False),
        ("OK", "NOK", 2, False),
    ],
)
def test_a_class_name_that_is_nearly_another_is_pointed_out(tmp_path, name, slip, count, stops):
    write(tmp_path / name, photo, 10)
    write(tmp_path / slip, photo, count)
    assert any(f"is nearly {name!r}" in problem for problem in audit(tmp_path)["problems"]) == stops
