import json
import operator
import re
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np
import pytest

from kdedge import Classifier, KdedgeError, Stream
from kdedge.cli import main
from kdedge.edge.feeds import watch
from kdedge.edge.feeds.ahead import ahead
from kdedge.edge.images.pixels import Preprocess
from tests.device import installed
from tests.gating import BRIGHT, DARK, Device, photo, photos, save
from tests.photos import photo as part_photo
from tests.tiny import tiny_bundle

LOOP, HOOK, DRIFT, *_, ACCEPTANCE = re.findall(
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


class Camera:
    """In place of OpenCV's capture: a frame every `period` seconds, queued until it is read, and then no more."""

    def __init__(self, monkeypatch, frames, period=0.02):
        self.frames, self.period, self.asked = iter(frames), period, []
        monkeypatch.setattr(cv2, "VideoCapture", lambda *source: self.asked.append(source) or self)

    def read(self):
        time.sleep(self.period)
        frame = next(self.frames, None)
        return frame is not None, frame

    def release(self):
        self.frames = iter(())


def shots(*levels):
    return [photo(level, (16, 16, 3)) for level in levels]


def test_a_slow_program_gets_the_newest_frame_and_the_count_of_those_dropped(monkeypatch, video):
    assert [(frame.number, frame.dropped) for frame in Stream(video) if not time.sleep(0.05)] == [
        (0, 0),
        (1, 0),
        (2, 0),
    ]
    frames, taken = shots(*[BRIGHT] * 30), []
    camera = Camera(monkeypatch, frames, 0.002)
    with pytest.raises(KdedgeError, match="no more frames"):
        for frame in Stream(0):
            taken.append(frame)
            while operator.length_hint(camera.frames):
                time.sleep(0.02)
            time.sleep(0.02)
    assert taken[-1].image is frames[-1] and len(taken) <= 3 and len(taken) + sum(each.dropped for each in taken) == 30


@pytest.mark.parametrize("source, code", [("1", 2), ("v4l2src ! appsink", 2), ("filesrc location=a.mp4 ! appsink", 0)])
def test_a_camera_that_stops_is_an_error_and_a_file_that_ends_is_not(bundle, capsys, monkeypatch, source, code):
    monkeypatch.setattr(cv2, "getBuildInformation", lambda: "GStreamer:   YES (1.14.5)")
    camera = Camera(monkeypatch, shots(BRIGHT, DARK, BRIGHT))
    found, lines, err = predict(capsys, bundle, source)
    assert (found, lines[-1]["frame"], "no more frames" in err) == (code, 2, bool(code))
    assert camera.asked == [(1,) if source == "1" else (source, cv2.CAP_GSTREAMER)]


def test_a_camera_is_opened_before_the_model_loads(tmp_path, capsys, monkeypatch):
    camera = Camera(monkeypatch, [])
    assert predict(capsys, tmp_path / "no bundle", 0)[0] == 2 and camera.asked == [(0,)]


def test_a_frozen_camera_gets_a_reason(bundle, capsys, monkeypatch):
    Camera(monkeypatch, shots(BRIGHT) * 6)
    lines = predict(capsys, bundle, 0)[1]
    assert not lines[-1]["accepted"] and lines[-1]["reason"] == "frozen: the camera has sent the same picture 6 times"


def test_a_pipeline_is_told_when_there_is_no_gstreamer(bundle, capsys, monkeypatch):
    monkeypatch.setattr(cv2, "getBuildInformation", lambda: "GStreamer:   NO")
    assert "without GStreamer" in predict(capsys, bundle, "videotestsrc ! appsink")[2]


@pytest.fixture(params=["workstation", "nano"])
def start(request, bundle):
    """Start `predict --json` from the zipapp. Returns the process, and a function that waits for its next line."""
    python, processes = sys.executable if request.param == "workstation" else installed("py36/bin/python"), []

    def started(*arguments):
        command = [
            "timeout",
            "--foreground",
            "60",
            python,
            bundle / "kdedge.pyz",
            "predict",
            bundle,
            *arguments,
            "--json",
        ]
        processes.append(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE))
        return processes[-1], lambda: json.loads(processes[-1].stdout.readline())

    yield started
    for process in processes:
        process.terminate()
        process.communicate()


def test_each_path_on_standard_input_is_answered_before_the_next(start, tmp_path):
    process, next_line = start("-")
    unreadable = [(tmp_path / name, False) for name in ("missing.png", "a.png\0")]
    for path, accepted in (*unreadable, (save(tmp_path / "划痕 1.png", photo(BRIGHT)), True)):
        process.stdin.write(bytes(path) + b"\r\n\n")
        process.stdin.flush()
        line = next_line()
        assert (line["path"], line["accepted"], line["drift"]) == (str(path), accepted, [])
        assert abs(datetime.fromisoformat(line["time"]).timestamp() - time.time()) < 60
    assert process.communicate()[0] == b"" and process.returncode == 2


def test_a_watched_folder_gives_each_image_once_and_whole(start, tmp_path):
    folder = save(tmp_path / "camera/first.png", photo(BRIGHT)).parent
    _, next_line = start(folder, "--watch")
    assert next_line()["path"].endswith("first.png")
    content = cv2.imencode(".jpg", photo(DARK, (64, 64)))[1].tobytes()
    (folder / "slow.jpg").write_bytes(content[:-200])
    (folder / "first.png").rename(folder / "renamed.png")
    (folder / "renamed.png").touch()
    time.sleep(0.4)
    save(folder / "day 2/second.png", photo(BRIGHT))
    assert next_line()["path"].endswith("second.png")
    (folder / "slow.jpg").write_bytes(content)
    assert next_line()["label"] == "defect"
    save(folder / "renamed.png", photo(DARK))  # another part under a name that was used
    line = next_line()
    assert (Path(line["path"]).name, line["accepted"]) == ("renamed.png", False)


def test_what_is_moved_during_a_listing_neither_stops_the_watch_nor_comes_twice(tmp_path, monkeypatch):
    first = str(save(tmp_path / "first.png", photo(BRIGHT)))
    arrivals = watch.watch([str(tmp_path)])
    assert next(arrivals).path == first
    second, listing = str(save(tmp_path / "second.png", photo(DARK))), watch.find_images
    mishaps = [lambda folder: [], lambda folder: listing(folder + "/gone")]
    monkeypatch.setattr(watch, "find_images", lambda folder: (mishaps.pop() if mishaps else listing)(folder))
    assert next(arrivals).path == second


def test_frames_worth_labelling_are_kept_under_a_cap(start, tmp_path):
    data = photos(tmp_path / "data", a=[DARK, BRIGHT, 131])
    save(data / "a/deep.png", photo(BRIGHT).astype(np.uint16) * 257)
    start(data, "--keep", tmp_path / "kept")[0].communicate()
    kept = {path.parent.name: path.read_bytes() for path in tmp_path.glob("kept/*/*")}
    names = {"rejected": "000.png", "borderline": "002.png", "unfamiliar": "deep.png"}
    assert kept == {kind: (data / "a" / name).read_bytes() for kind, name in names.items()}
    start(photos(tmp_path / "more", a=[DARK] * 50), "--keep", tmp_path / "kept", "--keep-mb=0.005")[0].communicate()
    assert 4000 < sum(path.stat().st_size for path in tmp_path.glob("kept/*/*")) <= 5000


def test_a_stalled_disk_delays_no_decision(bundle, tmp_path, monkeypatch):
    decided, shown = threading.Event(), []
    monkeypatch.setattr("kdedge.edge.feeds.keep.write_bytes", lambda *_: shown.append(decided.wait(30)))
    monkeypatch.setattr(
        "kdedge.cli.predict._show_text", lambda path, *_, **__: path.endswith("4.png") and decided.set()
    )
    assert main(["predict", str(bundle), str(photos(tmp_path / "data", a=[DARK] * 5)), f"--keep={tmp_path}/kept"]) == 0
    assert shown == [True] * 5


def test_predict_reports_drift(exported, tmp_path, capsys):
    for number in range(220):
        save(tmp_path / f"{number}.png", np.uint8(0.7 * part_photo(number)))
    _, lines, err = predict(capsys, exported, tmp_path, "--json")
    assert lines[0]["drift"] == [] and "brightness" in lines[-1]["drift"] and err.count("Drift: brightness") == 1


def test_predict_loads_no_heavy_library(bundle, tmp_path):
    image = save(tmp_path / "part.png", photo(BRIGHT))
    command = [sys.executable, "-X", "importtime", "-m", "kdedge", "predict", bundle, image]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert done.stdout == f"{image}\tgood 100.0%\taccept\n"
    assert not re.search(r"\| +(torch|scipy|matplotlib|onnx)$", done.stderr, re.M)


def test_the_documented_loop_runs(bundle, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Camera(monkeypatch, shots(BRIGHT, DARK))
    with pytest.raises(KdedgeError, match="no more frames"):
        exec(LOOP, {})
    assert capsys.readouterr().out.split()[-2:] == ["reject", "defect"]


def test_the_documented_hook_answers_a_plc_and_the_drift_example_runs(bundle, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    paths, answers = [save(tmp_path / f"{level}.png", photo(level)) for level in (BRIGHT, DARK)], []
    plc = SimpleNamespace(photos=lambda: paths, answer=lambda accept, call_operator: answers.append(accept))
    exec(HOOK.replace('"python3"', repr(sys.executable)), {"plc": plc})
    assert answers == [True, False] and len(list(tmp_path.glob("to-label/rejected/*.png"))) == 1
    exec(DRIFT, {"classifier": Classifier(bundle)})
    assert capsys.readouterr().out == "0 0.0\n"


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


@pytest.mark.parametrize("workers", [1, 3])
def test_decoding_ahead_keeps_the_order_and_takes_only_a_few_inputs_early(workers):
    taken = []
    results = ahead(abs, (taken.append(number) or -number for number in range(50)), workers)
    assert next(results) == 0 and len(taken) == workers + 1
    assert list(results) == list(range(1, 50))
