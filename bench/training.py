"""Distillation from a given teacher: kdedge beside three peer loops, with the same networks, sizes and epochs.

python bench/training.py RUN [--epochs N] [--size N] [--peer-epochs N]

kdedge is timed whole, as a command: start-up, checks, decoding, filling the store, training, scoring and the page.
A peer's epochs all cost the same, so with --peer-epochs only that many are run and the time is scaled up.
The tuned peers also get kdedge's own savings that need no store: one channel, and the frozen early stages.
"""

import argparse
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from record import store
from timm.task import DistillationTeacher, LogitDistillationTask
from torch.utils.data import DataLoader
from torchvision import datasets, transforms

from kdedge.distill.device import Device
from kdedge.model.network import build
from kdedge.model.run import Run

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


def peer(kind: str, source: Path, target: Path, epochs: int) -> float:
    """Seconds for `epochs` of an ImageFolder loop with a live teacher."""
    run, tuned = Run(target), kind != "plain"
    device = Device() if tuned else None  # which also sets the allocator as kdedge does
    where = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    layout = torch.channels_last if tuned else torch.contiguous_format
    networks = Run(source).network("teacher"), build(run.settings["student"], len(run.classes), run.student_input, True)
    for stage in networks[1].stages()[: run.settings["freeze"] * tuned]:
        for parameter in stage:
            parameter.requires_grad_(False)
    teacher, student = (
        Resized(each.to(where, memory_format=layout), device.dtype(each) if device else torch.float32, layout)
        for each in networks
    )
    spec = max((each.preprocess for each in networks), key=lambda each: each.width)
    base = [*[transforms.Grayscale()] * (spec.channels == 1), transforms.Resize((spec.height, spec.width))]
    varied = [transforms.RandomHorizontalFlip(), transforms.RandomVerticalFlip(), transforms.ColorJitter(0.2, 0.2)]
    workers = min(8, (os.cpu_count() or 1) - 1) if tuned and where.type == "cuda" else 0  # on a CPU they only compete
    options = {"batch_size": 32, "num_workers": workers, "persistent_workers": workers > 0}
    train, val = (
        DataLoader(
            datasets.ImageFolder(run.root / split, transforms.Compose([*steps, transforms.ToTensor()])),
            shuffle=True,
            **options,
        )
        for split, steps in (("train", base + varied), ("val", base))
    )
    optimizer = torch.optim.AdamW([each for each in student.parameters() if each.requires_grad], 1e-3, fused=tuned)
    task = LogitDistillationTask(
        student,
        DistillationTeacher(teacher),
        temperature=4,
        distill_loss_weight=0.7,
        task_loss_weight=0.3,
        verbose=False,
    )
    started = time.perf_counter()
    for _ in range(epochs):
        student.train()
        for images, labels in train:
            images, labels = images.to(where), labels.to(where)
            if kind == "timm":
                loss = task(images, labels)["loss"]
            else:
                with torch.no_grad():
                    soft = (teacher(images) / 4).softmax(1)
                logits = student(images)
                loss = 0.7 * 16 * F.kl_div((logits / 4).log_softmax(1), soft, reduction="batchmean")
                loss = loss + 0.3 * F.cross_entropy(logits, labels)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        with torch.no_grad():
            for images, _ in val:
                student.eval()(images.to(where)).argmax(1).cpu()
    return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Run, help="has the teacher; its data needs train/ and val/ folders")
    parser.add_argument("--epochs", type=int)
    parser.add_argument("--size")
    parser.add_argument("--peer-epochs", type=int)
    parser.add_argument("--skip-full-store", action="store_true", help="time kdedge from an empty store only")
    args = parser.parse_args()
    stated = [f"--{name}={value}" for name in ("epochs", "size") if (value := getattr(args, name))]
    seconds, accuracy = {}, []
    with tempfile.TemporaryDirectory() as scratch:
        for seed, case in enumerate(["empty store", "full store"][: 2 - args.skip_full_store], 1):
            folder, started = Path(scratch, case), time.perf_counter()
            command = [sys.executable, "-m", "kdedge", "distill", args.run.source, "-o", folder, f"--seed={seed}"]
            command += ["--teacher", args.run.folder, "--no-baseline", *stated]
            subprocess.run(command, env=os.environ | {"KDEDGE_CACHE": scratch}, check=True)
            seconds[f"kdedge, {case}"] = time.perf_counter() - started
            accuracy.append(Run(folder).summary()["student"]["test_acc"])
        run = Run(folder)
        epochs = run.settings["epochs"]
        timed = args.peer_epochs or epochs
        for kind in PEERS:
            with multiprocessing.get_context("spawn").Pool(1) as pool:  # a fresh allocator for each
                seconds[kind] = pool.apply(peer, (kind, args.run.folder, folder, timed)) * epochs / timed
        figures = {name: run.summary()[name]["input"] for name in ("teacher", "student")}
    figures |= {"epochs": epochs, "peer_epochs_timed": timed, "views": run.settings["views"], "seconds": seconds}
    figures |= {"times_as_fast": {kind: seconds[kind] / seconds["kdedge, empty store"] for kind in PEERS}}
    store("training", " ".join([run.source.name, *(stated or ["defaults"])]), figures | {"kdedge_test_acc": accuracy})


if __name__ == "__main__":
    main()
