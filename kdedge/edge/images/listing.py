"""The one way from DATA, a folder or a CSV, to a list of labelled images. Every command uses it."""

import re
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Dict, List, NamedTuple

from kdedge.edge.images.folders import IMAGE_SUFFIXES, label_files, list_files
from kdedge.edge.images.items import Item, Selection
from kdedge.edge.images.locate import Locator, require_found
from kdedge.edge.images.masks import find_masks, masks_apart
from kdedge.edge.images.names import key, splits_among
from kdedge.edge.images.table import read_table
from kdedge.errors import KdedgeError, some
from kdedge.files import PathLike, as_text


class Listing(NamedTuple):
    root: Path  # the folder that names are relative to
    items: List[Item]  # each class has one spelling
    masks: List[Item]  # these are never photos
    excluded: List[str]  # left out by a pattern


def list_images(data: PathLike, selection: Selection = Selection()) -> Listing:
    source = Path(data).absolute()
    excluded = set()

    def wanted(name: str) -> bool:
        forms = [name.lower(), name.lower().rpartition("/")[2]]
        if not forms[0].endswith(IMAGE_SUFFIXES):  # so that `scrap/*` matches a link named scrap that leads nowhere
            forms.append(forms[0] + "/")
        if any(fnmatchcase(form, pattern.lower()) for pattern in selection.exclude for form in forms):
            excluded.add(name)
            return False
        return True

    if source.is_dir():
        if selection.images:
            raise KdedgeError(f"--images goes with a CSV file, and {as_text(data)} is a folder.")
        root, files = source, [file for file in list_files(source) if wanted(file.name)]
    elif source.suffix.lower() in (".csv", ".tsv", ".txt") and source.is_file():
        root = Path(selection.images or source.parent).absolute()
        if not root.is_dir():
            raise KdedgeError(f"--images {as_text(root)} is not a folder.")
        files = read_table(source, root, wanted, Locator(list_files(root)) if selection.images else None)
        require_found(source, root, files)
    elif source.exists():
        raise KdedgeError(f"{as_text(data)} is neither a folder of class folders nor a CSV file of paths and labels.")
    else:
        raise KdedgeError(f"{as_text(data)} does not exist.")
    apart = masks_apart(files)
    items = [file for file in files if file not in apart]
    if root is source:
        items = label_files(root, items, wanted)
    if not items:
        raise KdedgeError(f"No images in {as_text(data)}. Lay them out as CLASS/IMAGE or train/CLASS/IMAGE.")
    splits = splits_among(item.label for item in items)
    if splits:
        raise KdedgeError(
            f"{as_text(data)} would have the class {splits[0]!r}, which is the name of a split. Lay the data out as "
            "train/CLASS/IMAGE, put a table's splits in a column 'split', or rename the class."
        )

    spelling: Dict[str, str] = {}
    for item in sorted(items, key=lambda item: item.split != "train"):
        spelling.setdefault(key(item.label), item.label)
    items = [item._replace(label=spelling[key(item.label)]) for item in items]

    masks = apart | find_masks(items)
    items = [item for item in items if item not in masks]
    if selection.group:
        items = grouped(items, selection.group)
    return Listing(root, items, sorted(masks, key=lambda mask: mask.name), sorted(excluded))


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
