"""Where a command may write. None replaces a file that kdedge did not write as that same kind of output."""

import ctypes
import os
import re
import shutil
import tempfile
from contextlib import contextmanager
from pathlib import Path
from typing import Collection, Iterable, Iterator, Mapping, Optional, Sequence

from kdedge.errors import KdedgeError
from kdedge.files import PARTIAL, PathLike, as_text

# How each kind of file begins, in this release and in earlier ones.
_BEGINNINGS = {
    "report": rb'\{\s*"format": \d+,\s*"verdict": .*"checks": ',
    "JUnit file": rb'<\?xml [^>]*>\s*<testsuites><testsuite [^>]*name="kdedge"',
    "table of answers": rb"(\xef\xbb\xbf)?path,hash,part,truth,label,probability,not_good,accepted,reason",
    "page": rb'\s*<!doctype html>.*<p class="kind">kdedge (gate|training) report',
    "file of timings": rb'\{\s*"format": \d+,\s*"device": .*"latency_ms": ',
    "record of tuning": rb'\{\s*"format": \d+,\s*"epochs": .*"sweeps": ',
}
_AT_FDCWD, _RENAME_EXCHANGE = -100, 2


def is_ours(path: Path, kind: str) -> bool:
    if path.is_symlink() or not path.is_file():
        return False
    with path.open("rb") as file:
        beginning = file.read(1 << 15)
    return not beginning or bool(re.match(_BEGINNINGS[kind], beginning, re.S))  # an empty one loses nothing


def require_file(path: PathLike, kind: str) -> None:
    """Said before the work, and not after a soak."""
    path = Path(path)
    if os.path.lexists(str(path)) and not is_ours(path, kind):
        raise KdedgeError(f"{as_text(path)} exists, and is not a {kind} that kdedge wrote. Choose another name.")
    if not os.access(str(next(folder for folder in path.absolute().parents if folder.exists())), os.W_OK):
        raise KdedgeError(f"Cannot write {as_text(path)}: its folder is read-only.")


def clear_files(outputs: Mapping[str, Optional[PathLike]], inputs: Sequence[Optional[PathLike]]) -> None:
    """Remove earlier results, by kind, so that none can be taken for that of a command that breaks off.

    One that may not be replaced is an error, once the others are gone.
    """
    taken, errors = {os.path.realpath(path) for path in inputs if path}, []
    for kind, path in ((kind, Path(path)) for kind, path in outputs.items() if path):
        try:
            if os.path.realpath(path) in taken:
                raise KdedgeError(f"Cannot write {as_text(path)}: it is an input, or another output.")
            taken.add(os.path.realpath(path))
            require_file(path, kind)
        except KdedgeError as error:
            errors.append(error)
        else:
            path.parent.mkdir(parents=True, exist_ok=True)
            remove([path] if path.exists() else [])
    if errors:
        raise errors[0]


def require_folder(folder: Path, kind: str, ours: bool) -> None:
    """An output folder is new, empty, or `ours`: one that kdedge wrote as this `kind`."""
    if folder.exists() and not folder.is_dir():
        raise KdedgeError(f"{folder} is a file. Give a folder for the {kind}.")
    if not ours and any(not path.name.startswith(".") for path in folder.glob("*")):
        raise KdedgeError(f"{folder} is not empty and is not a {kind}. Choose a new folder.")


def require_outside(folder: Path, sources: Iterable[Path], what: str) -> None:
    if any(folder.resolve() in (source.resolve(), *source.resolve().parents) for source in sources):
        raise KdedgeError(f"{folder} holds {what}. Write to another folder.")


def require_apart(folder: Path, *images: Optional[PathLike]) -> None:
    """Its plots and pictures would be taken for photos, and a folder of them for a class."""
    place = folder.resolve()
    for data in (Path(data) for data in images if data and os.path.isdir(data)):
        inside = data.resolve() in (place, *place.parents)
        if inside and not any(name.startswith(".") for name in place.relative_to(data.resolve()).parts):
            raise KdedgeError(
                f"{as_text(folder)} is among the images in {as_text(data)}. Write to a folder outside them."
            )


def remove(paths: Iterable[Path]) -> None:
    for path in list(paths):
        shutil.rmtree(str(path)) if path.is_dir() and not path.is_symlink() else path.unlink()


@contextmanager
def replacing_folder(folder: Path, own: Collection[str], last: str) -> Iterator[Path]:
    """Yield a scratch folder that takes the place of `folder`, in one step, if the block ends without an error.

    What `folder` holds besides the files named in `own` stays in it. Where the system cannot swap two folders,
    as at a mount point, the finished files are moved in one by one, ending with `last`.
    """
    folder = folder.resolve()
    folder.parent.mkdir(parents=True, exist_ok=True)
    movable = not os.path.ismount(str(folder)) and os.access(str(folder.parent), os.W_OK) and folder != Path.cwd()
    home, prefix = folder.parent if movable else folder, f".{folder.name}."
    remove(path for path in home.iterdir() if re.fullmatch(re.escape(prefix) + r"\w{8}" + PARTIAL, path.name))
    outer = Path(tempfile.mkdtemp(PARTIAL, prefix, str(home)))
    try:
        scratch = outer / "new"
        scratch.mkdir()
        yield scratch
        written = sorted((path.name for path in scratch.iterdir()), key=lambda name: name == last)
        if not folder.exists():
            scratch.rename(folder)
        elif not (movable and _swapped(scratch, folder, own)):
            for name in written:
                (scratch / name).replace(folder / name)
            remove(folder / name for name in set(own) - set(written) if (folder / name).exists())
    finally:
        shutil.rmtree(str(outer))


def _swapped(scratch: Path, folder: Path, own: Collection[str]) -> bool:
    try:
        for path in (path for path in folder.iterdir() if path.name not in own):
            if path.is_dir() and not path.is_symlink():
                shutil.copytree(str(path), str(scratch / path.name), symlinks=True, copy_function=os.link)
            else:
                os.link(str(path), str(scratch / path.name), follow_symlinks=False)
        shutil.copymode(str(folder), str(scratch))
        swap = ctypes.CDLL(None).renameat2
    except (OSError, AttributeError, TypeError):  # no hard links on this file system, or not Linux
        return False
    return swap(_AT_FDCWD, os.fsencode(str(scratch)), _AT_FDCWD, os.fsencode(str(folder)), _RENAME_EXCHANGE) == 0
