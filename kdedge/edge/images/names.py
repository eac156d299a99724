"""Class and split names as people type them."""

import unicodedata
from typing import Dict, Iterable, Optional, Sequence

from kdedge.errors import KdedgeError, some

SPLITS = ("train", "val", "test")
UNLABELLED = "unlabelled"  # the split of frames that only the teacher labels; their label is -1
_SPELLINGS = {"training": "train", "valid": "val", "validation": "val", "testing": "test"}


def key(name: str) -> str:
    """Equal for names that differ only in letter case, outer spaces or Unicode form (composed, full-width)."""
    return unicodedata.normalize("NFKC", name).strip().lower()


def split_named(name: str) -> Optional[str]:
    return key(name) if key(name) in SPLITS else _SPELLINGS.get(key(name))


def match_classes(names: Iterable[str], classes: Sequence[str], where: str) -> Dict[str, int]:
    """The index in `classes` of each name. An unknown one is an error, which begins with `where`."""
    known = {key(name): index for index, name in enumerate(classes)}
    names = set(names)
    unknown = sorted(repr(name) for name in names if key(name) not in known)
    if unknown:
        raise KdedgeError(f"{where}: unknown class {some(unknown)}. The classes are {some(classes, 20)}.")
    return {name: known[key(name)] for name in names}
