"""The one way from DATA, a folder or a CSV, to a list of labelled images. Every command uses it."""

import re
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Dict, List, NamedTuple

from kdedge.edge.images.folders import read_folder
from kdedge.edge.images.items import Item, Selection
from kdedge.edge.images.masks import find_masks
from kdedge.edge.images.names import key
from kdedge.edge.images.table import read_table
from kdedge.errors import KdedgeError, some
from kdedge.files import PathLike, as_text


class Listing(NamedTuple):
    root: Path  # the folder that names are relative to
    items: List[Item]  # each class has one spelling
    masks: List[str]  # left out as masks
    excluded: List[str]  # left out by a pattern


def list_images(data: PathLike, selection: Selection = Selection()) -> Listing:
    source = Path(data).absolute()
    excluded = []

    def wanted(name: str) -> bool:
        forms = (name.lower(), name.lower().rpartition("/")[2])
        if any(fnmatchcase(form, pattern.lower()) for pattern in selection.exclude for form in forms):
            excluded.append(name)
            return False
        return True

    if source.is_dir():
        root, items = source, read_folder(source, wanted)
    elif source.suffix.lower() in (".csv", ".tsv", ".txt") and source.is_file():
        root, items = source.parent, [item for item in read_table(source) if wanted(item.name)]
    elif source.exists():
        raise KdedgeError(f"{as_text(data)} is neither a folder of class folders nor a CSV file of paths and labels.")
    else:
        raise KdedgeError(f"{as_text(data)} does not exist.")
    if not items:
        raise KdedgeError(f"No images in {as_text(data)}. Lay them out as CLASS/IMAGE or train/CLASS/IMAGE.")

    spelling: Dict[str, str] = {}
    for item in sorted(items, key=lambda item: item.split != "train"):
        spelling.setdefault(key(item.label), item.label)
    items = [item._replace(label=spelling[key(item.label)]) for item in items]

    pairs = find_masks(items)
    if pairs and not selection.skip_masks:
        raise KdedgeError(mask_advice([f"{mask.name} (beside {photo.name})" for mask, photo in pairs]))
    masks = {mask for mask, _ in pairs}
    items = [item for item in items if item not in masks]
    if selection.group:
        items = grouped(items, selection.group)
    return Listing(root, items, sorted(mask.name for mask in masks), excluded)


def mask_advice(masks: List[str]) -> str:
    return (
        f"{len(masks)} files are annotation masks, not photos: {some(masks, 2)}. "
        "A model would learn the answer from them. Add --skip-masks to leave them out, or move them away."
    )


def grouped(items: List[Item], pattern: str) -> List[Item]:
    """The group is what the pattern's first brackets match in the file name or, failing that, in the relative path."""
    try:
        expression = re.compile(pattern)
    except re.error as error:
        raise KdedgeError(f"--group {pattern!r} is not a regular expression: {error}.") from None
    found, missed = [], []
    for item in items:
        match = expression.search(item.name.rpartition("/")[2]) or expression.search(item.name)
        group = item.group or (match and key(match.group(1 if expression.groups else 0) or ""))
        if group:
            found.append(item._replace(group=group))
        else:
            missed.append(item.name)
    if missed:
        raise KdedgeError(f"The group pattern {pattern!r} finds no part in {some(missed)}. Give another with --group.")
    return found
