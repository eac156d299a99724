"""Class and split names as people type them."""

import re
import unicodedata
from typing import Dict, Iterable, List, Optional, Sequence

from kdedge.errors import KdedgeError, some

SPLITS = ("train", "val", "test")
UNLABELLED = "unlabelled"  # the split of frames that only the teacher labels; their label is -1
ANOMALY = "anomaly"  # every defect, to a model that learnt from good parts alone
_SPLIT = re.compile(r"(train|val|test)(?:ing|(?<=val)id|(?<=val)idation)?(?:[ _-]?(?:set|data|images|split|20\d\d))?")


def key(name: str) -> str:
    """Equal for names that differ only in letter case, outer spaces or Unicode form (composed, full-width)."""
    return unicodedata.normalize("NFKC", name).strip().lower()


def split_named(name: str) -> Optional[str]:
    match = _SPLIT.fullmatch(key(name))
    return match.group(1) if match else None


def splits_among(names: Iterable[str]) -> List[str]:
    """Those that name a split. Alone among several classes, `train` is the vehicle, as in CIFAR-100."""
    names = set(names)
    found = sorted(filter(split_named, names))
    return [] if list(map(key, found)) == ["train"] and len(names) > 3 else found


def match_classes(names: Iterable[str], classes: Sequence[str], where: str, good_only: bool = False) -> Dict[str, int]:
    """The index in `classes` of each name. An unknown one is an error, which begins with `where`.

    For a model that is `good_only`, an unknown one is an anomaly.
    """
    known = {key(name): index for index, name in enumerate(classes)}
    names = set(names)
    if good_only:
        return {name: known.get(key(name), known[ANOMALY]) for name in names}
    unknown = sorted(repr(name) for name in names if key(name) not in known)
    if unknown:
        raise KdedgeError(f"{where}: unknown class {some(unknown)}. The classes are {some(classes, 20)}.")
    return {name: known[key(name)] for name in names}
