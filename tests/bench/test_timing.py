import json
import tracemalloc
from itertools import count

import pytest

from kdedge import Classifier
from kdedge.bench import Limits, bench, evaluation, timing
from kdedge.cli import main
from kdedge.edge import classifier
from kdedge.edge.backends.onnx_backend import OnnxBackend
from tests.gating import BRIGHT, DARK, Device, checks, photos
from tests.tiny import tiny_bundle


@pytest.fixture
def line(tmp_path):
    return tiny_bundle(tmp_path / "bundle"), photos(tmp_path / "data", defect=[DARK] * 3, good=[BRIGHT] * 3)


@pytest.mark.parametrize("shape", [(224, 224), (2048, 2448)])
def test_preprocessing_is_in_the_figure_and_a_stage_of_its_own(line, tmp_path, monkeypatch, shape):
    device, to_pixels = Device(monkeypatch, lambda device: 0.002), classifier.to_pixels

    def costly(frame, *rest):
        device.now += frame.size * 1e-8
        return to_pixels(frame, *rest)

    monkeypatch.setattr(classifier, "to_pixels", costly)
    report = bench(line[0], photos(tmp_path / "frames", shape, good=[BRIGHT]), duration=0.2)
    stages, resize = report["timing"]["stages_ms"], shape[0] * shape[1] * 1e-5
    assert list(stages) == ["decode", "preprocess", "inference", "decision"]
    assert (stages["preprocess"]["p50"], stages["inference"]["p50"]) == pytest.approx((resize, 2))
    assert (report["latency_ms"]["p50"], report["fps"]) == pytest.approx((resize + 2, 1000 / (resize + 2)))


def test_a_paced_run_shows_a_device_that_slows_when_idle(line, monkeypatch):
    Device(monkeypatch, lambda device: 0.03 if device.idle >= 0.1 else 0.01)
    assert bench(*line, Limits(max_latency=20))["verdict"] == "PASS"
    report = bench(*line, Limits(max_latency=20, line_rate=5))
    assert report["verdict"] == "FAIL" and report["latency_ms"]["p50"] == pytest.approx(30)
    assert report["timing"]["seconds"] == pytest.approx(473 / 5, abs=0.2) and report["timing"]["missed"] == 0


def test_deadlines_run_from_when_each_frame_was_due(line, monkeypatch):
    frames = count()
    Device(monkeypatch, lambda device: 0.52 if next(frames) == 20 else 0.05)
    report = bench(*line, Limits(line_rate=10))
    # The stall ends 520 ms after it was due, and each frame behind it makes up 50 ms: 470, 420, ... 120, then 70.
    assert report["timing"]["missed"] == 9 and report["verdict"] == "FAIL"
    assert report["timing"]["stages_ms"]["wait"]["max"] == pytest.approx(420)
    for lenient in (Limits(line_rate=10, deadline=530), Limits(line_rate=10, max_missed=10)):
        frames = count()
        assert bench(*line, lenient)["verdict"] == "PASS"


def test_a_slow_first_frame_is_cold_start_not_latency(line, monkeypatch):
    device, infer, calls = Device(monkeypatch), OnnxBackend.infer, count()

    def first_is_slow(backend, pixels):
        device.now += 1.0 * (next(calls) == 0)
        return infer(backend, pixels)

    monkeypatch.setattr(OnnxBackend, "infer", first_is_slow)
    monkeypatch.setattr(classifier, "time", type("Time", (), {"perf_counter": lambda: device.now}))
    report = bench(*line, Limits(max_latency=25))
    assert (report["cold_start_ms"], report["latency_ms"]["max"]) == pytest.approx((1000, 20))
    assert report["verdict"] == "PASS"


def test_a_speed_that_halves_is_judged_on_the_worst_window(line, monkeypatch):
    Device(monkeypatch, lambda device: 0.05 if device.now < 30 else 0.1)
    report = bench(*line, Limits(min_fps=14), duration=60)
    assert report["fps"] == pytest.approx(15, abs=0.1) and report["verdict"] == "FAIL"
    assert checks(report)["min_fps"]["observed"] == pytest.approx(10)


def test_a_short_bad_spell_is_not_lost_in_a_long_soak(line, monkeypatch):
    Device(monkeypatch, lambda device: 0.1 if 95 < device.now < 100 else 0.02)
    report = bench(*line, Limits(max_latency=50, min_fps=35), duration=200)
    assert report["latency_ms"]["p99"] < 21 and report["fps"] > 45
    assert [check["verdict"] for check in report["checks"]] == ["FAIL", "FAIL"]
    assert [check["observed"] for check in report["checks"]] == pytest.approx([30, 100], rel=0.05)


def test_frames_repeat_until_the_percentile_has_a_bound(line, monkeypatch):
    Device(monkeypatch, lambda device: 0.3)
    report = bench(*line, Limits(max_latency=400, confidence=99), duration=1)
    assert (report["timing"]["frames"], report["verdict"]) == (662, "PASS")


def test_a_soak_keeps_its_worst_readings_in_constant_memory(line, monkeypatch):
    device = Device(monkeypatch, lambda device: 0.25)
    hot = {"temperature_c": 90.0, "cpu_mhz": 500.0, "gpu_mhz": None}
    usual = {"temperature_c": 50.0, "cpu_mhz": 1400.0, "gpu_mhz": None}
    monkeypatch.setattr(timing.board, "sample", lambda: hot if 700 < device.now <= 701 else usual)
    model, frames = Classifier(line[0]), [evaluation.decode((line[1] / "good/000.png").read_bytes(), "")]
    held = []
    for seconds in (240, 1900):
        device.now = 0.0
        tracemalloc.start()
        soak = timing.Timing(Limits())
        soak.run(model, frames, seconds)
        held.append(tracemalloc.get_traced_memory()[0])
        tracemalloc.stop()
    assert held[1] < held[0] + 40_000  # eight bytes kept for each frame would be more
    points = soak.figures(evaluation.Histogram()).timeline
    assert len(points) <= 240 and points[-1]["seconds"] == 1900
    assert [point["seconds"] for point in points if hot.items() <= point.items()] == [704]


def test_frames_kept_for_timing_are_capped(line, monkeypatch):
    monkeypatch.setattr(evaluation, "FRAME_BYTES", 2 * 16 * 16)
    scored = evaluation.Evaluation(Classifier(line[0]), line[1], evaluation.Selection(), ["defect", "good"])
    scored.run()
    assert (len(scored.frames), len(scored.outcome()[0])) == (2, 6)


@pytest.mark.parametrize("call, scored, timed", [(3, 0, False), (6, 3, False), (9, 6, False), (600, 6, True)])
@pytest.mark.parametrize("limits", [[], ["--min-fps=1", "--max-latency=99", "--max-escape=99", "--min-accuracy=2"]])
def test_ctrl_c_writes_a_report_that_is_no_pass(line, tmp_path, monkeypatch, call, scored, timed, limits):
    Device(monkeypatch)
    infer, calls = OnnxBackend.infer, count()

    def interrupted(backend, pixels):
        if next(calls) == call:
            raise KeyboardInterrupt
        return infer(backend, pixels)

    monkeypatch.setattr(OnnxBackend, "infer", interrupted)
    assert main(["bench", *map(str, line), *limits, "--duration=99", f"--report={tmp_path}/r.json"]) == 3
    report = json.loads((tmp_path / "r.json").read_text())
    assert (report["images"], report["timing"] is not None, report["interrupted"]) == (scored, timed, True)
    assert {report["verdict"], *(check["verdict"] for check in report["checks"])} == {"INCONCLUSIVE"}
