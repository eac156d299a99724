"""Several photos of one part, with no group to say so."""

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kdedge.bench import Limits, bench
from kdedge.data import audit
from kdedge.data.copies import signature
from kdedge.data.retakes import retakes
from kdedge.data.survey import Earlier, survey
from kdedge.distill import distill
from kdedge.edge.images.items import Selection
from kdedge.export import export
from tests.photos import photo, save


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


@given(st.lists(st.integers(2, 8), min_size=3, max_size=24), st.integers(0, 10**6))
def test_parts_are_never_mixed_and_among_a_dozen_each_is_found_whole(counts, seed):
    shots = [(seed + part, number) for part, count in enumerate(counts) for number in range(count)]
    shots = np.random.default_rng(seed).permutation(shots)
    found = retakes([signature(exposure(*shot)) for shot in shots])
    assert all(len(set(shots[part, 0])) == 1 for part in found)
    assert len(counts) < 12 or sorted(map(len, found)) == sorted(counts)


@pytest.mark.parametrize("count", [6, 12, 40, 300])
@pytest.mark.parametrize("noise, play", [(0, 3), (1, 0), (2, 3), (6, 1), (6, 8)])
def test_parts_that_look_alike_in_a_fixture_stay_apart(count, noise, play):
    random, frames = np.random.default_rng(0), []
    for _ in range(count):
        centre = (32 + random.integers(-play, play + 1, 2)).tolist()
        disc = cv2.circle(np.full((64, 64), 60.0), centre, 20, 180.0, -1)
        frames.append((disc + random.normal(0, noise, disc.shape)).astype(np.uint8))
    assert not retakes([signature(frame) for frame in frames])


def test_made_splits_keep_a_part_together_and_say_so(tmp_path):
    samples = survey(write_station(tmp_path)).samples
    assert len({(part_of(sample), sample.split) for sample in samples}) == 40
    assert {sample.split for sample in samples} == {"train", "val", "test"}
    found = audit(tmp_path, good=["good"])
    assert found["retakes"] == {"photos": 160, "parts": 40} and "only 40 parts" in found["warnings"][0]
    assert found["provable_escape"]["defective_parts"] == found["classes"]["defect"]["test"] / 4


def test_the_users_own_groups_stand(tmp_path):
    samples = survey(write_station(tmp_path), Selection(group=".*/.*")).samples
    assert len({sample.group for sample in samples}) == 160 and not any(sample.retaken for sample in samples)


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
    assert (report["images"], report["data"]["parts"]) == (len(tested), len(set(map(part_of, tested))))
    assert report["images"] == 4 * report["data"]["parts"]
