"""DATA as training sees it: listed, decoded, matched to classes, searched for copies and split."""

import os
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from kdedge.data.annotations import ADVICE, Annotation, read_annotations
from kdedge.data.scan import ImageInfo, scan
from kdedge.data.splits import assign_splits, find_leaks, spare_few_defects
from kdedge.edge.images.items import Item, Selection
from kdedge.edge.images.listing import Listing, list_images
from kdedge.edge.images.names import ANOMALY, SPLITS, key
from kdedge.edge.parts import Sample, Seen
from kdedge.edge.parts.advice import group_advice
from kdedge.edge.parts.grouping import Parts, find_parts
from kdedge.edge.parts.memory import Memory
from kdedge.errors import KdedgeError, some
from kdedge.files import PathLike, as_text


class Earlier(NamedTuple):
    """What earlier runs have settled."""

    classes: Sequence[str] = ()
    samples: Sequence[Sample] = ()
    learnt: Seen = Seen()  # what a supplied teacher was trained on
    tuned: Seen = Seen()  # what it was trained or tuned on
    memory: Memory = Memory()  # of the same


@dataclass
class Survey:
    source: Path
    listing: Listing
    classes: list[str]
    samples: list[Sample]
    infos: list[ImageInfo]
    thumbnails: np.ndarray
    parts: Parts
    made: list[str]  # the splits that kdedge made
    unreadable: dict[str, str]
    problems: list[str]  # each of these stops training
    good_only: bool  # every training photo is of a good part, and any defect is called an anomaly
    defect_widths: list[float]  # of the annotated training photos

    def memory(self, chosen: Sequence[bool]) -> Memory:
        files = [as_text(sample.file) for sample in compress(self.samples, chosen)]
        return Memory(likeness=self.parts.likeness).including(self.thumbnails[np.array(chosen, bool)], files)

    def require_sound(self) -> None:
        if self.problems:
            raise KdedgeError("\n".join(self.problems))


def survey(
    data: PathLike, selection: Selection = Selection(), earlier: Earlier = Earlier(), good: Sequence[str] = ()
) -> Survey:
    listing, problems = list_images(data, selection), []
    results, thumbnails = scan(listing.items)
    scanned = list(zip(listing.items, results))
    unreadable = {item.name: result for item, result in scanned if isinstance(result, str)}
    if unreadable:
        lines = "".join(f"\n  {name}: {cause}" for name, cause in unreadable.items())
        problems.append(f"{len(unreadable)} images cannot be read. Mend them, or leave them out with --exclude:{lines}")
    items = [item for item, result in scanned if isinstance(result, ImageInfo)]
    infos = [result for _, result in scanned if isinstance(result, ImageInfo)]
    if not items:
        raise KdedgeError("\n".join(problems))

    known = {key(name) for name in earlier.classes}
    classes = [*earlier.classes, *sorted({item.label for item in items if key(item.label) not in known})]
    index = {key(name): number for number, name in enumerate(classes)}
    labels = [index[key(item.label)] for item in items]

    accepted = [name for name in classes if key(name) in map(key, good)]
    trained = {label for item, label in zip(items, labels) if item.split in (None, "train")}
    good_only = bool(trained) and all(classes[label] in accepted for label in trained)
    if good_only:
        labels = [accepted.index(classes[label]) if classes[label] in accepted else len(accepted) for label in labels]
        classes = [*accepted, ANOMALY]
    annotations: dict[int, Annotation] = {}
    try:
        annotations = {} if selection.skip_masks or unreadable else read_annotations(items, infos, listing.masks)
    except KdedgeError as error:
        problems.append(str(error))
    annotations = {at: each for at, each in annotations.items() if each.width}
    marked = [items[at].name for at in annotations if classes[labels[at]] in accepted]
    if marked:
        problems.append(f"{len(marked)} good photos have an annotation that marks a defect: {some(marked)}. {ADVICE}")

    parts = find_parts([each.photo for each in infos], thumbnails)
    given = {item.split for item in items}
    made = [split for split in ("val", "test") if split not in given]
    units = np.unique(parts.names, return_inverse=True)[1].tolist()
    fixed = _fixed(items, infos, earlier, made)
    splits = assign_splits(units, parts.names, labels, fixed, made)
    if "val" in made and accepted:
        splits = spare_few_defects(splits, units, [classes[label] not in accepted for label in labels], fixed)
    leaks = np.array(find_leaks(units, splits))
    tests = np.flatnonzero(np.array(splits) == "test")
    if earlier.memory.files and len(tests):
        leaks[tests] |= find_parts([infos[at].photo for at in tests], thumbnails[tests], earlier.memory).known
    samples = []
    for item, each, label, split, part, leaked in zip(items, infos, labels, splits, parts.names, leaks.tolist()):
        taught = {"train": Seen(), "val": earlier.learnt, "test": earlier.tuned}[split]
        leaked = leaked or taught.holds(each.pixel_hash, item.group)
        file = os.path.relpath(item.path, listing.root)
        samples.append(Sample(file, label, split, item.group, part, each.file_hash, each.pixel_hash, leaked))
    for at, annotation in annotations.items():
        samples[at] = samples[at]._replace(
            annotation=os.path.relpath(annotation.path, listing.root), annotation_hash=annotation.hash
        )
    widths = [each.width for at, each in annotations.items() if splits[at] == "train"]
    if parts.unsettled:
        problems.append(group_advice(parts.unsettled, [item.name for item in items]))
    else:  # splits of parts that ran together would give a false cause
        problems += _class_problems(classes[:-1] if good_only else classes, samples, good_only)
    return Survey(
        Path(data).absolute(),
        listing,
        classes,
        samples,
        infos,
        thumbnails,
        parts,
        made,
        unreadable,
        problems,
        good_only,
        widths,
    )


def _fixed(
    items: Sequence[Item], infos: Sequence[ImageInfo], earlier: Earlier, made: Sequence[str]
) -> list[str | None]:
    """The user's val and test stand. An image in their train, or in no split, goes where an earlier run put it."""
    before: dict[str | None, str] = {}
    for sample in sorted(earlier.samples, key=lambda sample: SPLITS.index(sample.split)):
        before.setdefault(sample.pixel_hash, sample.split)
        if sample.group:
            before.setdefault(sample.group, sample.split)
    fixed: list[str | None] = []
    for item, each in zip(items, infos):
        old = before.get(each.pixel_hash) or before.get(item.group)
        fixed.append(item.split if item.split in ("val", "test") else old if old in ("train", *made) else None)
    return fixed


def _class_problems(classes: Sequence[str], samples: Sequence[Sample], good_only: bool) -> list[str]:
    if len(classes) < 2 and not good_only:
        return [f"There is only the class {classes[0]!r}. Give each class its own folder, or name it with --good."]
    trained = {sample.label for sample in samples if sample.split == "train"}
    if not trained:
        return ["There are no training images: the data has only val or test."]
    missing = [repr(name) for label, name in enumerate(classes) if label not in trained]
    if len(trained) == 1 and not good_only:
        only = classes[min(trained)]
        return [
            f"train has only the class {only!r}. "
            f"If those are good parts, add --good {shlex.quote(only)} to learn from them alone."
        ]
    if missing:
        return [f"No training image has the class {some(missing)}. Mend the name if it is misspelt, or add images."]
    leaked = [sample.leaked for sample in samples if sample.split == "val"]
    if not leaked:
        return ["No image is left for validation: a class needs two different photos, of two parts, or more."]
    if all(leaked):
        return [
            "No image is left for validation: each one in val repeats a picture or part that is trained on. "
            "Put other parts in val, or put all photos in CLASS/ and leave the split to kdedge."
        ]
    return []
