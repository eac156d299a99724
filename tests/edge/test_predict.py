import json
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import numpy as np
import pytest

from kdedge import Classifier, KdedgeError
from kdedge.cli import main
from kdedge.edge.images.pixels import Preprocess
from tests.gating import BRIGHT, DARK, Device, photo, photos, save
from tests.tiny import tiny_bundle

LOOP, ACCEPTANCE = re.findall(
    r"```python\n(.*?)```", (Path(__file__).parents[2] / "docs/line.md").read_text(encoding="utf-8"), re.S
)


@pytest.fixture
def bundle(tmp_path):
    return tiny_bundle(tmp_path / "bundle")


@pytest.fixture
def colours(tmp_path):
    weight = ((0.02, 0, 0), (0, 0, 0.02))
    return Classifier(tiny_bundle(tmp_path / "colours", ("red", "blue"), (), weight, (0, 0), Preprocess(16, 16, 3)))


@pytest.fixture
def video(tmp_path):
    writer = cv2.VideoWriter(str(tmp_path / "shift.avi"), cv2.VideoWriter_fourcc(*"MJPG"), 10, (64, 48))
    for level in (BRIGHT, DARK, BRIGHT):
        writer.write(photo(level, (48, 64, 3)))
    writer.release()
    return str(tmp_path / "shift.avi")


@pytest.fixture
def opened(video, monkeypatch):
    """Whatever OpenCV is asked to open, it plays the video. Lists what was asked for."""
    asked, capture = [], cv2.VideoCapture
    monkeypatch.setattr(cv2, "VideoCapture", lambda *source: asked.append(source) or capture(video))
    return asked


def predict(capsys, *args):
    code = main(["predict", *map(str, args)])
    out, err = capsys.readouterr()
    return code, [json.loads(line) for line in out.splitlines()], err


def test_every_form_of_a_frame_gives_one_answer_or_an_error(colours, tmp_path):
    rgb = photo(20, (40, 50, 3)) + np.uint8([200, 0, 0])
    expected = colours.predict(save(tmp_path / "red.png", rgb[..., ::-1]))
    assert expected.label == "red" and expected.accepted is None
    assert colours.predict(rgb, "rgb") == colours.predict(rgb[..., ::-1].copy(), "bgr") == expected
    assert colours.predict(rgb / 255, "rgb", white=1) == colours.predict(np.float32(rgb), "rgb", white=255) == expected
    with pytest.raises(KdedgeError, match="order"):
        colours.predict(rgb)
    with pytest.raises(KdedgeError, match="range"):
        colours.predict(rgb / 255, "rgb")


@pytest.mark.parametrize("size", [16, 100])
def test_memory_layout_changes_nothing(colours, size):
    whole = np.random.RandomState(0).randint(0, 256, (2 * size, 2 * size, 3), np.uint8)
    part = whole[3 : 3 + size, 5 : 5 + size]
    for view in (part, whole[::2, ::-2], part[..., ::-1], np.asfortranarray(part), part[..., 0], part[..., 0].T):
        assert colours.predict(view, "rgb") == colours.predict(view.copy(order="C"), "rgb")


def test_two_threads_never_get_each_others_answer(bundle):
    classifier, frames = Classifier(bundle), [photo(DARK, (64, 64)), photo(BRIGHT, (64, 64))]
    with ThreadPoolExecutor(2) as pool:
        results = list(pool.map(lambda frame: [classifier.predict(frame) for _ in range(1000)], frames))
    assert results == [[classifier.predict(frame)] * 1000 for frame in frames]
    assert [answers[0].label for answers in results] == ["defect", "good"]


def test_each_image_gets_a_line_and_an_unreadable_one_is_not_accepted(bundle, tmp_path, capsys):
    data = photos(tmp_path / "data", a=[DARK, BRIGHT])
    code, lines, _ = predict(capsys, bundle, data, "--json")
    assert code == 0 and [(line["label"], line["accepted"]) for line in lines] == [("defect", False), ("good", True)]
    assert lines[0]["path"] == str(data / "a/000.png") and sum(lines[0]["probabilities"].values()) == pytest.approx(1)
    (data / "a/000.png").write_bytes(b"")
    code, lines, err = predict(capsys, bundle, data, "--json")
    assert code == 2 and [line["accepted"] for line in lines] == [False, True] and "000.png" in err
    assert predict(capsys, bundle, data, tmp_path / "missing.png")[:2] == (2, [])


def test_a_video_streams_a_line_for_each_frame(bundle, video, capsys):
    code, lines, _ = predict(capsys, bundle, video)
    assert code == 0 and [(line["frame"], line["accepted"]) for line in lines] == [(0, True), (1, False), (2, True)]
    Path(video).write_bytes(b"not a video")
    code, lines, err = predict(capsys, bundle, video)
    assert (code, lines) == (2, []) and "no frame" in err


def test_a_camera_that_stops_is_an_error(bundle, opened, capsys):
    code, lines, err = predict(capsys, bundle, 1)
    assert (code, len(lines), opened) == (2, 3, [(1,)]) and "no more frames" in err


def test_a_pipeline_goes_to_gstreamer_or_is_told_that_there_is_none(bundle, opened, capsys, monkeypatch):
    pipeline = "videotestsrc ! appsink"
    monkeypatch.setattr(cv2, "getBuildInformation", lambda: "GStreamer:   NO")
    assert "without GStreamer" in predict(capsys, bundle, pipeline)[2]
    monkeypatch.setattr(cv2, "getBuildInformation", lambda: "GStreamer:   YES (1.14.5)")
    code, lines, _ = predict(capsys, bundle, pipeline)
    assert (code, len(lines), opened) == (0, 3, [(pipeline, cv2.CAP_GSTREAMER)])


def test_predict_loads_no_heavy_library(bundle, tmp_path):
    image = save(tmp_path / "part.png", photo(BRIGHT))
    command = [sys.executable, "-X", "importtime", "-m", "kdedge", "predict", bundle, image]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert done.stdout == f"{image}\tgood 100.0%\taccept\n"
    assert not re.search(r"\| +(torch|scipy|matplotlib|onnx)$", done.stderr, re.M)


def test_the_documented_loop_runs(bundle, opened, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    exec(LOOP, {})
    assert capsys.readouterr().out.split() == ["accept", "good", "reject", "defect", "accept", "good"]
    assert len(LOOP.splitlines()) == 10


def test_the_documented_acceptance_test_passes_a_good_release_only(bundle, tmp_path, monkeypatch):
    Device(monkeypatch)
    monkeypatch.chdir(tmp_path)
    exec(ACCEPTANCE, snippet := {})
    (test,) = (value for name, value in snippet.items() if name.startswith("test_"))
    photos(tmp_path / "parts", defect=[DARK] * 60, good=[BRIGHT] * 30)
    test()
    photos(tmp_path / "parts", defect=[BRIGHT] * 5)
    with pytest.raises(AssertionError, match="FAIL"):
        test()


@pytest.mark.parametrize("times, threads", [((0.3, 0.4), 1), ((0.3, 0.29), 1), ((0.8, 0.5), 4), ((20, 21), 4)])
def test_more_threads_are_taken_only_where_they_pay(tmp_path, monkeypatch, times, threads):
    monkeypatch.setattr("kdedge.edge.backends.onnx_backend.usable_cores", lambda: 16)
    monkeypatch.setattr("kdedge.edge.backends.onnx_backend.median_ms", lambda *_, **__: times)
    assert Classifier(tiny_bundle(tmp_path))._backend.threads == threads
    assert Classifier(tmp_path, threads=2)._backend.threads == 2
