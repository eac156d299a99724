"""What the device tests share: the tools in .device/, a bundle with every precision, and a pretend Jetson."""

import os
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest

from kdedge.edge.bundle import HALF_INT8
from kdedge.edge.images.pixels import Preprocess
from kdedge.export.bundling.half import to_half, to_half_int8
from kdedge.export.bundling.qdq import Quantiser
from kdedge.files import read_json, sha256, write_json
from tests.doubles.cuda import make_driver
from tests.doubles.trt import modules
from tests.tiny import linear_graph, tiny_bundle

REPO = Path(__file__).parents[1]


def installed(path):
    if not (REPO / ".device" / path.split("/")[0] / ".done").exists():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f".device/{path} is missing: run .ci/device.sh")
    return REPO / ".device" / path


def run(*command, cwd=None, **environment):
    """With a bare environment, as a service on a line has."""
    environment = {"PATH": os.environ["PATH"], "LANG": "C", "OMP_NUM_THREADS": "1"} | environment
    return subprocess.run(
        [str(part) for part in command],
        cwd=cwd,
        env={name: str(value) for name, value in environment.items()},
        capture_output=True,
        encoding="utf-8",
        timeout=300,
    )


def full_bundle(folder, weight=0.1, **unfit):
    """The tiny bundle in fp32, fp16 and int8."""
    preprocess = Preprocess(16, 16, 1)
    graph = linear_graph([[-weight], [weight]], [128 * weight, -128 * weight], preprocess)
    quantiser = Quantiser(graph, np.full((1, 1, 16, 16), 254, np.uint8))
    tiny_bundle(folder, graphs={"fp32": graph, "fp16": to_half(graph), "int8": quantiser.graph(quantiser.layers)})
    manifest = read_json(folder / "manifest.json")
    (folder / HALF_INT8).write_bytes(to_half_int8((folder / "model.int8.onnx").read_bytes()))
    manifest["files"][HALF_INT8] = sha256((folder / HALF_INT8).read_bytes())
    for name, reason in unfit.items():
        manifest["precisions"][name]["unfit"] = reason
    write_json(folder / "manifest.json", manifest)
    return folder


def parts(folder, dark="defect", bright="good", count=4):
    for name, level in ((dark, 40), (bright, 200)):
        (folder / "test" / name).mkdir(parents=True)
        for index in range(count):
            cv2.imwrite(str(folder / "test" / name / f"{index}.png"), np.full((20, 24), level + index, np.uint8))
    return folder


def plug_in(monkeypatch, release, board):
    """Make the doubles this process's TensorRT and PyCUDA. Returns TensorRT's test bench, with the driver as `cuda`."""
    doubles = modules(release, make_driver(**board))
    for name, module in doubles.items():
        monkeypatch.setitem(sys.modules, name, module)
    doubles["tensorrt"].bench.cuda = doubles["pycuda.driver"]
    return doubles["tensorrt"].bench


def doubles_folder(folder, release, board, network="trt.onnx_network"):
    """A PYTHONPATH under which a child process can import the doubles as `tensorrt` and `pycuda`."""
    folder.mkdir()
    for name in ("tensorrt", "pycuda"):
        (folder / f"{name}.py").write_text(
            "import sys\nfrom doubles import cuda, trt\n"
            f"sys.modules.update(trt.modules({release!r}, cuda.make_driver(**{board!r}), network={network}))\n"
        )
    (folder / "doubles").symlink_to(REPO / "tests/doubles")
    return folder


def write_files(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(content)
    return root


def programs(folder, **scripts):
    write_files(folder, {name.replace("_", "-"): f"#!/bin/sh\n{body}\n" for name, body in scripts.items()})
    for path in folder.iterdir():
        path.chmod(0o755)
    return f"{folder}:{os.environ['PATH']}"
