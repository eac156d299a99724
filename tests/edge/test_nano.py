"""kdedge.pyz under the original Nano's Python 3.6 and OpenCV 4.1.1, with LANG=C."""

import json
import sys
import zipfile

import cv2
import numpy as np
import pytest
from PIL import Image

from kdedge import Classifier
from kdedge.edge.images.decode import read_image
from kdedge.edge.images.pixels import Preprocess, to_pixels
from kdedge.export.bundling.half import to_half
from kdedge.export.bundling.int8 import quantise
from kdedge.files import read_json, sha256
from tests.device import doubles_folder, full_bundle, installed, parts, run, write_files
from tests.doubles.cuda import NANO
from tests.export.test_graphs import PIXELS, network
from tests.tiny import tiny_bundle

CLASSES = ("划痕", "Riß & Öl")
LIMITS = ("--min-accuracy", "99", "--confidence", "0", "--duration", "0.05")
# ONNX Runtime 1.10 needs a newer NumPy than JetPack's, so there the double works the tiny network out itself.
BY_HAND = (
    "lambda _: ([('pixels', (1, 1, 16, 16)), ('logits', (1, 2))], lambda x: (x.mean(axis=(2, 3)) - 128) * [-0.1, 0.1])"
)


@pytest.fixture
def python():
    return installed("py36/bin/python")


@pytest.fixture(scope="module")
def pictures(tmp_path_factory):
    folder, random = tmp_path_factory.mktemp("pictures"), np.random.RandomState(0)
    for name, shape, kind in [
        ("划痕 1.png", (301, 299), np.uint8),
        ("colour.png", (1023, 1281, 3), np.uint8),
        ("large.bmp", (2048, 2448), np.uint8),
        ("narrow.tif", (37, 3001), np.uint8),
        ("small.bmp", (5, 7, 3), np.uint8),
        ("deep.png", (333, 517), np.uint16),
        ("deep colour.tif", (131, 97, 3), np.uint16),
        ("grey.jpg", (201, 155), np.uint8),
        ("colour.jpg", (201, 155, 3), np.uint8),
    ]:
        cv2.imwrite(str(folder / name), random.randint(0, np.iinfo(kind).max, shape, kind))
    exif = Image.Exif()
    exif[0x0112] = 6
    colour = Image.fromarray(random.randint(0, 255, (48, 80, 3), np.uint8))
    for name in ("turned.jpg", "turned.png"):
        colour.save(folder / name, exif=exif)
    for mode, name in [("P", "palette.png"), ("LA", "grey alpha.png"), ("RGBA", "alpha.png"), ("CMYK", "cmyk.jpg")]:
        colour.convert(mode).save(folder / name)
    colour.save(folder / "lossless.webp", lossless=True)
    return folder


def output(done, code=0):
    assert done.returncode == code, done.stderr
    return done.stdout


def test_every_module_imports_with_nothing_but_jetpacks_numpy_and_opencv(python, tmp_path):
    pyz = tiny_bundle(tmp_path) / "kdedge.pyz"
    files = [name for name in zipfile.ZipFile(pyz).namelist() if name.endswith(".py") and "__main__" not in name]
    names = [name[:-3].replace("/__init__", "").replace("/", ".") for name in files]
    code = f"import sys, cv2, numpy, {', '.join(names)}; print(sys.version[:3], numpy.__version__, cv2.__version__)"
    assert len(names) > 30
    assert (
        output(run(python, "-c", code, cwd=tmp_path, PYTHONPATH=f"{pyz}:{installed('numpy13')}"))
        == "3.6 1.13.3 4.1.1\n"
    )


def test_the_network_gets_the_workstations_bytes(python, pictures, tmp_path):
    inputs = [(64, 64, 1), (96, 40, 3, 60000), (224, 224, 3)]
    code = (
        "import os, sys\nfrom kdedge.edge.images.decode import read_image\nfrom kdedge.edge.images.pixels import *\n"
        "from kdedge.files import sha256\n"
        "for path in sys.argv[1:]:\n"
        f"    print(*[sha256(to_pixels(read_image(path), Preprocess(*s)).tobytes()) for s in {inputs}])"
    )
    paths, pyz = sorted(pictures.iterdir()), tiny_bundle(tmp_path) / "kdedge.pyz"
    done = run(python, "-c", code, *paths, cwd=tmp_path, PYTHONPATH=f"{pyz}:{installed('numpy13')}")
    there = {path.name: line.split() for path, line in zip(paths, output(done).splitlines())}
    here = {
        path.name: [sha256(to_pixels(read_image(path), Preprocess(*s)).tobytes()) for s in inputs] for path in paths
    }
    assert [name for name in here if here[name] != there[name]] == []


@pytest.mark.parametrize("precision", ["fp32", "fp16", "int8"])
def test_onnx_runtime_1_10_gives_the_workstations_answers(python, pictures, tmp_path, precision):
    graph = network()
    int8, _ = quantise(graph, PIXELS, PIXELS, bool)
    graphs = {"fp32": graph, "fp16": to_half(graph), "int8": int8}
    bundle = tiny_bundle(tmp_path / "Prüfung", CLASSES, CLASSES[1:], preprocess=Preprocess(8, 8, 1), graphs=graphs)
    done = run(python, bundle / "kdedge.pyz", "predict", bundle, pictures, "--json", "--precision", precision)
    answers = [json.loads(line) for line in output(done).splitlines()]
    assert [answer["path"] for answer in answers] == sorted(map(str, pictures.iterdir()))
    classifier = Classifier(bundle, precision=precision, threads=1)
    for answer in answers:
        expected = classifier.predict(answer["path"])
        assert (answer["label"], answer["accepted"]) == (expected.label, expected.accepted)
        assert answer["probabilities"] == pytest.approx(
            expected.probabilities, abs=1e-5 if precision == "fp32" else 0.01
        )


def test_bench_compare_and_doctor_run_and_keep_names_intact(python, tmp_path):
    bundle = tiny_bundle(tmp_path / "Prüfung", CLASSES, CLASSES[1:])
    data, pyz = parts(tmp_path / "零件", *CLASSES), bundle / "kdedge.pyz"
    files = ("--junit", tmp_path / "junit.xml", "--csv", tmp_path / "answers.csv")
    for interpreter, name in ((sys.executable, "here.json"), (python, "there.json")):
        done = run(interpreter, pyz, "bench", bundle, data, *LIMITS, "--report", tmp_path / name, *files)
        assert "PASS" in output(done)
    here, there = read_json(tmp_path / "here.json"), read_json(tmp_path / "there.json")
    assert there["machine"]["python"].startswith("3.6")
    for key in ("verdict", "accuracy", "images", "release_id", "data", "checks"):
        assert here[key] == there[key]
    assert CLASSES[0] in (tmp_path / "answers.csv").read_text(encoding="utf-8")
    assert CLASSES[0] in output(run(python, pyz, "predict", bundle, data / "test" / CLASSES[0] / "0.png"))
    assert " 0 changed of the 8 " in output(
        run(python, pyz, "compare", tmp_path / "here.json", tmp_path / "there.json")
    )
    assert "1.10.0" in output(run(python, pyz, "doctor"))


def test_without_tensorrt_the_commands_exit_2_and_say_what_to_install(python, tmp_path):
    bundle, data = tiny_bundle(tmp_path / "bundle"), parts(tmp_path / "data")
    for command in (["export", "--trt"], ["bench", bundle, data, "--backend", "tensorrt", *LIMITS]):
        done = run(python, bundle / "kdedge.pyz", *command)
        assert output(done, 2) == ""
        assert "pip install tensorrt" in done.stderr and "Traceback" not in done.stderr


def test_a_nano_with_only_jetpacks_packages_goes_from_bundle_to_verdict(python, tmp_path):
    bundle, data = full_bundle(tmp_path / "Prüfung"), parts(tmp_path / "data")
    path = f"{doubles_folder(tmp_path / 'doubles', '8.2.1.9', NANO, BY_HAND)}:{installed('numpy13')}"

    def kdedge(*arguments):
        return run(python, bundle / "kdedge.pyz", *arguments, cwd=tmp_path, PYTHONPATH=path)

    refused = kdedge("export", "--trt", "--precision", "int8")
    assert refused.returncode == 2 and "FP16" in refused.stderr
    report = json.loads(output(kdedge("doctor", "--self-test", bundle, "--json")))
    assert [each["status"] for each in report["findings"][-4:]] == ["ok", "ok", "ok", "absent"]  # GPU, then engines
    assert not (bundle / "engines").exists()
    assert "fp16" in output(kdedge("export", "--trt")).lower()
    for name in ("a.json", "b.json"):
        assert "PASS" in output(kdedge("bench", bundle, data, *LIMITS, "--report", name))
    assert [read_json(tmp_path / "a.json")[key] for key in ("backend", "precision")] == ["tensorrt", "fp16"]
    assert "PASS" in output(kdedge("compare", "a.json", "b.json", "--margin", "99"))
    line = "import sys; from kdedge import Classifier; c = Classifier(sys.argv[1]); print(c.predict(sys.argv[2]).label)"
    done = run(
        python,
        "-c",
        line,
        bundle,
        data / "test/defect/0.png",
        cwd=tmp_path,
        PYTHONPATH=f"{bundle / 'kdedge.pyz'}:{path}",
    )
    assert (output(done), done.stderr) == ("defect\n", "")


def test_doctor_survives_a_numpy_that_crashes_and_imports_nothing_from_the_current_folder(python, tmp_path):
    bundle = write_files(tiny_bundle(tmp_path / "bundle"), {"tensorrt.py": "open('ran', 'w')"})
    site = write_files(tmp_path / "site", {"numpy.py": "import os; os.kill(os.getpid(), 4)"})
    assert "numpy==1.19.4" in output(run(python, "kdedge.pyz", "doctor", cwd=bundle, PYTHONPATH=site), 1)
    assert not (bundle / "ran").exists()
