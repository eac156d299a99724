"""Where a command may write."""

import os
import shutil
from pathlib import Path
from typing import Iterable, Optional, Sequence

from kdedge.errors import KdedgeError
from kdedge.files import PathLike, as_text


def require_folder(folder: Path, kind: str, ours: bool) -> None:
    """An output folder is new, empty, or `ours`: one that kdedge wrote as this `kind`."""
    if folder.exists() and not folder.is_dir():
        raise KdedgeError(f"{folder} is a file. Give a folder for the {kind}.")
    if not ours and any(not path.name.startswith(".") for path in folder.glob("*")):
        raise KdedgeError(f"{folder} is not empty and is not a {kind}. Choose a new folder.")


def require_outside(folder: Path, sources: Iterable[Path], what: str) -> None:
    if any(folder.resolve() in (source.resolve(), *source.resolve().parents) for source in sources):
        raise KdedgeError(f"{folder} holds {what}. Write to another folder.")


def remove(paths: Iterable[Path]) -> None:
    for path in list(paths):
        shutil.rmtree(str(path)) if path.is_dir() else path.unlink()


def clear_files(outputs: Sequence[Optional[PathLike]], inputs: Sequence[Optional[PathLike]]) -> None:
    """Remove earlier results, so that none can be taken for that of a command that breaks off."""
    taken = {os.path.realpath(path) for path in inputs if path}
    for path in (Path(output) for output in outputs if output):
        real = os.path.realpath(path)
        if real in taken or path.is_symlink() or (path.exists() and not path.is_file()):
            raise KdedgeError(f"Cannot write {as_text(path)}: it is an input, another output, or no plain file.")
        taken.add(real)
        path.parent.mkdir(parents=True, exist_ok=True)
        if not os.access(str(path.parent), os.W_OK):  # better said now than after a soak
            raise KdedgeError(f"Cannot write {as_text(path)}: its folder is read-only.")
        if path.exists():
            path.unlink()
