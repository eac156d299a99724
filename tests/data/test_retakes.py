"""Several photos of one part, with no group to say so."""

import re
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from kdedge.bench import Limits, bench
from kdedge.data import audit
from kdedge.data.survey import Earlier, survey
from kdedge.data.unlabelled import unlabelled_samples
from kdedge.distill import distill
from kdedge.edge.images.items import Selection
from kdedge.edge.parts.memory import Likeness, Memory
from kdedge.export import export
from tests.photos import grain, photo, save


def exposure(part, number, defect=False):
    """The part under a lamp of its own strength and slope, with the sensor's noise."""
    random = np.random.default_rng([part, number, 1])
    lamp = random.uniform(0.6, 1.2) + np.linspace(-1, 1, 48) * random.uniform(-0.25, 0.25)
    return (photo(part, defect) * lamp + random.normal(0, 2, (48, 48))).clip(0, 255).astype(np.uint8)


def write_station(root, parts=20, exposures=4, place=lambda part, number: ""):
    for part in range(2 * parts):
        for number in range(exposures):
            defect = part < parts
            folder = root / place(part, number) / ("defect" if defect else "good")
            save(folder / f"{number}_p{part}.png", exposure(part, number, defect))
    return root


def place_of(part, number, held=("test",)):
    """A split by part, but that one photo of every fifth part has strayed from train."""
    if part % 5 == 0:
        return "train" if number else held[-1]
    return held[part % 5 - 1] if part % 5 <= len(held) else "train"


def part_of(sample):
    return sample.file.rpartition("_")[2]


def test_made_splits_keep_a_part_together_and_say_so(tmp_path):
    samples = survey(write_station(tmp_path)).samples
    assert len({(part_of(sample), sample.split) for sample in samples}) == 40
    assert {sample.split for sample in samples} == {"train", "val", "test"}
    found = audit(tmp_path, good=["good"])
    assert found["retakes"] == {"photos": 160, "parts": 40} and "only 40 parts" in found["warnings"][0]
    assert found["provable_escape"]["defective_parts"] == found["classes"]["defect"]["test"] / 4


def test_the_users_own_groups_stand(tmp_path):
    samples = survey(write_station(tmp_path), Selection(group=".*/.*")).samples
    assert len({sample.part for sample in samples}) == 160


@pytest.mark.parametrize("held", [["val"], ["test"], ["val", "test"]])
def test_in_the_users_own_splits_a_retake_of_an_earlier_part_is_not_scored(tmp_path, held):
    write_station(tmp_path, place=lambda part, number: place_of(part, number, held))
    samples = survey(tmp_path).samples
    assert all(sample.file.startswith(sample.split) for sample in samples if not sample.file.startswith("train"))
    strays = {sample.file for sample in samples if sample.split in held and int(part_of(sample)[1:-4]) % 5 == 0}
    assert len(strays) == 8 and {sample.file for sample in samples if sample.leaked} >= strays
    scored = [sample for sample in samples if not sample.leaked]
    assert len(scored) == 152 and len({(part_of(sample), sample.split) for sample in scored}) == 40


def test_a_val_of_nothing_but_retakes_is_refused_with_the_cause(tmp_path):
    write_station(tmp_path, place=lambda part, number: "train" if number else "val")
    assert "each one in val repeats a picture or part" in survey(tmp_path).problems[0]


def test_a_later_photo_of_a_part_joins_its_split(tmp_path):
    first = survey(write_station(tmp_path, exposures=3))
    later = survey(write_station(tmp_path, exposures=6), earlier=Earlier(first.classes, first.samples))
    places = [{(part_of(sample), sample.split) for sample in found.samples} for found in (first, later)]
    assert places[0] == places[1] and not any(sample.leaked for sample in later.samples)


@pytest.mark.parametrize("split", [{}, {"place": place_of}], ids=["made", "own"])
def test_the_gate_counts_a_part_once_and_no_trained_part(small, tmp_path, split):
    data = write_station(tmp_path / "data", **split)
    distill(data, tmp_path / "run", **small | {"baseline": False})
    run = distill(data, tmp_path / "run", resume=True)
    report = bench(export(run.folder, tmp_path / "bundle").folder, data, Limits(max_escape=50))
    tested = run.split("test")
    assert report["data"]["parts"] == len(set(map(part_of, tested))) == len(tested) / 4
    assert report["images"] + report["left_out"]["copies"] == len(tested)


def splits_of_each_part(root, part_of):
    found = survey(root)
    found.require_sound()
    return list(Counter(part for part, _ in {(part_of(sample), sample.split) for sample in found.samples}).values())


@pytest.mark.parametrize("exposures", [13, 30])
def test_any_number_of_exposures_of_a_part_stay_in_one_split(tmp_path, exposures):
    assert splits_of_each_part(write_station(tmp_path, 8, exposures), part_of) == [1] * 16


def test_mirrored_and_turned_copies_stay_in_one_split(tmp_path):
    for part in range(24):
        frame = grain(part, part % 2)
        for copy, view in enumerate((frame, frame[::-1], frame[:, ::-1], np.rot90(frame))):
            save(tmp_path / "ab"[part % 2] / f"{hash((part, copy)) % 10**6}_jpg.rf_p{part}.jpg", view)
    assert splits_of_each_part(tmp_path, part_of) == [1] * 24


def write_clips(root, clips):
    for clip in range(clips):
        for number in range(25):
            frame = grain(clip, size=(146, 96))[:, 2 * number :][:, :96]
            save(root / "ab"[clip % 2] / f"clip{clip}_{number:04}.jpg", frame)
    return root


def test_the_frames_of_a_clip_stay_in_one_split(tmp_path):
    assert splits_of_each_part(write_clips(tmp_path, 10), lambda sample: sample.file[:-9]) == [1] * 10


def test_too_few_clips_stop_and_are_given_a_pattern_that_fits(tmp_path):
    (problem,) = audit(write_clips(tmp_path, 4))["problems"]
    pattern = re.search(r"such as --group '(.*?)'", problem)[1]
    assert {sample.part for sample in survey(tmp_path, Selection(pattern)).samples} == {f"clip{n}" for n in range(4)}


def test_parts_that_cannot_be_told_apart_need_the_users_word(tmp_path):
    random = np.random.default_rng(0)
    for number in range(60):
        save(tmp_path / "ab"[number % 2] / f"{number}.png", (grain(0) + random.normal(0, 2, (96, 96))).astype(np.uint8))
    assert "--group '.*/.*'" in " ".join(survey(tmp_path).problems)
    found = survey(tmp_path, Selection(".*/.*"))
    assert not found.problems and len({sample.part for sample in found.samples}) == 60


def test_unlabelled_copies_and_retakes_of_held_out_parts_are_left_out(tmp_path):
    found = survey(write_station(tmp_path / "data"))
    for part in range(40):
        save(tmp_path / "line" / f"p{part}.jpg", exposure(part, 9, part < 20)[::-1])
    kept, _ = unlabelled_samples(tmp_path / "line", found)
    trained = {part_of(sample)[:-4] for sample in found.samples if sample.split == "train"}
    assert {Path(sample.file).stem for sample in kept} == trained


def test_a_teachers_memory_keeps_what_it_knew_of_the_parts(parts):
    likeness = Likeness(grouped=True, look_alike=True)
    found = survey(parts)
    memory = found.memory([True] * len(found.samples))._replace(likeness=likeness)
    assert Memory().joined(memory).likeness == memory.joined(Memory()).likeness == likeness
    assert Memory(likeness=likeness).including(np.zeros((1, 32, 32)), ["a.png"]).likeness == likeness
