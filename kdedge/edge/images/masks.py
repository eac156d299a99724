"""Annotation masks, among the photos or in a folder of their own. A network would read the answer from them."""

import re
from collections import Counter, defaultdict
from typing import Dict, List, Optional, Sequence, Set, Tuple

import numpy as np

from kdedge.edge.images.decode import UnreadableImage, read_image
from kdedge.edge.images.items import Item
from kdedge.edge.images.names import split_named

_WORD = r"(?:masks?|labels?|gt|seg|segmentation|annotations?|ground[_ -]?truth)"
_MARK = re.compile(rf"[_ .-]{_WORD}$|^{_WORD}[_ .-]")
_DIGITS = re.compile(r"0*(\d+)")
_FOLDER = re.compile(rf"(?:^|/){_WORD}/")
MAX_LABELS = 12  # the tones of one mask


def find_masks(items: Sequence[Item]) -> Set[Item]:
    """Each is a file of a few values that is named after a photo of its class."""
    families: Dict[Tuple[Optional[str], str, str], List[Item]] = defaultdict(list)
    for item in items:
        families[item.split, item.label, bare_stem(item)].append(item)
    found: Set[Item] = set()
    for family in families.values():
        marked = {item for item in family if _MARK.search(_stem(item)) or _FOLDER.search(item.name.lower())}
        if len(family) < 2 or not (marked or len({item.name.rpartition(".")[2] for item in family}) > 1):
            continue
        flat = {item for item in family if _is_flat(_sample(item.path))}
        masks = (flat & marked) or flat
        if len(masks) < len(family):
            found |= masks
    return found


def masks_apart(files: Sequence[Item]) -> Set[Item]:
    """The masks in folders that hold little else, where there are photos too. The folder's name does not matter."""
    folders: Dict[str, List[Item]] = defaultdict(list)
    for file in files:
        *above, _ = file.name.split("/", 3)
        for depth in range(len(above)):
            folders["/".join(above[: depth + 1])].append(file)
    numbers, labels = Counter(map(number_of, files)), Counter(file.label for file in files)
    found: Set[Item] = set()
    for folder, inside in sorted(folders.items()):
        parent, _, name = folder.rpartition("/")
        # A class may have a folder for each part, and to look into them all would double the reading.
        in_class = len(folders[parent]) if parent and not split_named(parent) else 0
        if 10 * len(inside) < (labels[inside[0].label] if inside[0].label else in_class) or inside[0] in found:
            continue
        own = Counter(map(number_of, inside))
        paired = sum(count for number, count in own.items() if numbers[number] > count)
        if 2 * paired >= len(inside) or re.search(rf"(?<![a-z]){_WORD}(?![a-z])", name.lower()):
            found |= _drawn(inside)
    rest = [file for file in files if file not in found] if found else []
    # A backlit part is a silhouette in every class.
    has_photos = any(not _is_flat(_sample(file.path), 0.8) for file in rest[:: 1 + len(rest) // 16])
    return found if has_photos else set()


def _drawn(files: Sequence[Item]) -> Set[Item]:
    """The flat files, if nearly all are flat and some have a painted region. Blank ones may show an empty station."""
    flat, painted = set(), False
    for looked, file in enumerate(files, 1):
        sample = _sample(file.path)
        if sample is not None and _is_flat(sample):
            flat.add(file)
            painted = painted or _is_painted(sample)
        elif looked - len(flat) > 1 + looked // 10:
            return set()
    return flat if painted and len(flat) > len(files) / 2 else set()


def number_of(item: Item) -> str:
    """What a mask's name shares with its photo's: the numbers, or else the words."""
    stem = bare_stem(item)
    return " ".join(_DIGITS.findall(stem)) or stem


def bare_stem(item: Item) -> str:
    """The file's name without its suffix, and without a word such as `_mask`."""
    return _MARK.sub("", _stem(item))


def _stem(item: Item) -> str:
    return item.name.lower().rpartition("/")[2].rpartition(".")[0]


def _sample(path: str) -> Optional[np.ndarray]:
    try:
        frame = read_image(path)
    except UnreadableImage:
        return None  # reported by whoever reads it as a photo
    sample = frame[:: 1 + frame.shape[0] // 256, :: 1 + frame.shape[1] // 256]
    if np.count_nonzero(sample) < sample.size // 1000:  # a tiny mark falls between the samples, so look closely at it
        row, column = np.unravel_index(frame.argmax(), frame.shape)[:2]
        sample = frame[max(0, row - 128) : row + 128, max(0, column - 128) : column + 128]
    return sample.max(axis=2) if sample.ndim == 3 else sample


def _is_flat(sample: Optional[np.ndarray], share: float = 0.95) -> bool:
    if sample is None:
        return False
    # Soft edges and JPEG's ripples leave some room; a black background is what tells a mask from a plain photo.
    counts = np.bincount(sample.ravel(), minlength=256)
    two_values = max(np.sort(counts)[-2:].sum(), counts[0] and counts[:8].sum() + counts[248:256].sum())
    labels = np.count_nonzero(counts) <= MAX_LABELS and _even(sample).mean() >= 0.8
    return bool((two_values >= share * sample.size or labels) and (counts[0] or sample.min() == 255))


def _is_painted(sample: np.ndarray) -> bool:
    """Whether what is not black has a few even tones, unlike a speck or a scratch in a dark field."""
    marked = sample > sample.max() // 8
    if not 9 <= marked.sum() < sample.size:
        return False
    return bool(max(_even(sample)[marked].mean(), np.mean(sample[marked] > 0.85 * sample.max())) > 0.6)


def _even(sample: np.ndarray) -> np.ndarray:
    """Whether each pixel equals the one above it."""
    return sample == np.roll(sample, 1, 0)
