"""The photos that export needs: the run's own, as they are now, and any further ones to calibrate on."""

import logging
import os
from pathlib import Path
from typing import NamedTuple

import numpy as np

from kdedge.data.cache import load_pixels
from kdedge.data.scan import ImageInfo, formats_of, in_threads, scan
from kdedge.edge.familiar import Familiar
from kdedge.edge.images.decode import decode, read_file
from kdedge.edge.images.items import Item
from kdedge.edge.images.listing import list_images
from kdedge.edge.images.names import UNLABELLED, match_classes
from kdedge.edge.images.pixels import Preprocess, to_pixels
from kdedge.edge.parts import Sample, Seen
from kdedge.edge.parts.grouping import find_parts
from kdedge.edge.parts.memory import Memory
from kdedge.edge.parts.unseen import Unseen
from kdedge.errors import KdedgeError, some
from kdedge.files import PathLike, as_text, sha256
from kdedge.runs.run import Run

log = logging.getLogger(__name__)


class HeldOut(NamedTuple):
    """The photos that a bundle is calibrated on, and all that it has then seen."""

    pixels: np.ndarray
    labels: np.ndarray
    parts: list[str]
    familiar: Familiar
    seen: Seen
    memory: Memory
    test_parts: dict[str, str]  # by pixel hash, for each test photo that has a group or a retake


def follow(run: Run, data: PathLike | None) -> None:
    """Point the run's samples at where their files are now, and give them the labels that they have now."""
    source = Path(data) if data is not None else run.source
    if source.is_dir() and source != run.source and run.source != run.root:  # only the folder of a table's images
        run.root = source
    elif source.exists():
        try:
            listing = list_images(source, run.settings.selection)
        except KdedgeError as error:  # such as over a photo that was added since
            log.warning("The run's labels could not be checked against %s. %s", as_text(source), error)
            run.root = source if source.is_dir() else run.root
        else:
            run.root, run.samples = listing.root, _relabelled(run, listing.root, listing.items)
    first = run.path(run.split("val")[0])
    if not os.path.exists(first):
        raise KdedgeError(f"Export checks the model on its images, and {first} is gone. Give --data.")


def _relabelled(run: Run, root: Path, items: list[Item]) -> list[Sample]:
    here = {os.path.relpath(item.path, root): item for item in items}
    labelled = {sample.file for sample in run.samples if sample.split != UNLABELLED}
    others = [item for file, item in here.items() if file not in labelled] if labelled - set(here) else []
    moved = dict(zip(in_threads(lambda item: sha256(read_file(item.path)), others, "finding moved images"), others))
    samples, changes = [], []
    for sample in run.samples:
        item = here.get(sample.file) or moved.get(sample.file_hash)
        if item and sample.split != UNLABELLED:
            sample = sample._replace(file=os.path.relpath(item.path, root))
            label = match_classes([item.label], run.classes, item.name, run.record.good_only)[item.label]
            if label != sample.label:
                changes.append(f"{item.name} ({run.classes[sample.label]} to {item.label})")
                sample = sample._replace(label=label)
        samples.append(sample)
    if changes:
        log.warning(
            "%d labels have changed since training: %s. The threshold is set by the new ones, but the network learnt "
            "the old. To retrain, use `kdedge distill --from %s`.",
            *(len(changes), some(changes, 10), run.folder),
        )
    return samples


def held_out(run: Run, preprocess: Preprocess, further: PathLike | None = None) -> HeldOut:
    """The validation photos, and those in `further` whose parts the run has not seen."""
    val, test = run.split("val"), run.split("test")
    memory, familiar = run.memory(), run.record.familiar
    if memory is None:
        memory, familiar = _remembered(run)
    retaken = {sample.part for sample in test if sample.part != sample.pixel_hash}
    test_parts = {sample.pixel_hash: sample.part for sample in test if sample.part in retaken}
    pixels, parts = load_pixels(run.root, val, preprocess), [sample.part for sample in val]
    held = HeldOut(pixels, run.labels("val"), parts, familiar, run.seen(), memory, test_parts)
    return held if further is None else _with_further(held, run, preprocess, further)


def _remembered(run: Run) -> tuple[Memory, Familiar]:
    """A run from before format 3 kept neither signatures nor formats, so its photos are read again."""
    used = [sample for sample in run.samples if sample.used]
    items = [Item(run.path(each), as_text(each.file), run.classes[each.label], group=each.group) for each in used]
    results, thumbnails = scan(items)
    infos = [each for each in results if isinstance(each, ImageInfo)]
    gone = [item.name for item, each in zip(items, results) if isinstance(each, str)]
    if gone:
        raise KdedgeError(f"The bundle must remember the run's photos, and {some(gone)} cannot be read. Give --data.")
    likeness = find_parts([each.photo for each in infos], thumbnails).likeness
    memory = Memory(likeness=likeness).including(thumbnails, [item.name for item in items])
    return memory, run.record.familiar._replace(formats=formats_of(infos))


def _with_further(held: HeldOut, run: Run, preprocess: Preprocess, data: PathLike) -> HeldOut:
    items = [
        item for item in list_images(data, run.settings.selection._replace(images=None)).items if item.split != "test"
    ]
    labels = match_classes((item.label for item in items), run.classes, as_text(data), run.record.good_only)
    unseen, read = Unseen(held.seen, held.memory, held.test_parts, run.settings.group), []
    for item in items:
        content = read_file(item.path)
        if not unseen.has_seen(item, content):
            frame = decode(content, item.path)
            if misfit := held.familiar.misfit(frame, 8 * frame.itemsize, preprocess):
                raise KdedgeError(f"{item.name} is unlike the frames of training, so it cannot calibrate: {misfit}.")
            unseen.add(item, frame, run.classes[labels[item.label]])
            read.append((item, sha256(content), to_pixels(frame, preprocess)))
    samples = [
        Sample(item.name, labels[item.label], "val", item.group, place.part or "", digest, place.pixel_hash)
        for (item, digest, _), place in zip(read, unseen.places())
    ]
    new = [index for index, sample in enumerate(samples) if sample.part]
    if not new:
        raise KdedgeError(f"{as_text(data)} has no part to calibrate on: the run has seen all that are not in test/.")
    if unseen.ungrouped:
        raise KdedgeError("Training was told which photos are one part. Give --calibrate a table with groups too.")
    log.info("Calibrating on %d more images. They now count as seen, so the gate will leave them out.", len(new))
    seen = held.seen.including(samples)
    return held._replace(
        pixels=np.concatenate([held.pixels, [read[index][2] for index in new]]),
        labels=np.append(held.labels, [samples[index].label for index in new]),
        parts=held.parts + [samples[index].part for index in new],
        seen=seen._replace(groups=seen.groups | {sample.part for sample in samples} & {*held.test_parts.values()}),
        memory=held.memory.including(unseen.thumbnails(), [sample.file for sample in samples]),
    )


def spread(labels: np.ndarray, count: int) -> np.ndarray:
    """Up to `count` indices that take the classes in turn."""
    order = np.random.default_rng(0).permutation(len(labels))
    turn = np.empty(len(labels), int)
    for label in np.unique(labels):
        members = order[labels[order] == label]
        turn[members] = np.arange(len(members))
    return np.sort(np.argsort(turn, kind="stable")[:count])


def training_pixels(run: Run, preprocess: Preprocess, count: int = 256) -> np.ndarray:
    train = run.split("train")
    return load_pixels(run.root, [train[index] for index in spread(run.labels("train"), count)], preprocess)
