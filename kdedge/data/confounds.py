"""Faults of the data set as a whole, with which training would succeed and learn the wrong thing."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from itertools import permutations

import numpy as np

from kdedge.data.shape import DEPTHS
from kdedge.data.survey import Survey
from kdedge.edge.images.decode import read_image
from kdedge.edge.images.names import key
from kdedge.errors import some
from kdedge.files import as_text

LEAST_PHOTOS = 3  # of a class, before its kind of file says anything


def confounds(found: Survey, white_level: int | None = None, one_camera: bool = False) -> list[str]:
    """Each of these stops training."""
    return [
        *_near_names(found),
        *(() if one_camera else _two_cameras(found)),
        *(() if white_level else _two_depths(found)),
    ]


def _near_names(found: Survey) -> Iterator[str]:
    counts = Counter(found.classes[sample.label] for sample in found.samples)
    bare = {name: _bare(name) for name in counts}
    example = {found.classes[sample.label]: as_text(sample.file) for sample in found.samples}
    for slip, name in permutations(counts, 2):
        rare = counts[slip] < LEAST_PHOTOS and counts[name] >= 4 * counts[slip]
        if (counts[slip], name) < (counts[name], slip) and (bare[slip] == bare[name] or (rare and _typo(slip, name))):
            yield (
                f"The class {slip!r}, with {counts[slip]} images such as {example[slip]}, is nearly {name!r}, with "
                f"{counts[name]}. Give them one name, or names that differ clearly."
            )


def _bare(name: str) -> str:
    """Without what slips in unseen. Signs stay, since A+ and A- are two grades."""
    name = "".join(filter(str.isprintable, key(name))).strip(" .,;:'\"`_")
    return re.sub(r"(?<=[^\W\d_])[ _-]+(?=[^\W_])|(?<=\d)\.0$", "", name)


def _typo(slip: str, name: str) -> bool:
    numbers = [re.findall(r"\d+", each) for each in (slip, name)]
    alike = SequenceMatcher(None, key(slip), key(name)).ratio() >= 0.75
    return alike and len(name) > 2 and abs(len(slip) - len(name)) <= 1 and numbers[0] == numbers[1]


def _two_cameras(found: Survey) -> Iterator[str]:
    """A class whose files are nearly all of a few kinds that another class hardly has."""
    kinds: list[dict[str, Counter[str]]] = [defaultdict(Counter) for _ in range(3)]
    for sample, each in zip(found.samples, found.infos):
        if sample.split in ("train", *found.made):
            facts = f"{each.width}x{each.height}", f"{each.bits}-bit", "colour" if each.colour else "mono"
            for by_class, fact in zip(kinds, facts):
                by_class[found.classes[sample.label]][fact] += 1
    if causes := list(filter(None, map(_telling, kinds))):
        yield (
            f"The files alone tell the classes apart: {'; '.join(causes)}. A model would learn the camera and not the "
            "part. Photograph every class with the line's camera, and save them all alike. If one camera did take them "
            "all, add --one-camera."
        )


def _telling(by_class: dict[str, Counter[str]]) -> str | None:
    totals = {name: counts.total() for name, counts in by_class.items() if counts.total() >= LEAST_PHOTOS}
    for name, total in totals.items():
        usual = [fact for fact, count in by_class[name].items() if count >= max(LEAST_PHOTOS, total / 5)]
        shares = {other: sum(by_class[other][fact] for fact in usual) / size for other, size in totals.items()}
        other = min(shares, key=lambda each: shares[each])
        if shares[name] >= 0.9 and shares[other] <= 0.1:
            theirs = [fact for fact, _ in by_class[other].most_common() if fact not in usual]
            return f"photos of {name!r} are {some(usual)}, and those of {other!r} are {some(theirs, 2)}"
    return None


def _two_depths(found: Survey) -> Iterator[str]:
    """16-bit files on two scales. One white level serves all, so those on the lower scale would be nearly black."""
    deep = sorted((each.peak, sample.file) for sample, each in zip(found.samples, found.infos) if each.bits == 16)
    for bits in DEPTHS[:-1]:
        split = sum(peak < 2**bits for peak, _ in deep)
        if not max(2, len(deep) / 4) <= split < len(deep):  # a few dark frames are no other scale
            continue
        gap = deep[split][0] / max(1, deep[split - 1][0])
        low, high = ([file for _, file in side] for side in (deep[:split], deep[split:]))
        hot_pixels = gap >= 8 and len(high) <= len(deep) / 10
        # A glint on every defect makes a gap too, but leaves the rest of those frames as it was.
        if hot_pixels or (gap >= 2 and _brightness(found, high) > 3 * _brightness(found, low)):
            yield (
                f"{len(low)} of the 16-bit images fit in {bits} bits, such as {as_text(low[-1])}, but {len(high)} "
                f"reach {deep[-1][0]}: {some([as_text(file) for file in high])}. On that scale the others would be "
                "nearly black. Save them all alike, or leave these out with --exclude. If all are on one scale, give "
                "its white with --white-level."
            )
            return


def _brightness(found: Survey, files: Sequence[str]) -> float:
    frames = (read_image(os.path.join(found.listing.root, file)) for file in files[:: 1 + len(files) // 5])
    return float(np.median([frame.mean() for frame in frames]))
