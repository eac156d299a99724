"""Folders and tables as factories have them."""

import json
import os
import shutil
import subprocess
import sys
from collections import Counter

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kdedge import KdedgeError
from kdedge.cli import main
from kdedge.data import audit
from kdedge.data.splits import assign_splits
from kdedge.data.survey import Earlier, survey
from kdedge.edge.images.items import Selection
from kdedge.edge.images.listing import list_images
from tests.photos import photo, save, write_class, write_parts


@pytest.fixture
def data(tmp_path):
    return write_parts(tmp_path / "data", train=4, val=2, test=2)


def test_every_bad_file_is_listed_before_training(data, tmp_path, capsys):
    cut = save(data / "train/good/cut.jpg", photo(0))
    cut.write_bytes(cut.read_bytes()[: int(0.6 * cut.stat().st_size)])
    (data / "test/defect/empty.png").touch()
    (data / "val/good/phone.heic").write_bytes(b"heic")
    assert main(["distill", str(data), "-o", str(tmp_path / "run")]) == 2
    error = capsys.readouterr().err
    assert all(name in error for name in ("train/good/cut.jpg", "test/defect/empty.png", "val/good/phone.heic"))
    assert "Traceback" not in error and not (tmp_path / "run/run.json").exists()


def test_clutter_changes_nothing(data):
    clean = audit(data)
    for name in ("train/.ipynb_checkpoints/a.png", "__MACOSX/train/good/a.png", "train/good/._a.jpg"):
        save(data / name, photo(1))
    for name in (".DS_Store", "train/good/Thumbs.db", "train/notes.txt", "notes.txt"):
        (data / name).write_text("notes")
    (data / "train/good/loop").symlink_to(data)
    assert audit(data) == clean


@pytest.mark.parametrize("spelling", ["valid", "Validation"])
def test_classes_and_splits_are_matched_by_name(tmp_path, spelling):
    for folder in ("Train/NG", "Train/OK", "Train/rust", f"{spelling}/ok", f"{spelling}/rust", "test/ng", "test/Ok"):
        write_class(tmp_path / folder, 2)
    found = audit(tmp_path)
    assert {name: list(counts.values()) for name, counts in found["classes"].items()} == {
        "NG": [2, 0, 2],
        "OK": [2, 2, 2],
        "rust": [2, 2, 0],
    }
    write_class(tmp_path / "test/scratch", 1)
    assert "'scratch'" in audit(tmp_path)["problems"][0]


def test_odd_names_are_intact_under_the_c_locale(tmp_path):
    names = ["划痕", "Riß & Öl", "<b>x", "=1+1"]
    for name in names:
        write_class(tmp_path / name, 3)
    command = [sys.executable, "-m", "kdedge", "audit", tmp_path, "--json"]
    done = subprocess.run(command, capture_output=True, env=os.environ | {"LANG": "C", "LC_ALL": "C"}, check=True)
    assert sorted(json.loads(done.stdout)["classes"]) == sorted(names)


@pytest.mark.parametrize("pattern", ["{}.png", "{}_label.bmp", "masks/{}.png", "mask_{}.png"])
def test_masks_are_annotations_and_never_photos(tmp_path, pattern):
    for number in range(6):
        folder, mask = tmp_path / "ab"[number % 2], np.zeros((48, 48), np.uint8)
        mask[5 : 5 + number, 5:20] = 255
        save(folder / f"x{number}.jpg", photo(number))
        save(folder / pattern.format(f"x{number}"), mask)
    annotated = {sample.file: sample.annotation for sample in survey(tmp_path).samples if sample.annotation}
    assert annotated == {f"{'ab'[n % 2]}/x{n}.jpg": f"{'ab'[n % 2]}/{pattern.format(f'x{n}')}" for n in range(1, 6)}
    found = survey(tmp_path, Selection(skip_masks=True))
    assert not found.problems and [sample.file[-4:] for sample in found.samples] == [".jpg"] * 6


def test_copies_in_the_users_splits_are_left_out_and_counted(data):
    source = cv2.imread(str(data / "train/good/000.png"), 0)
    shutil.copy(data / "train/good/001.png", data / "test/good/exact.png")
    save(
        data / "test/good/near.jpg",
        cv2.resize(source, None, fx=2, fy=2, interpolation=cv2.INTER_NEAREST),
        cv2.IMWRITE_JPEG_QUALITY,
        97,
    )
    save(data / "val/defect/relabelled.bmp", cv2.imread(str(data / "train/good/002.png")))
    found = audit(data)
    assert sorted(found["leaked"]) == ["test/good/exact.png", "test/good/near.jpg", "val/defect/relabelled.bmp"]
    assert [found["copies"][name] for name in ("exact", "near", "across_splits", "two_labels")] == [2, 1, 3, 1]
    assert found["classes"]["good"] == {"train": 4, "val": 2, "test": 2}


def test_copies_and_photos_of_one_part_stay_in_one_split(tmp_path):
    for number in range(120):
        save(tmp_path / "ab"[number // 60] / f"lot{number // 3}_{number}.png", photo(number))
    shutil.copy(tmp_path / "a/lot0_0.png", tmp_path / "a/lot7_copy.png")
    samples = survey(tmp_path, Selection(group=r"(lot\d+)_")).samples
    splits = {(sample.group.replace("lot7", "lot0"), sample.split) for sample in samples}
    assert len(splits) == 39 and {split for _, split in splits} == {"train", "val", "test"}
    assert not any(sample.leaked for sample in samples)


def test_adding_images_moves_none_of_the_old_ones(tmp_path):
    for name, count in (("a", 100), ("b", 4)):
        write_class(tmp_path / name, count)
    first = survey(tmp_path)
    for name in ("a", "b", "0new"):
        write_class(tmp_path / name, 40, start=100)
    alone = survey(tmp_path)
    assert {sample for sample in first.samples if sample.label == 0} <= {
        sample._replace(label=0) for sample in alone.samples
    }
    later = survey(tmp_path, earlier=Earlier(first.classes, first.samples))
    assert set(first.samples) <= set(later.samples) and later.classes == ["a", "b", "0new"]


@given(st.lists(st.integers(1, 40), min_size=2, max_size=5), st.integers(1, 4), st.integers(0, 10**6))
def test_made_splits_keep_units_whole_and_give_every_class_its_share(sizes, photos, salt):
    labels = [label for label, size in enumerate(sizes) for _ in range(size * photos)]
    units = [index // photos for index in range(len(labels))]
    splits = assign_splits(units, [f"{salt}-{unit}" for unit in units], labels, [None] * len(labels), ["val", "test"])
    assert len(set(zip(units, splits))) == sum(sizes)
    counts = Counter(zip(labels, splits))
    for label, size in enumerate(sizes):
        assert all(counts[label, split] for split in ("train", "val", "test")[:size])
        assert counts[label, "train"] >= size // 2 * photos


CLEAN = "path,label,group,split\nimg/a.png,OK,p1,train\nimg/b 1.png,Riß,p2,val\nimg/c.png,OK,p3,test\n"
VARIANTS = {
    "byte-order mark": "\ufeff" + CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "letter case": CLEAN.replace("path,label,group,split", "Path,LABEL,Group,Split").replace(
        "OK,p3,test", "ok,P3,Test"
    ),
    "blank rows": CLEAN.replace("\n", "\n\n,,,\n"),
    "title row": "Line 3, week 12\n\n" + CLEAN,
    "backslashes": CLEAN.replace("img/", ".\\img\\"),
    "spaces": CLEAN.replace(",", " , "),
    "repeated row": CLEAN + "img/a.png,OK,p1,train\n",
    "other columns": CLEAN.replace("\n", ",note\n"),
}


@pytest.mark.parametrize("text", VARIANTS.values(), ids=VARIANTS)
def test_a_table_as_spreadsheets_save_it_reads_like_a_clean_one(tmp_path, text):
    (tmp_path / "labels.csv").write_bytes(text.encode())
    for number, name in enumerate(("a", "b 1", "c")):
        save(tmp_path / f"img/{name}.png", photo(number))
    assert [tuple(item) for item in list_images(tmp_path / "labels.csv").items] == [
        (str(tmp_path / name), name, label, split, group)
        for name, label, split, group in [
            ("img/a.png", "OK", "train", "p1"),
            ("img/b 1.png", "Riß", "val", "p2"),
            ("img/c.png", "OK", "test", "p3"),
        ]
    ]


@pytest.mark.parametrize(
    "content, cause",
    [
        (CLEAN.encode("cp1252"), "not UTF-8"),
        (CLEAN.partition("\n")[2].encode(), "no header"),
        ((CLEAN + "img/a.png,Riß,p1,train\n").encode(), "row 5 lists img/a.png again"),
        ((CLEAN + "img/d.png,,p1,train\n").encode(), "row 5 has no label"),
        ((CLEAN + "img/d.png,OK,p1,\n").encode(), "no split for img/d.png"),
        ((CLEAN + "img/d.png,OK,p1,trian\n").encode(), "'trian' is not train"),
        ((CLEAN + "img/d,1.png,OK,p1,train\n").encode(), "more cells"),
    ],
)
def test_an_ambiguous_table_names_the_cause(tmp_path, content, cause):
    (tmp_path / "labels.csv").write_bytes(content)
    with pytest.raises(KdedgeError, match=cause):
        list_images(tmp_path / "labels.csv")


def test_a_table_gives_the_audit_of_its_folder(data):
    rows = [f"{item.name},{item.label},{item.split}" for item in list_images(data).items]
    (data / "labels.csv").write_text("\n".join(["path,label,split", *rows]))
    assert audit(data / "labels.csv") == audit(data)


def test_audit_says_what_the_test_split_can_prove_without_pytorch(tmp_path):
    write_parts(tmp_path, train=2, val=1, test=30)
    script = "import sys; from kdedge.cli import main; main(sys.argv[1:]); assert 'torch' not in sys.modules"
    command = [sys.executable, "-c", script, "audit", tmp_path, "--good", "good"]
    assert "30 defective test parts can prove no rate under 9.5%" in subprocess.check_output(command, text=True)


@pytest.mark.parametrize(
    "files, cause",
    [
        ([], "No images"),
        (["a.png"], "in no class folder"),
        (["train/a/1.png", "extra/a/1.png"], "beside them extra"),
        (["a/1.png", "a/2.png"], "only the class 'a'"),
        (["test/a/1.png", "test/b/1.png"], "no training images"),
        (["a/1.png", "b/1.png"], "left for validation"),
    ],
)
def test_a_wrong_layout_gets_one_message_and_exit_code_2(tmp_path, capsys, files, cause):
    for number, name in enumerate(files):
        save(tmp_path / name, photo(number))
    assert main(["audit", str(tmp_path)]) == 2
    assert cause in "".join(capsys.readouterr())
