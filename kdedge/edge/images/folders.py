"""Labelled images from CLASS/* or SPLIT/CLASS/*, or from a folder of images with their table."""

import os
from pathlib import Path
from typing import Callable, Iterator, List, Sequence, Tuple

from kdedge.edge.images.items import Item
from kdedge.edge.images.names import split_named, splits_among
from kdedge.edge.images.table import read_table
from kdedge.errors import KdedgeError, some
from kdedge.files import as_text

# Formats that cannot be read are listed too: they must be reported, not passed over like a notes file.
_READABLE = (".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".tif", ".tiff", ".bmp", ".webp", ".pgm", ".ppm", ".pnm")
IMAGE_SUFFIXES = _READABLE + (".gif", ".heic", ".heif", ".avif", ".jp2", ".jxl", ".dng", ".raw", ".exr", ".tga")
_CLUTTER = ("__macosx", "__pycache__", "@eadir", "$recycle.bin", "system volume information", "lost+found")
_NOTES = (".txt", ".md", ".csv", ".json", ".xml", ".yaml", ".pdf", ".db")
_TABLES = ("_classes.csv", "metadata.csv")  # as Roboflow and Hugging Face leave them beside the images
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
        if entry.is_symlink() and not os.path.exists(entry.path):
            if not name.endswith(_NOTES):  # it may have been a folder of images, so it must be reported
                yield entry.path
        elif entry.is_dir():
            yield from find_images(entry.path, (*above, real))
        elif name.endswith(IMAGE_SUFFIXES):
            yield entry.path


def list_files(root: Path) -> List[Item]:
    """The images below `root`, with no label yet."""
    start = len(os.path.join(str(root), ""))
    return [Item(path, as_text(path[start:]).replace(os.sep, "/"), "") for path in find_images(str(root))]


def label_files(root: Path, files: Sequence[Item], wanted: Callable[[str], bool]) -> List[Item]:
    _require_linked(root, files)
    paths = [file.name.split("/") for file in files]
    tops = sorted({parts[0] for parts in paths if len(parts) > 1})
    has_splits = bool(splits_among(tops) or any(map(split_named, {parts[0] for parts in paths if len(parts) > 2})))
    splits = {top: split_named(top) if has_splits else None for top in tops}
    strays = [top for top in tops if has_splits and not splits[top]]
    if strays:
        raise KdedgeError(
            f"{as_text(root)} has split folders, and beside them {some(strays)}. Move these images into "
            f"train/, val/ or test/, or leave them out with --exclude '{strays[0]}/*'."
        )
    whole = sorted({parts[0] for parts in paths if len(parts) > 3 and split_named(parts[1]) == "train"})
    if whole and not has_splits:
        raise KdedgeError(
            f"{some(whole)} in {as_text(root)} seem to be data sets with a train/ of their own, and not classes. "
            f"Give one of them as DATA: {as_text(root)}/{whole[0]}."
        )
    items = [
        file._replace(label=parts[has_splits].strip(), split=splits[parts[0]])
        for file, parts in zip(files, paths)
        if len(parts) > 1 + has_splits
    ]
    _require_legible(root, items)
    loose = [file for file, parts in zip(files, paths) if len(parts) <= 1 + has_splits]
    for folder in sorted({os.path.dirname(file.path) for file in loose}):
        items += _from_table(root, Path(folder), wanted)
    listed = {item.name for item in items}
    unlisted = [file.name for file in loose if file.name not in listed]
    if unlisted:
        raise KdedgeError(
            f"These images in {as_text(root)} are in no class folder, and in no {_TABLES[0]} beside them: "
            f"{some(unlisted)}. Lay the data out as CLASS/IMAGE or train/CLASS/IMAGE, give a CSV file of paths and "
            "labels as DATA, or leave them out with --exclude."
        )
    return items


def _from_table(root: Path, folder: Path, wanted: Callable[[str], bool]) -> List[Item]:
    table = next((folder / name for name in _TABLES if (folder / name).is_file()), None)
    prefix, split = ("", None) if folder == root else (as_text(folder.name) + "/", split_named(folder.name))
    items = read_table(table, folder, lambda name: wanted(prefix + name)) if table else []
    return [item._replace(name=prefix + item.name, split=split or item.split) for item in items]


def _require_linked(root: Path, files: Sequence[Item]) -> None:
    for file in files:
        if not file.name.lower().endswith(IMAGE_SUFFIXES):
            raise KdedgeError(
                f"{file.name} in {as_text(root)} is a link to {as_text(os.readlink(file.path))}, which does not exist. "
                f"Mount or restore that, or leave it out with --exclude '{file.name}'."
            )


def _require_legible(root: Path, items: Sequence[Item]) -> None:
    """Names in an older encoding all read as the same replacement marks, so their classes would merge."""
    start = len(os.fsencode(os.path.join(str(root), "")))
    folders = {
        b"/".join(os.fsencode(item.path)[start:].split(os.fsencode(os.sep))[: 2 if item.split else 1])
        for item in items
        if "\ufffd" in item.label
    }
    if folders:
        names = sorted(folder.decode("utf-8", "backslashreplace") for folder in folders)
        raise KdedgeError(
            f"These class folders in {as_text(root)} are not named in UTF-8: {some(names)}. Rename them, or unpack "
            "the archive again with its encoding stated, as in `unzip -O GBK`."
        )
