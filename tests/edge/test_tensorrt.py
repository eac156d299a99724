import gc
import logging
import os
import shutil
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from kdedge import Classifier, KdedgeError
from kdedge.bench import timing
from kdedge.cli import main
from kdedge.edge import board
from kdedge.edge.backends import engines, trt_session
from kdedge.edge.images.pixels import Preprocess
from kdedge.export import build_engine, engine, engine_plan, export
from kdedge.export.bundling.qdq import Quantiser
from kdedge.files import read_json, sha256, write_json
from tests.device import full_bundle, parts, plug_in, write_files
from tests.doubles.cuda import NANO, ORIN
from tests.export.test_graphs import PIXELS, separable
from tests.photos import photo
from tests.tiny import tiny_bundle

RELEASES = ["8.0.1.6", "8.2.1.9", "8.5.2.2", "8.6.2", "10.3.0", "10.16.1", "11.4.0"]
DARK, BRIGHT = np.full((16, 16), 40, np.uint8), np.full((16, 16), 200, np.uint8)


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(engine, "TIMED_FRAMES", 5)
    monkeypatch.setattr(trt_session, "TRIAL_SECONDS", 0)
    monkeypatch.setattr(timing, "PLENTY", 20)
    # The CLI gives kdedge's log a handler of its own, and caplog listens at the root.
    monkeypatch.setattr(logging.getLogger("kdedge"), "handlers", [])
    monkeypatch.setattr(logging.getLogger("kdedge"), "propagate", True)


@pytest.fixture
def bundle(tmp_path):
    return full_bundle(tmp_path / "bundle")


def gate(bundle, *options):
    report = bundle.parent / "report.json"
    limits = ["--min-accuracy", "99", "--confidence", "0", "--duration", "0.05"]
    code = main(["bench", str(bundle), str(parts(bundle.parent / "data")), "--report", str(report), *limits, *options])
    return code, read_json(report) if report.exists() else None


@pytest.mark.parametrize("precision", ["fp32", "fp16", "int8"])
@pytest.mark.parametrize("release", RELEASES)
def test_every_version_builds_loads_and_gates_the_precision_that_it_reports(monkeypatch, bundle, release, precision):
    bench = plug_in(monkeypatch, release, ORIN)
    record = build_engine(bundle, precision)
    (built,) = bench.builds
    assert built.precision == record["precision"] == precision
    assert built.half_graph == (precision != "fp32" and release.startswith("11"))
    assert not built.tactics & {"CUDNN", "CUBLAS", "CUBLAS_LT"}
    assert ("JIT_CONVOLUTIONS" in built.tactics) == (release not in RELEASES[:2])
    assert ("TF32" in built.flags) == (precision != "fp32")
    assert ("FP16" in built.flags) == (precision != "fp32" and not release.startswith("11"))
    assert 256 << 20 <= built.workspace <= ORIN["memory_mb"] << 18
    assert (record["tensorrt"], record["gpu"], record["sm"]) == (release, "Orin", "8.7")
    with Classifier(bundle) as classifier:
        assert classifier.infer(BRIGHT[None]).logits == pytest.approx([-7.2, 7.2], abs=0.1)
        assert classifier.predict(DARK).accepted is False
    code, report = gate(bundle)
    assert (code, report["verdict"], report["backend"], report["precision"]) == (0, "PASS", "tensorrt", precision)


@pytest.mark.parametrize("release", RELEASES[:2])
def test_the_original_nano_gets_fp16_and_is_told_why(monkeypatch, bundle, caplog, release):
    bench = plug_in(monkeypatch, release, NANO)
    with pytest.raises(KdedgeError, match="no fast INT8.*FP16"):
        build_engine(bundle, "int8")
    assert not bench.builds
    with caplog.at_level(logging.INFO, "kdedge"):
        assert build_engine(bundle)["precision"] == "fp16"
    assert "no fast INT8" in caplog.text
    assert gate(bundle)[1]["precision"] == "fp16"


@pytest.mark.parametrize(("slow", "fast"), [("fp16", "int8"), ("int8", "fp16")])
def test_auto_takes_what_is_faster_on_this_board(monkeypatch, bundle, slow, fast):
    plug_in(monkeypatch, "10.3.0", ORIN).delay[slow] = 0.03
    assert build_engine(bundle)["precision"] == Classifier(bundle).precision == fast
    assert Classifier(bundle, precision=slow).precision == slow


def test_auto_neither_builds_nor_loads_a_precision_that_loses_accuracy(monkeypatch, tmp_path):
    bundle = full_bundle(tmp_path, int8="it adds an escape")
    plug_in(monkeypatch, "10.3.0", ORIN).delay["fp16"] = 0.01
    build_engine(bundle, "int8")
    with pytest.raises(KdedgeError, match="never takes"):
        Classifier(bundle)
    build_engine(bundle, "fp16")
    assert Classifier(bundle).precision == "fp16"
    assert Classifier(bundle, precision="int8").precision == "int8"
    assert build_engine(bundle)["precision"] == "fp16"


@pytest.mark.parametrize("fault", [[3.0, -3.0], np.nan, np.inf])
def test_an_engine_that_disagrees_is_never_stored(monkeypatch, bundle, fault):
    plug_in(monkeypatch, "8.6.2", ORIN).distort.update(fp16=fault, int8=fault)
    with pytest.raises(KdedgeError, match="disagrees"):
        build_engine(bundle, "fp16")
    assert not list(bundle.glob("engines/*.engine"))
    assert build_engine(bundle)["precision"] == "fp32"


def test_an_engine_is_checked_again_when_it_is_loaded(monkeypatch, bundle):
    bench = plug_in(monkeypatch, "8.2.1", NANO)
    build_engine(bundle)
    bench.distort["fp16"] = 5
    with pytest.raises(KdedgeError, match="disagrees.*rebuild"):
        Classifier(bundle)
    assert not bench.cuda.allocations


def forge(bundle):
    record = read_json(bundle / "engines/fp16.json") | {"sha256": sha256(b"junk")}
    write_json(bundle / "engines/fp16.json", record)
    (bundle / f"engines/fp16-{record['sha256'][:12]}.engine").write_bytes(b"junk")


def another_board(root, patch):
    patch.setattr(board, "ROOT", write_files(root, {"proc/device-tree/model": "Jetson TX1\0"}))
    plug_in(patch, "8.2.1", NANO)


CHANGES = {
    "another model": lambda bundle, patch: full_bundle(bundle, weight=0.1001),
    "was replaced": lambda bundle, patch: (bundle / "model.onnx").write_bytes(b"new weights"),
    "tensorrt 8.2.1, and this is 8.2.3": lambda bundle, patch: plug_in(patch, "8.2.3", NANO),
    "this is Orin": lambda bundle, patch: plug_in(patch, "8.2.1", ORIN),
    "multiprocessors 1, and this is 2": lambda bundle, patch: plug_in(patch, "8.2.1", NANO | {"multiprocessors": 2}),
    "this is Jetson TX1": lambda bundle, patch: another_board(bundle.parent, patch),
    "damaged or was replaced": lambda bundle, patch: next(bundle.glob("engines/*.engine")).write_bytes(b"cut"),
    "is missing": lambda bundle, patch: next(bundle.glob("engines/*.engine")).unlink(),
    "no finished engine": lambda bundle, patch: (bundle / "engines/fp16.json").unlink(),
    "is damaged": lambda bundle, patch: (bundle / "engines/fp16.json").write_text('{"format": 1}'),
    "another version or device": lambda bundle, patch: forge(bundle),
}


@pytest.mark.parametrize("message", CHANGES)
def test_a_stale_or_foreign_engine_is_refused_with_the_command(monkeypatch, bundle, message):
    plug_in(monkeypatch, "8.2.1", NANO)
    build_engine(bundle)
    CHANGES[message](bundle, monkeypatch)
    with pytest.raises(KdedgeError, match=f"{message}.*rebuild.*kdedge export {bundle} --trt"):
        Classifier(bundle)
    assert gate(bundle) == (2, None)


def test_a_rebuild_clears_the_engines_of_another_board(monkeypatch, bundle):
    plug_in(monkeypatch, "10.3.0", ORIN).delay["fp16"] = 0.01
    build_engine(bundle)
    plug_in(monkeypatch, "8.2.1", NANO).delay["fp16"] = 0.01
    record = build_engine(bundle, "fp16")
    assert list(bundle.glob("engines/*.engine")) == [Path(record["path"])]
    assert Classifier(bundle).engine["gpu"] == NANO["name"]


@pytest.mark.parametrize("when", ["building", "saving"])
def test_an_interrupted_build_leaves_the_old_engine_whole(monkeypatch, bundle, when):
    bench = plug_in(monkeypatch, "8.2.1", NANO)
    old = build_engine(bundle)
    if when == "building":
        bench.building = lambda: os.kill(os.getpid(), signal.SIGINT)
    else:
        monkeypatch.setattr(engines, "write_json", lambda *_: signal.default_int_handler(signal.SIGINT, None))
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored
    try:
        with pytest.raises(KeyboardInterrupt):
            build_engine(bundle)
    finally:
        assert signal.signal(signal.SIGINT, previous) is signal.default_int_handler
    assert len(bench.builds) == 2, "the interrupt was raised inside TensorRT"
    assert Classifier(bundle).engine == old
    assert not bench.cuda.Context.get_current()


def test_a_build_shows_progress_and_reuses_a_sound_timing_cache(monkeypatch, bundle, caplog):
    bench = plug_in(monkeypatch, "8.0.1", NANO)
    monkeypatch.setattr(engine_plan, "HEARTBEAT_SECONDS", 0.005)
    bench.building = lambda: time.sleep(0.1)
    with caplog.at_level(logging.INFO, "kdedge"):
        build_engine(bundle, workspace_mb=100)
    assert "s so far" in caplog.text
    build_engine(bundle)
    next(bundle.glob("engines/*.cache")).write_bytes(b"damaged")
    build_engine(bundle)
    assert [build.cached for build in bench.builds] == [False, True, False]
    assert bench.builds[0].workspace == 100 << 20
    with pytest.raises(KdedgeError, match="3964 MB"):
        build_engine(bundle, workspace_mb=4000)


def test_failures_carry_tensorrts_own_words(monkeypatch, bundle):
    bench = plug_in(monkeypatch, "8.2.1", NANO)
    bench.capturable = False
    build_engine(bundle)
    classifier = Classifier(bundle)
    bench.parse_error, bench.launches = "In node 3: no importer", False
    with pytest.raises(KdedgeError, match="In node 3: no importer"):
        build_engine(bundle)
    with pytest.raises(KdedgeError, match="the launch failed"):
        classifier.predict(DARK)  # and not the answer for the frame before


def test_two_threads_never_get_each_others_results(monkeypatch, bundle):
    bench = plug_in(monkeypatch, "10.3.0", ORIN)
    build_engine(bundle, "fp32")
    classifier = Classifier(bundle)
    made = bench.cuda.made

    def answers(frame):
        return {tuple(logits) for logits in [classifier.infer(frame[None]).logits for _ in range(1000)]}

    with ThreadPoolExecutor(2) as pool:
        (dark,), (bright,) = pool.map(answers, [DARK, BRIGHT])
    assert (*dark, *bright) == pytest.approx([8.8, -8.8, -7.2, 7.2], abs=1e-4)
    assert bench.cuda.made == made, "buffers are allocated once"


def test_the_clock_stops_when_the_result_is_on_the_host(monkeypatch, bundle):
    bench = plug_in(monkeypatch, "8.2.1", NANO)
    build_engine(bundle)
    bench.delay["fp16"] = 0.005  # a launch returns at once, and the work is done when the stream is waited for
    code, report = gate(bundle, "--min-fps", "400")
    assert (code, report["accuracy"]) == (1, 100)
    assert report["latency_ms"]["p50"] >= 5


@pytest.mark.parametrize("missing", ["tensorrt", "pycuda.driver"])
@pytest.mark.parametrize("backend", ["tensorrt", "auto"])
def test_without_tensorrt_there_is_an_error_and_no_verdict(monkeypatch, bundle, capsys, missing, backend):
    plug_in(monkeypatch, "8.2.1", NANO)
    build_engine(bundle)
    monkeypatch.setitem(sys.modules, missing, None)
    assert gate(bundle, "--backend", backend) == (2, None)
    output = capsys.readouterr()
    assert "pip install" in output.err and "PASS" not in output.out


def test_closing_or_dropping_a_classifier_frees_the_gpu_inside_its_context(monkeypatch, bundle):
    cuda = plug_in(monkeypatch, "11.4.0", ORIN).cuda
    build_engine(bundle, "fp16")
    closed, dropped = Classifier(bundle), Classifier(bundle)
    with pytest.raises(KdedgeError, match="shape"):
        closed.infer(DARK[None, :1])  # NumPy would broadcast it
    closed.close()
    closed.close()
    with pytest.raises(KdedgeError, match="closed"):
        closed.predict(DARK)
    del dropped
    gc.collect()
    assert (len(cuda.allocations), len(cuda.streams), len(cuda.library.graphs), cuda.freed_without_context) == (0,) * 4


def test_tensorrt_7_is_refused(monkeypatch, bundle):
    plug_in(monkeypatch, "7.1.3", NANO)
    with pytest.raises(KdedgeError, match="JetPack 4.6"):
        build_engine(bundle)


def test_an_engine_whose_record_names_no_board_still_loads(monkeypatch, bundle):
    plug_in(monkeypatch, "8.2.1", NANO)
    record = build_engine(bundle)
    write_json(bundle / "engines/fp16.json", {key: record[key] for key in record if key not in engines.LATER_KEYS})
    assert Classifier(bundle).predict(DARK).label == "defect"


def test_a_build_in_a_low_power_mode_says_to_change_it_first(monkeypatch, bundle, caplog):
    modes = "< POWER_MODEL ID=0 NAME=15W >\n< POWER_MODEL ID=1 NAME=7W >\n"
    files = {"etc/nvpmodel.conf": modes, "var/lib/nvpmodel/status": "pmode:0001"}
    monkeypatch.setattr(board, "ROOT", write_files(bundle.parent, files))
    plug_in(monkeypatch, "10.3.0", ORIN)
    build_engine(bundle, "fp16")
    assert "sudo nvpmodel -m 0" in caplog.text


def test_a_network_that_needs_cudnn_is_built_with_it(monkeypatch, bundle):
    bench = plug_in(monkeypatch, "8.2.1", NANO)
    bench.needs_cudnn = True
    assert build_engine(bundle)["precision"] == "fp16"
    assert [build.tactics for build in bench.builds] == [{"CUDNN", "CUBLAS", "CUBLAS_LT"}]


@pytest.mark.parametrize("release", ["8.5.2.2", "11.4.0"])
def test_int8_builds_with_depthwise_layers_and_without_half_where_that_overflows(monkeypatch, tmp_path, release):
    quantiser = Quantiser(separable(), PIXELS)
    graphs = {"fp32": separable(), "int8": quantiser.graph(quantiser.layers)}
    bench = plug_in(monkeypatch, release, ORIN)
    assert build_engine(tiny_bundle(tmp_path, preprocess=Preprocess(8, 8, 1), graphs=graphs))["precision"] == "int8"
    assert "FP16" not in bench.builds[0].flags and not bench.builds[0].half_graph


@pytest.mark.parametrize("release", ["8.0.1.6", "10.3.0"])
def test_a_cuda_graph_is_replayed_where_it_is_faster(monkeypatch, bundle, release):
    bench = plug_in(monkeypatch, release, ORIN)
    bench.launch_seconds = 0.01
    assert build_engine(bundle, "fp32")["launch_ms"]["plain"] >= 10
    classifier = Classifier(bundle)
    bench.launches = False  # only a replay can answer now
    assert [classifier.predict(frame).label for frame in (DARK, BRIGHT, DARK)] == ["defect", "good", "defect"]
    bench.cuda.library.fault = "no launch"
    with pytest.raises(KdedgeError, match="cuGraphLaunch"):
        classifier.predict(BRIGHT)  # and not the answer for the frame before


@pytest.mark.parametrize("fault", ["no capture", "engine waits", "no instance", "no launch", "empty", "slow"])
def test_a_cuda_graph_that_fails_differs_or_is_slower_is_not_used(monkeypatch, bundle, fault):
    bench = plug_in(monkeypatch, "8.2.1", NANO)
    library = bench.cuda.library
    library.fault, bench.capturable, bench.launch_seconds = fault, fault != "engine waits", 0.002 * (fault != "slow")
    build_engine(bundle)
    with Classifier(bundle) as classifier:
        library.launches = 0
        assert [classifier.predict(frame).label for frame in (DARK, BRIGHT)] == ["defect", "good"]
    assert (library.launches, library.graphs) == (0, {})


@pytest.fixture(scope="module")
def exported(trained, tmp_path_factory):
    return export(trained.folder, tmp_path_factory.mktemp("exported") / "bundle", "student", int8=True).folder


@pytest.mark.parametrize("release", ["8.0.1.6", "8.5.2.2", "10.3.0", "11.4.0"])
def test_a_trained_models_engines_give_both_outputs_and_are_checked_on_both(monkeypatch, exported, tmp_path, release):
    bundle, bench = shutil.copytree(exported, tmp_path / "bundle"), plug_in(monkeypatch, release, ORIN)
    bench.launch_seconds = 0.002
    for precision in ("fp32", "fp16", "int8"):
        build_engine(bundle, precision)
        gpu, cpu = (Classifier(bundle, backend, precision, 1) for backend in ("tensorrt", "onnxruntime"))
        pixels = gpu.prepare(photo(0))[0]
        for found, expected in zip(gpu.infer(pixels)[:2], cpu.infer(pixels)):
            assert found == pytest.approx(expected, rel=0.05, abs=0.05)
    bench.distort["distance"] = np.inf
    with pytest.raises(KdedgeError, match="`distance` is off"):
        Classifier(bundle)
