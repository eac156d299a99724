"""A frame unlike training is never accepted, and a line that drifts is told so."""

import json
import shutil
import tracemalloc

import cv2
import numpy as np
import pytest

from kdedge import Classifier
from kdedge.bench import Limits, bench
from kdedge.distill import distill
from kdedge.edge.drift import Monitor, Signals, bands_of
from kdedge.export import export
from tests.device import installed, run
from tests.photos import grain, save

TINT = np.array([0.6, 0.8, 1.0])


def part(seed, defect=False):
    """A round part with a grain of its own, in colour, on a dark belt."""
    inside = cv2.circle(np.zeros((96, 96), np.uint8), (48, 48), 44, 1, -1)
    return (np.where(inside, grain(seed, defect), 50)[..., None] * TINT).astype(np.uint8)


def write_parts(folder, start, count):
    for number in range(start, start + count):
        save(folder / ("defect", "good", "good")[number % 3] / f"{number}.png", part(number, number % 3 == 0))
    return folder


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_parts(tmp_path_factory.mktemp("round"), 0, 300)


@pytest.fixture(scope="module")
def bundle(data, small, tmp_path_factory):
    folder = tmp_path_factory.mktemp("line")
    stated = small | {"size": "64", "baseline": False, "teacher_epochs": 1, "alpha": 0, "irg": 0}
    return export(distill(data, folder / "run", **stated).folder, folder / "bundle", int8=True, max_drop=5).folder


def half_grey(frame):
    frame[48:] = frame.mean()
    return frame


STRANGERS = {
    "noise": lambda frame, random: np.uint8(random.normal(100, 40, frame.shape).clip(0, 255)),
    "slatted belt": lambda frame, random: np.uint8(
        (90 + 50 * np.sign(np.sin(np.arange(96) / 3)))[:, None] * TINT + random.integers(0, 6, frame.shape)
    ),
    "another product": lambda frame, random: np.uint8(grain(int(random.integers(999)))[..., None] * TINT * 0.8),
    "out of view": lambda frame, random: np.concatenate([frame[:, :1].repeat(38, 1), frame[:, :-38]], 1),
    "half grey": lambda frame, random: half_grey(frame),
    "blurred": lambda frame, random: cv2.GaussianBlur(frame, (0, 0), 3),
}


@pytest.mark.parametrize("precision", ["fp32", "fp16", "int8"])
def test_strangers_are_rejected_with_a_reason_and_parts_are_not(bundle, precision):
    classifier, random = Classifier(bundle, precision=precision, threads=1), np.random.default_rng(0)
    for name, change in STRANGERS.items():
        answers = [classifier.predict(change(part(seed), random), "bgr") for seed in range(1000, 1020)]
        assert not any(each.accepted for each in answers) and sum(bool(each.reason) for each in answers) >= 18, name
    for defect, lamp in ((False, 1), (False, 0.85), (True, 1)):
        frames = (np.uint8(lamp * part(seed, defect)) for seed in range(1000, 1100))
        assert sum(bool(classifier.predict(frame, "bgr").reason) for frame in frames) <= 1


def bayer(frame):
    raw = frame[..., 1].copy()
    raw[::2, ::2], raw[1::2, 1::2] = frame[::2, ::2, 2], frame[1::2, 1::2, 0]
    return raw


FORMATS = {
    "170x96 colour": lambda frame: cv2.copyMakeBorder(frame, 0, 0, 37, 37, cv2.BORDER_REPLICATE),
    "96x96 mono": bayer,
    "96x144 mono": lambda frame: cv2.cvtColor(frame, cv2.COLOR_BGR2YUV_I420),
    "grey in three channels": lambda frame: cv2.cvtColor(frame[..., 1], cv2.COLOR_GRAY2BGR),
}


def test_another_format_is_named_beside_trainings_on_the_nano_and_another_scale_is_fine(bundle, tmp_path):
    frames = [
        *(change(part(1000)) for change in FORMATS.values()),
        cv2.resize(part(1000), None, fx=3, fy=3),
        half_grey(part(1000)),
    ]
    paths = [save(tmp_path / f"{number}.png", frame) for number, frame in enumerate(frames)]
    done = run(installed("py36/bin/python"), bundle / "kdedge.pyz", "predict", bundle, *paths, "--json")
    *misfits, larger, stranger = map(json.loads, done.stdout.splitlines())
    for name, line in zip(FORMATS, misfits):
        assert not line["accepted"] and f"the frame is {name} and training had" in line["reason"]
    assert "96x96 colour" in misfits[0]["reason"] and larger["reason"] is None
    assert stranger["reason"].startswith("unlike training")


def test_under_a_region_only_trainings_resolution_will_do(data, small, tmp_path):
    stated = small | {"roi": "8,8,80,80", "baseline": False, "epochs": 1, "teacher_epochs": 1}
    classifier = Classifier(export(distill(data, tmp_path / "run", **stated).folder, tmp_path / "bundle").folder)
    for side in (48, 192):
        answer = classifier.predict(cv2.resize(part(1000), (side, side)), "bgr")
        assert answer.reason == f"format: the frame is {side}x{side} colour and training had 96x96 colour"


def test_what_is_familiar_is_part_of_the_release_id(bundle, tmp_path):
    copy, ids = shutil.copytree(bundle, tmp_path / "copy"), {Classifier(bundle, precision="fp32").release_id}
    manifest = json.loads((copy / "manifest.json").read_text())
    for record, name in ((manifest["precisions"]["fp32"]["reach"], "good"), (manifest["familiar"], "sharpness")):
        record[name] *= 2
        (copy / "manifest.json").write_text(json.dumps(manifest))
        ids.add(Classifier(copy, precision="fp32").release_id)
    assert len(ids) == 3


def test_a_slow_loss_of_focus_raises_an_alarm_before_any_frame_is_blurred_enough_to_reject(bundle):
    classifier = Classifier(bundle, threads=1)
    for number in range(3000):
        blur = max(0.01, (number - 600) / 1000)
        answer = classifier.predict(cv2.GaussianBlur(part(1000 + number % 200), (0, 0), blur), "bgr")
        if classifier.drift().alarms:
            break
    assert number > 600 and answer.reason is None and classifier.drift().frames == number + 1


def test_drift_is_told_against_the_gate_that_the_release_passed(bundle, tmp_path):
    dim = [np.uint8(0.85 * part(seed)) for seed in range(1000, 1060)]
    release = shutil.copytree(bundle, tmp_path / "release")

    def alarms():
        classifier = Classifier(release, threads=1)
        for frame in dim * 5:
            classifier.predict(frame, "bgr")
        return set(classifier.drift().alarms)

    assert "brightness" in alarms()
    for number, frame in enumerate(dim):
        save(tmp_path / f"data/good/{number}.png", frame)
    bench(release, tmp_path / "data", Limits(min_fps=1), report=release / "report.json", duration=0.001)
    assert not alarms()


@pytest.mark.parametrize("defects", [0, 0.3])
def test_steady_frames_raise_no_alarm_in_constant_memory(defects):
    random = np.random.default_rng(0)

    def draw(count, share):
        bad = random.random(count) < share
        rates = 100 * (random.random((2, count)) < [np.where(bad, 0.9, 0.03), np.full(count, 0.005)])
        looks = random.normal([120, 0.5, 1], [20, 0.05, 0.1], (count, 3)) + bad[:, None] * [-15, 0.02, 0.2]
        return [Signals(*row) for row in np.column_stack([*rates, looks]).tolist()], ~bad

    monitor, steady = Monitor(bands_of(*draw(300, 0.3), 300)), draw(100_000, defects)[0]
    for signals in steady[:-2000]:
        monitor.add(signals)
        assert not monitor.drift().alarms
    tracemalloc.start()
    for signals in steady[-2000:]:
        monitor.add(signals)
    assert tracemalloc.get_traced_memory()[0] < 2000
    tracemalloc.stop()
