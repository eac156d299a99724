"""Annotation masks that lie among the photos. A network trained on them learns to read the answer."""

import re
from collections import defaultdict
from typing import Dict, List, Optional, Sequence, Tuple

import numpy as np

from kdedge.edge.images.decode import UnreadableImage, read_image
from kdedge.edge.images.items import Item

_WORD = r"(?:masks?|labels?|gt|seg|segmentation|annotations?|ground[_ -]?truth)"
_MARK = re.compile(rf"[_ .-]{_WORD}$|^{_WORD}[_ .-]")
_FOLDER = re.compile(rf"(?:^|/){_WORD}/")


def find_masks(items: Sequence[Item]) -> List[Tuple[Item, Item]]:
    """(mask, photo) pairs: a file of nearly two values that is named after a photo of its class."""
    families: Dict[Tuple[Optional[str], str, str], List[Item]] = defaultdict(list)
    for item in items:
        families[item.split, item.label, _MARK.sub("", _stem(item))].append(item)
    pairs = []
    for family in families.values():
        marked = {item for item in family if _MARK.search(_stem(item)) or _FOLDER.search(item.name.lower())}
        if len(family) < 2 or not (marked or len({item.name.rpartition(".")[2] for item in family}) > 1):
            continue
        flat = {item for item in family if _is_flat(item.path)}
        masks = (flat & marked) or flat
        photos = [item for item in family if item not in masks]
        pairs += [(mask, photos[0]) for mask in family if photos and mask in masks]
    return pairs


def _stem(item: Item) -> str:
    return item.name.lower().rpartition("/")[2].rpartition(".")[0]


def _is_flat(path: str) -> bool:
    try:
        frame = read_image(path)
    except UnreadableImage:
        return False  # reported by whoever reads it as a photo
    sample = frame[:: 1 + frame.shape[0] // 256, :: 1 + frame.shape[1] // 256]
    sample = sample.max(axis=2) if sample.ndim == 3 else sample
    # Soft edges and a few more labels leave some room; a black background is what tells a mask from a plain photo.
    counts = np.bincount(sample.ravel(), minlength=2)
    return bool(np.sort(counts)[-2:].sum() >= 0.95 * sample.size and (counts[0] or sample.min() == 255))
