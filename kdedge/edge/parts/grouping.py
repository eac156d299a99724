"""From photos to parts, by the user's groups and by their looks. Training and the gate both go by this.

Parts on a line look alike by design, so looks alone tie two photos only in these cases:
- They are all but the same picture, in texture and in shape.
- They are far closer in shape than any two of the parts in training were.
- They share their texture, in a class where most photos have such a partner, as at a station that takes several.
"""

from typing import Dict, Hashable, Iterable, List, NamedTuple, Optional, Sequence

import cv2
import numpy as np

from kdedge.edge.images.decode import pixel_hash
from kdedge.edge.parts.memory import Likeness, Memory
from kdedge.edge.parts.neighbours import Pairs, near_pairs
from kdedge.edge.parts.signature import CELLS, cell_signs, signatures

COPY_TEXTURE = 0.3  # distances, at most; JPEG at quality 50 leaves about 0.05, and noise with a shift 0.15
COPY_SHAPE = 0.035  # and a tenth of the texture distance, which is mostly noise
EXACT_SHAPE = 0.008  # in its stead, for tiny frames and for parts that look alike
TINY = 48  # pixels on the shorter side, below which a copy cannot be told from a similar picture
CLOSER, MOST_SHAPE = 0.7, 0.3  # of the distance between the two closest parts; and never more than this
RETAKE, FAINT_RETAKE = 0.25, 0.33  # texture distances: one that shows the pattern, and one that then counts too
TYPICAL = 0.5  # the share of the pictures that must have a retake
SAME_LIGHT = 0.03  # a copy keeps its brightness within this share
CROWD = 12  # photos


class Photo(NamedTuple):
    pixel_hash: str
    label: str
    groups: Sequence[str]  # each name that its part is known by
    brightness: float  # from 0 to 1
    tiny: bool

    @classmethod
    def of(cls, frame: np.ndarray, label: str, group: Optional[str]) -> "Photo":
        brightness = sum(cv2.mean(frame)) / (frame[0, 0].size * np.iinfo(frame.dtype).max)
        return cls(pixel_hash(frame), label, [group] if group else [], brightness, min(frame.shape[:2]) < TINY)


class Parts(NamedTuple):
    """Each has an entry for each photo."""

    pictures: List[int]  # a number that its copies share
    names: List[str]  # of its part
    known: List[bool]  # whether that part is in the memory
    unsettled: List[str]  # the classes in which looks cannot tell where one part ends and the next begins
    likeness: Likeness


def find_parts(photos: Sequence[Photo], thumbnails: np.ndarray, memory: Optional[Memory] = None) -> Parts:
    """`thumbnails` are as `thumbnail` makes them, in the order of the files' names. Training has no `memory`."""
    count, known = len(photos), (memory or Memory()).signatures
    total, labels = count + len(known.texture), np.array([photo.label for photo in photos])
    usual = known.texture if memory else signatures(thumbnails[:: 1 + count // 2000]).texture
    pairs = near_pairs(thumbnails, known, _own_cells(usual))
    same_picture = _shared([photo.pixel_hash] for photo in photos)
    stated = np.concatenate([same_picture, _shared(photo.groups for photo in photos)])
    groups = _link(total, stated)
    grouped = np.array(
        [bool(photo.groups) for photo in photos] + [bool(memory and memory.likeness.grouped)] * (total - count)
    )
    settled = grouped[pairs.first] & grouped[pairs.second]  # the user has said whether these two are one part

    near = (pairs.texture < COPY_TEXTURE) & (pairs.shape < COPY_SHAPE + pairs.texture / 10)
    disputed = len(np.unique(_ends(pairs, near & settled & (groups[pairs.first] != groups[pairs.second]))))
    look_alike = memory.likeness.look_alike if memory else disputed > max(CROWD, count // 10)
    tiny = np.array([photo.tiny for photo in photos])[pairs.first]
    near &= ~(tiny | look_alike) | (pairs.shape < EXACT_SHAPE) & (not look_alike or pairs.texture < COPY_TEXTURE / 6)
    if memory:
        closest = np.array([memory.likeness.closest.get(photo.label, 0.0) for photo in photos])
        near |= pairs.shape < np.minimum(CLOSER * closest, MOST_SHAPE)[pairs.first]

    light = np.log([photo.brightness + 1e-3 for photo in photos] + [np.inf] * (total - count))
    copies = near & (np.abs(light[pairs.first] - light[pairs.second]) < SAME_LIGHT)
    pictures = _link(total, np.concatenate([same_picture, _ends(pairs, copies)]))

    shown = ~settled & (pairs.own_texture < RETAKE) & (pictures[pairs.first] != pictures[pairs.second])
    stations = _stations(pictures[:count], labels, np.isin(pictures[:count], pictures[_ends(pairs, shown)]))
    at_station = np.isin(labels, stations) | bool(memory and memory.likeness.retakes)
    retakes = ~settled & at_station[pairs.first] & (pairs.own_texture < FAINT_RETAKE)
    parts = _link(total, np.concatenate([stated, _ends(pairs, near | retakes)]))

    apart = parts[pairs.first] != parts[pairs.second]
    nearest = np.ones(total)
    for ends in (pairs.first, pairs.second):
        np.minimum.at(nearest, ends[apart], pairs.shape[apart])
    classes = sorted(set(labels.tolist()))
    closest_parts = {name: float(nearest[:count][labels == name].min()) for name in classes}
    return Parts(
        pictures=pictures[:count].tolist(),
        names=_names(photos, parts[:count].tolist()),
        known=np.isin(parts[:count], parts[count:]).tolist(),
        unsettled=[name for name in classes if _runs_together(parts[:count][(labels == name) & ~grouped[:count]])],
        likeness=Likeness(bool(grouped.any()), look_alike, len(stations) == len(classes), closest_parts),
    )


def _own_cells(texture: np.ndarray) -> np.ndarray:
    """The cells whose texture differs from part to part. In the others it is the product's or the fixture's."""
    if len(texture) < CROWD:
        return np.ones(CELLS, bool)
    return np.abs(cell_signs(texture[:: 1 + len(texture) // 2000]).mean(axis=0) - 0.5) < 0.3


def _stations(pictures: np.ndarray, labels: np.ndarray, retaken: np.ndarray) -> List[str]:
    """The classes in which a retake is the rule; all of them where it is the rule overall."""
    once = np.unique(pictures, return_index=True)[1]
    labels, retaken = labels[once], retaken[once]
    typical = len(once) >= 6 and retaken.mean() >= TYPICAL
    counted = ((name, retaken[labels == name]) for name in sorted(set(labels.tolist())))
    return [name for name, own in counted if typical or (len(own) >= 6 and own.mean() >= TYPICAL)]


def _runs_together(parts: np.ndarray) -> bool:
    sizes = np.unique(parts, return_counts=True)[1]
    return len(parts) > CROWD and (len(sizes) < 3 or sizes.max() > max(CROWD, len(parts) / 2))


def _names(photos: Sequence[Photo], parts: Sequence[int]) -> List[str]:
    """A part goes by its first group or, where it has none, by the least hash of its photos."""
    least: Dict[int, tuple] = {}
    for photo, part in zip(photos, parts):
        own = (not photo.groups, min(photo.groups or [photo.pixel_hash]))
        least[part] = min(least.get(part, own), own)
    return [least[part][1] for part in parts]


def _shared(marks: Iterable[Iterable[Hashable]]) -> np.ndarray:
    """Pairs that tie each photo to the first one with the same mark."""
    first: Dict[Hashable, int] = {}
    pairs = [(index, first.setdefault(mark, index)) for index, own in enumerate(marks) for mark in own]
    return np.array(pairs, np.int64).reshape(-1, 2)


def _ends(pairs: Pairs, chosen: np.ndarray) -> np.ndarray:
    return np.stack([pairs.first[chosen], pairs.second[chosen]], axis=1)


def _link(count: int, pairs: np.ndarray) -> np.ndarray:
    """For each of `count` things, the least one that a chain of pairs ties it to."""
    roots = np.arange(count)
    while len(pairs):
        np.minimum.at(roots, pairs.max(axis=1), pairs.min(axis=1))
        while (roots != roots[roots]).any():
            roots = roots[roots]
        pairs = roots[pairs]
        pairs = pairs[pairs[:, 0] != pairs[:, 1]]
    return roots
