"""A run folder, as the later stages read it. Nothing here loads PyTorch until a network is asked for."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from kdedge.data.familiar import Familiar
from kdedge.data.items import Selection
from kdedge.data.pixels import Preprocess
from kdedge.data.sample import Sample
from kdedge.errors import KdedgeError
from kdedge.files import PathLike, blaming, read_json, read_versioned
from kdedge.runtime.bundle import Seen

if TYPE_CHECKING:
    from kdedge.model.network import Network

FORMAT = 2
SETTINGS_OF_FORMAT_1 = {"teacher_pool": "avg", "shading": 0.0}  # what held before each was a setting
RECORD, SPLIT, SUMMARY, CLASSES = "run.json", "split.json", "summary.json", "class.json"
SHRINK = "shrink.json"  # only in a run that `kdedge shrink` made
HISTORIES = {"teacher": "result.json", "baseline": "result_student.json", "student": "result_kd.json"}
ROLES = tuple(HISTORIES)


def weights_file(folder: Path, role: str) -> Path:
    return folder / f"{role}.safetensors"


def history_file(folder: Path, role: str) -> Path:
    return folder / HISTORIES.get(role, f"result_{role}.json")


def teacher_roles(count: int) -> list[str]:
    return [f"teacher{number if number > 1 else ''}" for number in range(1, count + 1)]


def logits_file(folder: Path, role: str, split: str) -> Path:
    return folder / f"{role}.{split}.npy"


def is_run(folder: PathLike) -> bool:
    return (Path(folder) / RECORD).is_file()


class Run:
    def __init__(self, folder: PathLike) -> None:
        self.folder = Path(folder)
        if not is_run(folder):
            hint = (
                f"Did you mean {self.folder / 'run'}?" if is_run(self.folder / "run") else "`kdedge distill` makes one."
            )
            raise KdedgeError(f"{folder} is not a run: it has no {RECORD}. {hint}")
        self.record = record = read_versioned(self.folder / RECORD, FORMAT)
        with blaming(self.folder / RECORD):
            self.source = Path(record["data"]["source"])  # DATA, a folder or a table
            self.root = Path(record["data"]["root"])  # what the samples' files are relative to
            self.classes: list[str] = list(record["classes"])
            self.good: list[str] = list(record["good"])
            self.selection = Selection(**record["selection"])
            self.familiar = Familiar(**record["familiar"])
            self.student_input = Preprocess.from_json(record["inputs"]["student"])
            self.teacher_input = Preprocess.from_json(record["inputs"]["teacher"])  # of those that the run fine-tunes
            self.teacher_roles = teacher_roles(min(record["teachers"], len(record["settings"]["teacher"])))
            self.settings: dict[str, Any] = SETTINGS_OF_FORMAT_1 | record["settings"]
            self._inherited = Seen(*(frozenset(record["also_seen"][kind]) for kind in Seen._fields))
        with blaming(self.folder / SPLIT):
            self.samples = [Sample(**entry) for entry in read_json(self.folder / SPLIT)]

    def split(self, name: str) -> list[Sample]:
        """The images of one split that are trained on or scored, in the order of `logits`."""
        return [sample for sample in self.samples if sample.split == name and not sample.leaked]

    def path(self, sample: Sample) -> str:
        return os.path.join(self.root, sample.file)

    def seen(self) -> Seen:
        """Every image that shaped this run's networks, with the test images that are copies of those."""
        used = [sample for sample in self.samples if sample.split != "test" or sample.leaked]
        return Seen(
            self._inherited.files | {sample.file_hash for sample in used},
            self._inherited.pixels | {sample.pixel_hash for sample in used},
            self._inherited.groups | {sample.group for sample in used if sample.group},
        )

    def summary(self) -> dict[str, Any]:
        path = self.folder / SUMMARY
        if not path.is_file():
            raise KdedgeError(f"The run in {self.folder} is not finished. Repeat its command with --resume.")
        summary = read_json(path)
        with blaming(path):
            for role in ROLES:
                if summary[role] is not None:
                    float(summary[role]["val_acc"])
        return summary

    def history(self, role: str) -> list[dict[str, Any]]:
        """One record for each epoch; empty for a network that this run did not train."""
        path = history_file(self.folder, role)
        return read_json(path) if path.is_file() else []

    def best_role(self) -> str:
        """The student, or the baseline where that did better on validation images."""
        summary = self.summary()
        if summary["baseline"] and summary["baseline"]["val_acc"] > summary["student"]["val_acc"]:
            return "baseline"
        return "student"

    def logits(self, role: str, split: str) -> np.ndarray:
        """The network's answers for `split("val")` or `split("test")`."""
        path = logits_file(self.folder, role, split)
        with blaming(path):
            return np.load(path, allow_pickle=False)

    def network(self, role: str) -> "Network":
        from kdedge.model.storage import load_network

        if not weights_file(self.folder, role).is_file():
            raise KdedgeError(f"The run in {self.folder} has no {role}.")
        return load_network(weights_file(self.folder, role))
