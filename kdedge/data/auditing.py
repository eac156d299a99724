"""`kdedge audit`: what training would see in a folder, and what would stop it."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from kdedge.data.confounds import confounds
from kdedge.data.shape import choose_input, frame_sizes
from kdedge.data.survey import Survey, survey
from kdedge.edge.images.items import Selection
from kdedge.edge.images.names import SPLITS, match_classes
from kdedge.edge.images.pixels import Preprocess
from kdedge.errors import some
from kdedge.files import PathLike, as_text
from kdedge.stats import upper_bound

NOTABLE_SHRINK = 4


def audit(
    data: PathLike, selection: Selection = Selection(), good: Sequence[str] = (), one_camera: bool = False, **shape: Any
) -> dict[str, Any]:
    """`shape` takes size, roi, defect_px and white_level, as `distill` does."""
    found = survey(data, selection, good=good)
    found.problems += confounds(found, shape.get("white_level"), one_camera)
    return describe(found, choose_input(found.infos, **shape), good)


def describe(found: Survey, preprocess: Preprocess, good: Sequence[str] = ()) -> dict[str, Any]:
    counts = Counter((sample.label, sample.split) for sample in found.samples if not sample.leaked)
    sizes = Counter(f"{each.width}x{each.height}" for each in found.infos)
    shrinks = [
        max(width / preprocess.width, height / preprocess.height)
        for width, height in frame_sizes(found.infos, preprocess.roi)
    ]
    pictures = Counter(part for part, _ in set(zip(found.parts.names, found.parts.pictures)))
    retaken = [sample.part for sample in found.samples if not sample.group and pictures[sample.part] > 1]
    record = {
        "images": len(found.samples),
        "classes": {
            name: {split: counts[label, split] for split in SPLITS} for label, name in enumerate(found.classes)
        },
        "splits_made": found.made,
        "sizes": dict(sizes.most_common()),
        "channels": dict(Counter("colour" if each.colour else "mono" for each in found.infos)),
        "bit_depths": dict(Counter(str(each.bits) for each in found.infos)),
        "input": preprocess._asdict(),
        "shrink": {"median": round(float(np.median(shrinks)), 2), "max": round(max(shrinks), 2)},
        "unreadable": found.unreadable,
        "masks": [mask.name for mask in found.listing.masks],
        "annotated": sum(bool(sample.annotation) for sample in found.samples),
        "excluded": len(found.listing.excluded),
        "copies": _copies(found),
        "retakes": {"photos": len(retaken), "parts": len(set(retaken))},
        "leaked": [as_text(sample.file) for sample in found.samples if sample.leaked],
        "provable_escape": _provable_escape(found, good),
        "problems": found.problems,
    }
    return record | {"warnings": _warnings(record)}


def _copies(found: Survey) -> dict[str, Any]:
    members = defaultdict(list)
    for sample, number in zip(found.samples, found.parts.pictures):
        members[number].append(sample)
    sets = [samples for samples in members.values() if len(samples) > 1]
    pictures = len({sample.pixel_hash for sample in found.samples})
    return {
        "exact": len(found.samples) - pictures,
        "near": pictures - len(members),
        "across_splits": sum(len({sample.split for sample in samples}) > 1 for samples in sets),
        "two_labels": sum(len({sample.label for sample in samples}) > 1 for samples in sets),
        "sets": [[as_text(sample.file) for sample in samples] for samples in sets],
    }


def _provable_escape(found: Survey, good: Sequence[str]) -> dict[str, Any]:
    """What a test without a single escape would prove. Unless told, the commonest class is taken for good."""
    labels = set(match_classes(good, found.classes, "--good").values())
    labels = labels or {Counter(sample.label for sample in found.samples).most_common(1)[0][0]}
    tested = [sample for sample in found.samples if sample.split == "test" and not sample.leaked]
    parts = len({sample.part for sample in tested if sample.label not in labels})
    names = [found.classes[label] for label in sorted(labels)]
    return {"good": names, "defective_parts": parts, "percent": round(upper_bound(0, parts), 2)}


def _warnings(record: dict[str, Any]) -> list[str]:
    warnings = []
    if record["leaked"]:
        warnings.append(
            f"{len(record['leaked'])} val or test images repeat a picture or part from an earlier split, "
            f"and are left out of the score: {some(record['leaked'], 2)}."
        )
    if record["copies"]["two_labels"]:
        warnings.append(
            f"{record['copies']['two_labels']} sets of copies carry two labels. `kdedge audit --json` lists the sets."
        )
    if record["retakes"]["photos"]:
        warnings.append(
            "{photos} photos seem to show only {parts} parts, each of which is used in one split and counted once. "
            "If the file names tell the part, --group is surer.".format(**record["retakes"])
        )
    for split in ("val", "test"):
        absent = [name for name, counts in record["classes"].items() if not counts[split]]
        if absent:
            warnings.append(f"{split} has no image of {some(absent)}, so its score says nothing of them.")
    if record["shrink"]["max"] > NOTABLE_SHRINK:
        warnings.append(
            f"Frames shrink up to {record['shrink']['max']:.1f} times, and a defect narrower than that many pixels "
            "fades. If yours are, give their width with --defect-px, or narrow the view with --roi."
        )
    return warnings
