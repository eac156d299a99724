"""kdedge.pyz on an emulated Cortex-A57, the original Nano's processor, against this machine's answers."""

import json
import shutil
import sys

import cv2
import numpy as np
import pytest

from kdedge.edge.parts.signature import texture_distance
from kdedge.export import export
from kdedge.files import read_json
from tests.device import installed, run
from tests.edge.test_nano import output, pictures  # noqa: F401

DIGESTS = """
import json, platform, sys
from kdedge.edge.images.decode import read_image
from kdedge.edge.images.pixels import Preprocess, to_pixels
from kdedge.files import sha256

def digests(frame):
    inputs = [to_pixels(frame, Preprocess(*each)) for each in [(64, 64, 1), (96, 40, 3, 60000), (224, 224, 3)]]
    return [sha256(array.tobytes()) for array in [frame, *inputs]]

print(json.dumps([platform.machine(), {path: digests(read_image(path)) for path in sys.argv[1:]}]))
"""
SIGNATURES = """
import sys, numpy
from kdedge.edge.images.decode import read_image
from kdedge.edge.parts.signature import signatures, thumbnail

numpy.savez("signatures", *signatures(numpy.array([thumbnail(read_image(path)) for path in sys.argv[1:]])))
"""


@pytest.fixture(scope="module")
def bundle(trained, tmp_path_factory):
    return export(trained.folder, tmp_path_factory.mktemp("arm") / "bundle", "student").folder


@pytest.fixture
def both(bundle, tmp_path):
    """Runs Python with the same arguments here and on Arm, each in a folder of that name."""
    arm, pyz = installed("arm"), bundle / "kdedge.pyz"
    root = arm / "root"
    emulated = [arm / "usr/bin/qemu-aarch64-static", "-cpu", "cortex-a57", "-L", root, root / "usr/bin/python3.11"]
    for name in ("here", "arm"):
        (tmp_path / name).mkdir()
    return lambda *arguments: (
        output(run(sys.executable, *arguments, cwd=tmp_path / "here", PYTHONPATH=pyz)),
        output(
            run(*emulated, *arguments, cwd=tmp_path / "arm", PYTHONHOME=root / "usr", PYTHONPATH=f"{pyz}:{arm}/site")
        ),
    )


def test_decoding_and_the_pixel_path_give_the_same_bytes(both, pictures):  # noqa: F811
    (_, here), (machine, there) = map(json.loads, both("-c", DIGESTS, *pictures.iterdir()))
    assert machine == "aarch64" and len(there) > 10
    assert there == here


def test_part_signatures_differ_by_far_less_than_saving_a_photo_again_does(both, pictures, parts, tmp_path):  # noqa: F811
    both("-c", SIGNATURES, *pictures.iterdir(), *parts.glob("test/*/*"))
    here, there = (list(np.load(tmp_path / name / "signatures.npz").values()) for name in ("here", "arm"))
    assert texture_distance(here[0], there[0]).max() < 0.01
    assert there[1] == pytest.approx(here[1], abs=1e-3)


def test_a_trained_model_gives_the_same_answers_and_the_same_verdict(both, bundle, parts, tmp_path):
    pyz = bundle / "kdedge.pyz"
    answers = [text.splitlines() for text in both(pyz, "predict", bundle, parts / "test", "--json")]
    assert len(answers[0]) == 20
    for here, there in zip(*(map(json.loads, lines) for lines in answers), strict=True):
        assert [there[key] for key in ("label", "accepted")] == [here[key] for key in ("label", "accepted")]
        assert there["probabilities"] == pytest.approx(here["probabilities"], abs=1e-4)
    data = shutil.copytree(parts / "test", tmp_path / "data")
    for path in sorted(parts.glob("train/good/*"))[:3]:  # only their signatures show that the model has seen these
        cv2.imwrite(str(data / "good" / f"{path.stem}.jpg"), cv2.imread(str(path), cv2.IMREAD_GRAYSCALE))
    both(pyz, "bench", bundle, data, "--min-accuracy", "50", "--duration", "0.05", "--report", "report.json")
    here, there = (read_json(tmp_path / name / "report.json") for name in ("here", "arm"))
    assert (there["verdict"], there["images"], there["machine"]["machine"]) == ("PASS", 20, "aarch64")
    for key in ("verdict", "accuracy", "images", "release_id", "data"):
        assert there[key] == here[key]
    assert there["checks"] == [pytest.approx(check) for check in here["checks"]]
