"""Labelled images from CLASS/* or SPLIT/CLASS/*."""

import os
from pathlib import Path
from typing import Callable, Iterator, List, Tuple

from kdedge.edge.images.items import Item
from kdedge.edge.images.names import split_named
from kdedge.errors import KdedgeError, some
from kdedge.files import as_text

# Formats that cannot be read are listed too: they must be reported, not passed over like a notes file.
_READABLE = (".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".tif", ".tiff", ".bmp", ".webp", ".pgm", ".ppm", ".pnm")
IMAGE_SUFFIXES = _READABLE + (".gif", ".heic", ".heif", ".avif", ".jp2", ".jxl", ".dng", ".raw", ".exr", ".tga")
_CLUTTER = ("__macosx", "__pycache__", "@eadir", "$recycle.bin", "system volume information", "lost+found")
MAX_DEPTH = 32


def find_images(folder: str, above: Tuple[str, ...] = ()) -> Iterator[str]:
    """Every image file below `folder`, in name order, without hidden files and what operating systems leave about."""
    real = os.path.realpath(folder)
    if real in above:  # a link back up the tree
        return
    if len(above) > MAX_DEPTH:
        raise KdedgeError(f"{as_text(folder)} is nested more than {MAX_DEPTH} folders deep.")
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        name = entry.name.lower()
        if name.startswith(".") or name in _CLUTTER:
            continue
        if entry.is_dir():
            yield from find_images(entry.path, (*above, real))
        elif name.endswith(IMAGE_SUFFIXES):
            yield entry.path


def read_folder(root: Path, wanted: Callable[[str], bool]) -> List[Item]:
    start = len(os.path.join(str(root), ""))
    found = [(path, as_text(path[start:]).replace(os.sep, "/")) for path in find_images(str(root))]
    found = [(path, name) for path, name in found if wanted(name)]
    tops = sorted({name.split("/")[0] for _, name in found if "/" in name})
    has_splits = any(split_named(name.split("/")[0]) for _, name in found if name.count("/") > 1)
    strays = [top for top in tops if has_splits and not split_named(top)]
    if strays:
        raise KdedgeError(
            f"{as_text(root)} has split folders, and beside them {some(strays)}. Move these images into "
            f"train/, val/ or test/, or leave them out with --exclude '{strays[0]}/*'."
        )
    loose = [name for _, name in found if name.count("/") <= has_splits]
    if loose:
        raise KdedgeError(
            f"These images in {as_text(root)} are in no class folder: {some(loose)}. Lay the data out as CLASS/IMAGE "
            "or train/CLASS/IMAGE, or leave them out with --exclude."
        )
    return [
        Item(path, name, name.split("/")[has_splits].strip(), split_named(name.split("/")[0]) if has_splits else None)
        for path, name in found
    ]
