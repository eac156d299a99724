"""A teacher that the user supplies: an earlier run, one of its networks, or a torchvision or timm weights file."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from kdedge.data.shape import parse_size
from kdedge.distill.state_dicts import misfits, read_checkpoint, unwrapped
from kdedge.edge import measures
from kdedge.edge.decision import DecisionRule
from kdedge.edge.images.names import key, match_classes
from kdedge.edge.images.pixels import Preprocess
from kdedge.edge.parts import Sample
from kdedge.errors import KdedgeError, some
from kdedge.models.network import Network, build, is_architecture
from kdedge.models.storage import load_tensors, restore_network
from kdedge.runs.run import Run, is_run, logits_file
from kdedge.runs.settings import Settings

log = logging.getLogger(__name__)


class Supplied(NamedTuple):
    path: Path
    run: Run | None  # the run that it comes from


def find_supplied(teacher: str) -> Supplied | None:
    """None for the name of a network that is still to be fine-tuned."""
    path = Path(teacher)
    if is_architecture(teacher) and not is_run(path):
        return None
    if not path.exists():
        raise KdedgeError(f"--teacher {teacher} is not resnet50 or another timm name, and no such file or run exists.")
    if path.is_dir():
        return Supplied(path, Run(path))
    # A file from elsewhere may have been put in a run's folder, and that run knows nothing of it.
    own = is_run(path.parent) and path.suffix == ".safetensors" and load_tensors(path)[1]
    return Supplied(path, Run(path.parent) if own else None)


def load_supplied(supplied: Supplied, classes: Sequence[str], preprocess: Preprocess, settings: Settings) -> Network:
    """The teacher, with its outputs in the order of `classes`. `preprocess` is the student's input."""
    path, order = supplied.path, supplied.run.classes if supplied.run else sorted(classes)
    if settings.teacher_classes and not supplied.run:
        order = settings.teacher_classes.split(",")
    if supplied.run and path.is_dir():
        network = supplied.run.network("teacher")
    else:
        tensors, about = load_tensors(path) if path.suffix == ".safetensors" else (read_checkpoint(path), None)
        network = restore_network(path, tensors, about) if about else _foreign(path, tensors, preprocess, settings)
    if network.preprocess.roi != preprocess.roi:
        raise KdedgeError(f"The teacher {path} was trained on another region of interest, {network.preprocess.roi}.")
    head = network.body.get_classifier()
    if not head.out_features == len(order) == len(set(map(key, order))) == len(classes):
        raise KdedgeError(
            f"The teacher {path} has {head.out_features} outputs, taken as {some(order)}; the data has the "
            f"{len(classes)} classes {some(classes)}. Train a new teacher, or mend --teacher-classes."
        )
    places = match_classes(classes, order, f"The teacher {path}")
    index = [places[name] for name in classes]
    head.weight.data, head.bias.data = head.weight.data[index], head.bias.data[index]
    if network.has_map:
        body, rows = network.body, [*index, len(index)]
        body.places.weight.data, body.places.bias.data = body.places.weight.data[rows], body.places.bias.data[rows]
        body.defective = body.defective[:, index]
    return network.eval()


def known_answers(supplied: Supplied, classes: Sequence[str], splits: dict[str, list[Sample]]) -> dict[str, np.ndarray]:
    """The teacher's logits for those splits that its own run scored on the very same files and classes."""
    run = supplied.run
    if not (run and supplied.path.is_dir() and run.classes == classes):
        return {}
    return {
        split: run.logits("teacher", split)
        for split, samples in splits.items()
        if logits_file(run.folder, "teacher", split).exists()
        and [each.file_hash for each in run.split(split)] == [each.file_hash for each in samples]
    }


def require_unseen(path: Path, made: Sequence[str]) -> None:
    """A weights file does not say what it was trained on, so the splits that kdedge `made` may hold those images."""
    if made:
        raise KdedgeError(
            f"The teacher {path} may have been trained on the images that kdedge would hold out as "
            f"{' and '.join(made)}, and the scores would then be too high. Give DATA its own train/, val/ and test/, "
            "with the teacher's training images in train/. If it has seen none of DATA's parts, add --teacher-unseen."
        )


def _foreign(path: Path, tensors: dict[str, Tensor], preprocess: Preprocess, settings: Settings) -> Network:
    width, height = parse_size(settings.teacher_size or "224")
    preprocess = preprocess._replace(width=width, height=height)
    body = build(settings.teacher_arch, 1, preprocess).body
    stem, head = (body.pretrained_cfg[layer] for layer in ("first_conv", "classifier"))
    tensors = unwrapped(path, tensors, body.state_dict(), head)
    channels = preprocess.channels
    with suppress(LookupError):  # the keys are named below
        channels = tensors[f"{stem}.weight"].shape[1]
        body = build(settings.teacher_arch, tensors[f"{head}.weight"].shape[0], preprocess, channels=channels).body
    if wrong := misfits(tensors, body.state_dict()):
        raise KdedgeError(
            f"The weights in {path} do not fit {settings.teacher_arch} ({wrong}). Name the network with --teacher-arch."
        )
    body.load_state_dict(tensors)
    mean, std = (_per_channel(text, channels) for text in (settings.teacher_mean, settings.teacher_std))
    return Network(
        settings.teacher_arch, body, preprocess._replace(channels=min(channels, preprocess.channels)), mean, std
    )


def _per_channel(text: str, channels: int) -> list[float]:
    try:
        values = [float(part) for part in text.split(",")]
    except ValueError:
        values = []
    if len(values) not in (1, 3) or not all(0 <= value <= 1 for value in values):
        raise KdedgeError(f"A teacher's mean or deviation is one or three numbers from 0 to 1, not {text!r}.")
    return values if len(values) == channels else [sum(values) / len(values)] * channels


def check_teacher(
    path: Path,
    logits: np.ndarray,
    labels: np.ndarray,
    classes: Sequence[str],
    order: Sequence[str],
    good: Sequence[str] = (),
) -> None:
    """Stop if the teacher is near chance on validation images, or if another class order fits them better."""
    answers = logits.argmax(1)
    confusion = np.zeros((len(classes), len(classes)))
    np.add.at(confusion, (labels, answers), 1)
    present = int((confusion.sum(1) > 0).sum())
    recalls = confusion / confusion.sum(1, keepdims=True).clip(1)
    score, chance = measures.by_class(answers == labels, labels), 1 / len(classes)
    log.info("The teacher %s gets %.1f%% of validation images right.", path, measures.accuracy(logits, labels))
    _, best = linear_sum_assignment(recalls + 1e-6 * np.eye(len(classes)), maximize=True)
    gained = confusion[np.arange(len(classes)), best].sum() - confusion.trace()
    better = recalls[np.arange(len(classes)), best].sum() / present
    useful = chance + 0.1 * (1 - chance)
    # One that confuses the kinds of defect is still of use if it tells them from good parts.
    lost = score <= useful and not (good and (measures.auc(logits, labels, DecisionRule(classes, good)) or 0) >= 65)
    if better > max(score, useful) and (lost or gained >= max(3, 0.01 * len(labels))):
        meant = {key(classes[output]): classes[true] for true, output in enumerate(best)}
        raise KdedgeError(
            f"The teacher {path} fits the validation images better in another class order: {100 * better:.0f}% by "
            f"class, against {100 * score:.0f}%. If that is its order, pass "
            f"--teacher-classes '{','.join(meant[key(name)] for name in order)}'."
        )
    if lost or not np.isfinite(logits).all():
        raise KdedgeError(
            f"The teacher {path} is near chance on the validation images: {100 * score:.0f}% by class, where guessing "
            f"gives {100 * chance:.0f}%. Check --teacher-size, --teacher-mean and --teacher-std, or train a new one."
        )
