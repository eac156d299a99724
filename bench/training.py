"""Distillation from a given teacher: kdedge beside peer loops, with the same networks, sizes and epochs.

python bench/training.py RUN [--epochs N] [--size N] [--peer-epochs N] [--plain-epochs N] [--case NAME]

Each is timed whole, as a process. For kdedge that is start-up, checks, decoding, filling the store, training, scoring
and the page. A peer may run fewer epochs; each of the rest is then counted at the time of its fastest.
The tuned peers also get kdedge's own savings that need no store: one channel, and the frozen layers.
Three peers learn from ResNet50's logits alone. For a map head, a fourth also learns from a live map teacher.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from record import store
from timm.task import DistillationTeacher, LogitDistillationTask
from torch.utils.data import DataLoader
from torchvision import datasets, transforms

from kdedge.distill.dense import LEARNT, MapTeacher
from kdedge.distill.device import Device
from kdedge.distill.task import freeze
from kdedge.models.maps import WIDTH
from kdedge.models.network import build
from kdedge.runs.run import Run

PEERS = ("plain", "tuned", "timm")


class Resized(torch.nn.Module):
    """A network fed at its own size, in its own precision."""

    pretrained_cfg = {"mean": (0.0,), "std": (1.0,)}  # tells timm's task that the networks normalise for themselves

    def __init__(self, network: Any, dtype: torch.dtype, layout: torch.memory_format) -> None:
        super().__init__()
        self.network, self.dtype, self.layout = network, dtype, layout

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        size = self.network.preprocess.height, self.network.preprocess.width
        images = images if images.shape[2:] == size else F.interpolate(images, size, mode="bilinear")
        mixed = self.dtype != torch.float32
        with torch.autocast(images.device.type, self.dtype if mixed else None, enabled=mixed):
            return self.network((255 * images).contiguous(memory_format=self.layout)).float()


def peer(kind: str, source: Path, target: Path, epochs: int) -> dict[str, Any]:
    """An ImageFolder loop with a live teacher. Returns each epoch's seconds, the last accuracy and the peak memory."""
    run, tuned = Run(target), kind != "plain"
    device = Device() if tuned else None  # which also sets the allocator as kdedge does
    where = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    layout = torch.channels_last if tuned else torch.contiguous_format
    torch.backends.cudnn.benchmark = tuned
    new = run.settings.student, len(run.classes), run.student_input, True, run.settings.weights
    defective = [name not in run.good for name in run.classes] if run.settings.has_map else None
    networks = Run(source).network("teacher"), build(*new, normalisation=run.record.normalisation, defective=defective)
    freeze(networks[1], run.settings.freeze * tuned)
    # On a GPU, bfloat16 spares the peers a gradient scaler.
    dtypes = [
        torch.float32 if not device else torch.bfloat16 if device.cuda else device.dtype(each) for each in networks
    ]
    teacher, student = (
        Resized(each.to(where, memory_format=layout), dtype, layout) for each, dtype in zip(networks, dtypes)
    )
    preprocess = max((each.preprocess for each in networks), key=lambda each: each.width)
    base = [
        *[transforms.Grayscale()] * (preprocess.channels == 1),
        transforms.Resize((preprocess.height, preprocess.width)),
    ]
    varied = [transforms.RandomHorizontalFlip(), transforms.RandomVerticalFlip(), transforms.ColorJitter(0.2, 0.2)]
    workers = min(8, (os.cpu_count() or 1) - 1) if tuned and where.type == "cuda" else 0  # on a CPU they only compete
    options = {"batch_size": 32, "num_workers": workers, "persistent_workers": workers > 0, "pin_memory": workers > 0}
    train, val = (
        DataLoader(
            datasets.ImageFolder(run.root / split, transforms.Compose([*steps, transforms.ToTensor()])),
            shuffle=True,
            **options,
        )
        for split, steps in (("train", base + varied), ("val", base))
    )
    learning = [each for each in student.parameters() if each.requires_grad]
    if kind == "dense":
        mapper, maps = MapTeacher(run.settings.map_teacher, run.settings.weights, run.student_input, device), []
        width = mapper.features(np.zeros((1, preprocess.channels, 32, 32), np.uint8)).shape[2]
        axes, guess = torch.randn(width, LEARNT, device=where), torch.nn.Conv2d(WIDTH, LEARNT, 1).to(where)
        networks[1].body.expand.register_forward_hook(
            lambda layer, _, output: maps.append(output) if layer.training else None
        )
        learning += guess.parameters()
    optimizer = torch.optim.AdamW(learning, run.settings.lr, fused=tuned)
    task = LogitDistillationTask(
        student,
        DistillationTeacher(teacher),
        temperature=4,
        distill_loss_weight=0.7,
        task_loss_weight=0.3,
        verbose=False,
    )
    seconds = []
    for _ in range(epochs):
        started = time.perf_counter()
        student.train()
        for images, labels in train:
            images, labels = images.to(where, non_blocking=True), labels.to(where, non_blocking=True)
            if kind == "timm":
                loss = task(images, labels)["loss"]
            else:
                with torch.no_grad():
                    soft = (teacher(images) / 4).softmax(1)
                logits = student(images)
                loss = 0.7 * 16 * F.kl_div((logits / 4).log_softmax(1), soft, reduction="batchmean")
                loss = loss + 0.3 * F.cross_entropy(logits, labels)
            if kind == "dense":  # with no oddness and no drawn marks, which would cost it more
                target = (mapper.features((255 * images).cpu().numpy()) @ axes).mT.unflatten(2, mapper.grid)
                loss = loss + F.mse_loss(guess(maps[0].float()), F.interpolate(target, maps[0].shape[2:]))
                maps.clear()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        student.eval()
        with torch.no_grad():
            right = torch.cat([student(images.to(where)).argmax(1).cpu() == labels for images, labels in val])
        seconds.append(time.perf_counter() - started)
    peak = round(torch.cuda.max_memory_reserved() / 1e6) if where.type == "cuda" else None
    return {"epoch_seconds": seconds, "val_acc": 100 * right.float().mean().item(), "gpu_mb": peak}


def timed(*command: Any, **options: Any) -> tuple[float, bytes]:
    started = time.perf_counter()
    output = subprocess.check_output([sys.executable, *map(str, command)], **options)
    return time.perf_counter() - started, output


def time_kdedge(
    teacher: Run, folder: Path, cache: Path, stated: dict[str, Any], timeout: float | None = None
) -> dict[str, Any]:
    options = [f"--{name}={value}" for name, value in (stated | {"weights": teacher.settings.weights}).items() if value]
    command = ["-m", "kdedge", "distill", teacher.source, "-o", folder, "--teacher", teacher.folder, "--no-baseline"]
    command.append(f"--head={teacher.settings.head}")
    seconds, _ = timed(*command, *options, env=os.environ | {"KDEDGE_CACHE": str(cache)}, timeout=timeout)
    summary = Run(folder).summary()
    accuracy = {name: getattr(summary.student, name) for name in ("val_acc", "test_acc", "test_auc")}
    return {"seconds": seconds, **accuracy, "gpu_mb": summary.gpu_mb}


def time_peer(kind: str, teacher: Run, student: Run, epochs: int, timeout: float | None = None) -> dict[str, Any]:
    """Runs `epochs`. The `seconds` are for as many as the student had."""
    wall, output = timed(__file__, teacher.folder, "--epochs", epochs, "--peer", kind, student.folder, timeout=timeout)
    figures = json.loads(output)
    return figures | {"seconds": wall + (student.settings.epochs - epochs) * min(figures["epoch_seconds"])}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Run, help="has the teacher; its data needs train/ and val/ folders")
    parser.add_argument("--epochs", type=int)
    parser.add_argument("--size")
    parser.add_argument("--peer-epochs", type=int)
    parser.add_argument("--plain-epochs", type=int, help="default: the other peers'")
    parser.add_argument("--skip-full-store", action="store_true", help="time kdedge from an empty store only")
    parser.add_argument("--case", help="the name to store the figures under (default: the data's)")
    parser.add_argument("--peer", nargs=2, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.peer:
        return print(json.dumps(peer(args.peer[0], args.run.folder, Path(args.peer[1]), args.epochs)))
    stated = {"epochs": args.epochs, "size": args.size}
    seconds, accuracy, peers = {}, [], {}
    with tempfile.TemporaryDirectory() as scratch:
        for seed, case in enumerate(["empty store", "full store"][: 2 - args.skip_full_store], 1):
            folder = Path(scratch, case)
            accuracy.append(time_kdedge(args.run, folder, Path(scratch), stated | {"seed": seed}))
            seconds[f"kdedge, {case}"] = accuracy[-1].pop("seconds")
        run = Run(folder)
        epochs = run.settings.epochs
        for kind in (*PEERS, *["dense"] * run.settings.has_map):
            count = (args.plain_epochs if kind == "plain" else None) or args.peer_epochs or epochs
            peers[kind] = time_peer(kind, args.run, run, count)
            seconds[kind] = peers[kind].pop("seconds")
        figures = {name: run.summary().networks[name].input for name in ("teacher", "student")}
    figures |= {
        "epochs": epochs,
        "views": run.settings.views,
        "seconds": seconds,
        "kdedge": accuracy,
        "peers": peers,
    }
    figures |= {"times_as_fast": {kind: seconds[kind] / seconds["kdedge, empty store"] for kind in peers}}
    store("training", args.case or run.source.name, figures)


if __name__ == "__main__":
    main()
