"""All that a GPU can show, in eight minutes at most: the CUDA tests, then training beside the peer loops.

python bench/gpu.py [DATA]

DATA needs train/ and val/ folders. Without it the demo's images are used, or generated ones if those are not there.
The networks start from random weights, which need no download and take the same time, so no accuracy is stored.
With no GPU it runs at a small size, only to show that it works. It exits with 1 if a step fails or runs out of time.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import timm
import torch
from record import store
from safetensors.torch import save_file
from training import PEERS, time_kdedge, time_peer, timed

from kdedge.models.network import TIMM_NAMES
from kdedge.runs.run import Run
from tests.photos import write_class

REPO = Path(__file__).resolve().parents[1]
BUDGET_SECONDS = 450  # leaves half a minute to start and to clean up


class Scale(NamedTuple):
    images: int  # of each of two classes, for training
    frame: int
    size: int
    epochs: int
    peer_epochs: int


FULL, SMALL = Scale(920, 300, 224, 30, 3), Scale(16, 64, 48, 2, 1)


def cuda_tests(timeout: float) -> dict[str, Any]:
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", "tests/distill/test_cuda.py"]
    done = subprocess.run(command, cwd=REPO, stdout=subprocess.PIPE, text=True, timeout=timeout)
    print(done.stdout, file=sys.stderr)
    return {"error" if done.returncode else "summary": done.stdout.strip().rpartition("\n")[2]}


def generate(folder: Path, scale: Scale) -> Path:
    for split, count in (("train", scale.images), ("val", scale.images // 4), ("test", scale.images // 4)):
        for name in ("defect", "good"):
            write_class(folder / split / name, count, name == "defect", size=(scale.frame, scale.frame))
    return folder


def train_teacher(data: Path, folder: Path, scale: Scale, timeout: float) -> dict[str, Any]:
    weights = folder.with_name("weights")
    weights.mkdir()
    for name in (TIMM_NAMES["resnet50"], TIMM_NAMES["mobilenet_v3_small"]):
        save_file(timm.create_model(name).state_dict(), weights / f"{name}.safetensors")
    options = [f"--weights={weights}", f"--size={scale.size}", "--epochs=1", "--teacher-epochs=1", "--views=0"]
    seconds, _ = timed("-m", "kdedge", "distill", data, "-o", folder, "--no-baseline", *options, timeout=timeout)
    summary = Run(folder).summary()
    return {"seconds": seconds, "input": summary.networks["teacher"].input, "gpu_mb": summary.gpu_mb}


def main() -> int:
    deadline = time.monotonic() + BUDGET_SECONDS
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?", type=Path)
    data, cuda, demo = parser.parse_args().data, torch.cuda.is_available(), REPO / "demo/elpv"
    case, scale = (torch.cuda.get_device_name(), FULL) if cuda else ("no GPU, small size", SMALL)
    data = data or (demo if cuda and demo.is_dir() else None)
    figures: dict[str, Any] = {"data": data.name if data else "generated", "size": scale.size, "epochs": scale.epochs}
    failed = []

    def step(name: str, most_seconds: float, measure: Callable[..., dict[str, Any]]) -> bool:
        try:
            found = measure(timeout=min(most_seconds, deadline - time.monotonic()))
        except subprocess.TimeoutExpired:
            found = {"error": "ran out of time"}
        except subprocess.CalledProcessError as error:
            found = {"error": f"exit code {error.returncode}"}
        figures[name] = {key: value for key, value in found.items() if not key.endswith("_acc")}
        if name in PEERS and "seconds" in found:
            figures[name]["kdedge_times_as_fast"] = found["seconds"] / figures["kdedge"]["seconds"]
        store("gpu", case, figures)
        failed.extend([name] * ("error" in found))
        return name not in failed

    with tempfile.TemporaryDirectory() as scratch:
        os.environ |= {"HF_HUB_OFFLINE": "1", "KDEDGE_CACHE": str(Path(scratch, "teacher cache"))}
        teacher, student = Path(scratch, "teacher"), Path(scratch, "student")
        step("tests", 150, cuda_tests)
        data = data or generate(Path(scratch, "data"), scale)
        stated = {"epochs": scale.epochs, "size": scale.size}
        if step("teacher", 90, partial(train_teacher, data, teacher, scale)) and step(
            "kdedge", 150, partial(time_kdedge, Run(teacher), student, Path(scratch, "empty cache"), stated)
        ):
            for kind in reversed(PEERS):  # the fast ones first, as the goal is set against the best
                step(kind, 90, partial(time_peer, kind, Run(teacher), Run(student), scale.peer_epochs))
    print(f"Did not finish: {', '.join(failed)}." if failed else "Wrote bench/results/gpu.json.", file=sys.stderr)
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
