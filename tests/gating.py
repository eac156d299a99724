"""Photos, a clock and a run for the tests of the gate. All go with the default bundle of tests/tiny.py."""

from itertools import count
from types import SimpleNamespace

import cv2
import numpy as np

from kdedge.bench import timing
from kdedge.edge.backends.onnx_backend import OnnxBackend
from kdedge.edge.familiar import Familiar
from kdedge.edge.images.decode import pixel_hash
from kdedge.edge.images.pixels import Preprocess
from kdedge.edge.parts import Sample, Seen
from kdedge.files import sha256, write_json
from kdedge.runs import run
from kdedge.runs.settings import Settings

DARK, BRIGHT = 60, 200  # a defect and a good part
_seeds = count()


def photo(level, shape=(16, 16)):
    """Each has its own noise, so no two are copies."""
    return (level + np.random.RandomState(next(_seeds)).randint(-8, 9, shape)).astype(np.uint8)


def save(path, frame):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(cv2.imencode(path.suffix, frame)[1].tobytes())
    return path


def photos(folder, shape=(16, 16), **levels):
    """A class folder for each keyword, with a photo for each of its grey levels."""
    for name, values in levels.items():
        for number, level in enumerate(values):
            save(folder / name / f"{number:03}.png", photo(level, shape))
    return folder


def checks(report):
    return {check["name"]: check for check in report["checks"]}


class Device:
    """Stands in for the gate's clock. Time passes only in sleep, and in inference by `cost(device)` seconds."""

    def __init__(self, monkeypatch, cost=lambda device: 0.02):
        self.now = self.idle = 0.0
        self._running = False
        infer = OnnxBackend.infer

        def costly(backend, pixels):
            if self._running:
                self.now += cost(self)
                self.idle = 0.0
            return infer(backend, pixels)

        monkeypatch.setattr(OnnxBackend, "infer", costly)
        # One core, so that no trial of thread counts, which runs on the real clock, adds frames.
        monkeypatch.setattr("kdedge.edge.backends.onnx_backend.usable_cores", lambda: 1)
        monkeypatch.setattr(timing, "perf_counter", self._read)
        monkeypatch.setattr(timing, "sleep", self._sleep)

    def _read(self):
        self._running = True
        return self.now

    def _sleep(self, seconds):
        self.now += seconds
        self.idle += seconds


class Brightness:
    """A run's network that calls a frame good when it is brighter than `edge`."""

    preprocess, has_map = Preprocess(16, 16, 1), False

    def __init__(self, edge, classes):
        self._edge, self._classes = edge, classes

    def features(self, pixels):
        return SimpleNamespace(logits=self(pixels))

    def __call__(self, pixels):
        lead = (pixels.mean((1, 2, 3)) - self._edge)[:, None] / 10
        return lead[:, [0] * len(self._classes)] * self._signs(lead)

    def _signs(self, like):
        signs = [1.0 if name == "good" else -1.0 for name in self._classes]
        return np.array(signs) if isinstance(like, np.ndarray) else like.new_tensor(signs)


def tiny_run(folder, data, monkeypatch, classes=("defect", "good"), edge=128):
    """A finished run over the SPLIT/CLASS/* images of `data`, whose three networks are `Brightness`."""
    folder.mkdir()
    samples, frames = [], []
    for path in sorted(data.glob("*/*/*.png")):
        if path.parent.name in classes:
            frames.append(cv2.imread(str(path), cv2.IMREAD_GRAYSCALE))
            name, hashes = path.relative_to(data), (sha256(path.read_bytes()), pixel_hash(frames[-1]))
            samples.append(
                Sample(name.as_posix(), classes.index(path.parent.name), name.parts[0], None, hashes[1], *hashes)
            )
    record = run.RunRecord(
        data=run.DataPlace(str(data), str(data)),
        classes=classes,
        good=["good"],
        familiar=Familiar([8], [0, 255], [0, 255]),
        normalisation=(0.5, 0.25),
        inputs=run.Inputs(Brightness.preprocess, Brightness.preprocess),
        smallest_input=(16, 16),
        teachers=1,
        also_seen=Seen(),
        asked=Settings(),
        settings=Settings(seed=edge).resolved(2, 2, 2, 2),  # the seed carries the edge to `Run.network` below
    )
    run.write_run(folder, samples, record, None)
    summary = {"gain": {"split": "test", "points": 1.5, "low": -0.5, "high": 3.5}, "findings": ["A <plain> finding."]}
    for rank, role in enumerate(run.ROLES):
        for split in ("val", "test"):
            held = np.array([frame for frame, sample in zip(frames, samples) if sample.split == split]).reshape(
                -1, 1, 16, 16
            )
            np.save(run.logits_file(folder, role, split), Brightness(edge, classes)(held))
        figures = {"val_acc": 80.0 + rank, "test_acc": 70.0 + rank, "val_auc": 90.0, "test_auc": 90.0, "size_mb": 6.0}
        summary[role] = figures | {"architecture": "linear", "input": "16x16", "parameters": 4, "latency_ms": 0.5}
        losses = ("train_loss", "val_loss", "loss_ce", "loss_kd")
        history = [{"epoch": n, "train_acc": 70 + n, "val_acc": 68 + n, **dict.fromkeys(losses, 1 / n)} for n in (1, 2)]
        write_json(folder / run.HISTORIES[role], history)
    write_json(folder / run.SUMMARY, summary)
    monkeypatch.setattr(run.Run, "network", lambda self, role: Brightness(self.settings.seed, self.classes))
    return folder
