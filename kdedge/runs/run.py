"""A run folder, as the later stages read it. Nothing here loads PyTorch until a network is asked for."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from kdedge import __version__
from kdedge.edge.decision import DecisionRule
from kdedge.edge.familiar import Familiar
from kdedge.edge.images.pixels import Preprocess
from kdedge.edge.measures import selection_error
from kdedge.edge.parts import Sample, Seen, memory, part_name
from kdedge.edge.parts.memory import Memory
from kdedge.edge.summary import ROLES, Summary
from kdedge.errors import KdedgeError
from kdedge.files import PathLike, blaming, read_json, read_versioned, write_bytes, write_json, write_text
from kdedge.records import dump, load
from kdedge.runs.declare import to_toml
from kdedge.runs.settings import ResolvedSettings, Settings

if TYPE_CHECKING:
    from kdedge.models.network import Network

FORMAT = 3
RECORD, SPLIT, SUMMARY, CLASSES = "run.json", "split.json", "summary.json", "class.json"
DOUBTS = "doubtful_labels.csv"
SHRINK = "shrink.json"  # only in a run that `kdedge shrink` made
HISTORIES = dict(zip(ROLES, ("result.json", "result_student.json", "result_kd.json")))
History = list[dict[str, float]]  # each epoch's figures, by name


class DataPlace(NamedTuple):
    source: str  # DATA, a folder or a table
    root: str  # what the samples' files are relative to


class Inputs(NamedTuple):
    student: Preprocess
    teacher: Preprocess  # of those that the run fine-tunes


class RunRecord(NamedTuple):
    data: DataPlace
    classes: list[str]
    good: list[str]
    familiar: Familiar
    normalisation: tuple[float, float]  # the training images' mean and deviation, from 0 to 1
    inputs: Inputs
    smallest_input: tuple[int, int]  # at which --defect-px stays visible
    teachers: int
    also_seen: Seen  # by the runs that its teachers come from
    asked: Settings
    settings: ResolvedSettings
    good_only: bool = False  # every training photo is of a good part


def write_run(folder: Path, samples: Sequence[Sample], record: RunRecord, seen: Memory | None) -> None:
    """The record goes last. Until it is written, the folder holds no run."""
    if seen:
        write_bytes(folder / memory.FILE, seen.to_bytes())
    write_json(folder / SPLIT, dump(samples))
    write_json(folder / CLASSES, {name: index for index, name in enumerate(record.classes)})
    write_text(folder / "settings.toml", to_toml(vars(record.settings)))
    write_json(folder / RECORD, {"format": FORMAT, "kdedge": __version__, **dump(record)})


def _migrate(record: dict[str, Any], samples: list[dict[str, Any]]) -> None:
    if record["format"] < 2:  # what held before each was a setting
        record["settings"] = {"teacher_pool": "avg", "shading": 0.0} | record["settings"]
    record["settings"] = {"head": "whole", "map_teacher": "none", "dense": 0.0} | record["settings"]
    if record["format"] < 3:  # a part that kdedge found was a group with a capital letter
        record["normalisation"] = record["light"]
        for sample in samples:
            sample["part"] = part_name(sample["group"], sample["pixel_hash"])
            sample["group"] = None if sample["part"].startswith("Retakes ") else sample["group"]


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
        content, samples = read_versioned(self.folder / RECORD, FORMAT), read_json(self.folder / SPLIT)
        with blaming(self.folder / RECORD):
            _migrate(content, samples)
            self.record = record = load(RunRecord, content)
        with blaming(self.folder / SPLIT):
            self.samples = load(list[Sample], samples)
        self.source, self.root = map(Path, record.data)
        self.classes, self.good, self.settings = record.classes, record.good, record.settings
        self.student_input, self.teacher_input = record.inputs
        self.teacher_roles = teacher_roles(min(record.teachers, len(record.settings.teacher)))
        self.rule = DecisionRule(self.classes, self.good)  # before export has calibrated it

    def labels(self, split: str) -> np.ndarray:
        return np.array([sample.label for sample in self.split(split)], np.int64)

    def split(self, name: str) -> list[Sample]:
        """The images of one split that are trained on or scored, in the order of `logits`."""
        return [sample for sample in self.samples if sample.split == name and not sample.leaked]

    @property
    def validates(self) -> bool:
        """Whether val can choose between models. Good parts alone cannot: they favour one that accepts everything."""
        return not self.good or bool(self.rule.defective(self.labels("val")).any())

    @property
    def may_take_baseline(self) -> bool:
        """Only a student of the map teacher guards against unseen kinds of defect, and val cannot show that."""
        return self.validates and self.settings.map_teacher == "none"

    def require_validates(self, command: str) -> None:
        if not self.validates:
            raise KdedgeError(
                f"`kdedge {command}` compares models on val, which has no defective part. "
                "Give DATA a val/ with defects, or more of them, and train again."
            )

    def path(self, sample: Sample) -> str:
        return os.path.join(self.root, sample.file)

    def seen(self) -> Seen:
        """Every image that shaped this run's networks, with the test images that are copies of those."""
        return self.record.also_seen.including(each for each in self.samples if each.used)

    def learnt(self) -> Seen:
        """What it has seen, less what was only validated on."""
        trained, val = (Seen().including(self.split(name)) for name in ("train", "val"))
        return Seen(*(seen - (held - own) for seen, held, own in zip(self.seen(), val, trained)))

    def memory(self) -> Memory | None:
        """The signatures of what it has seen; None in a run from before format 3."""
        path = self.folder / memory.FILE
        with blaming(path):
            return Memory.from_bytes(path.read_bytes()) if path.exists() else None

    def summary(self) -> Summary:
        path = self.folder / SUMMARY
        if not path.is_file():
            raise KdedgeError(f"The run in {self.folder} is not finished. Repeat its command with --resume.")
        with blaming(path):
            return load(Summary, read_json(path))

    def history(self, role: str) -> History:
        """One record for each epoch; empty for a network that this run did not train."""
        path = history_file(self.folder, role)
        return read_json(path) if path.is_file() else []

    def best_role(self) -> str:
        """The student, or the baseline where that may be taken and has the lower `selection_error` on val."""
        roles = ["student", "baseline"] if self.summary().baseline and self.may_take_baseline else ["student"]
        return min(roles, key=lambda role: selection_error(self.logits(role, "val"), self.labels("val")))

    def logits(self, role: str, split: str) -> np.ndarray:
        """The network's answers for one split."""
        path = logits_file(self.folder, role, split)
        with blaming(path):
            return np.load(path, allow_pickle=False)

    def network(self, role: str) -> "Network":
        from kdedge.models.storage import load_network

        if not weights_file(self.folder, role).is_file():
            raise KdedgeError(f"The run in {self.folder} has no {role}.")
        return load_network(weights_file(self.folder, role))
