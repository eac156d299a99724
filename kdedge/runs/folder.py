"""An output folder that one process owns, and that is never overwritten unasked."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from kdedge.errors import KdedgeError
from kdedge.files import PARTIAL
from kdedge.outputs import remove, require_folder
from kdedge.runs.run import CLASSES, HISTORIES, RECORD, ROLES, SHRINK, SPLIT, SUMMARY, is_run

LOCK, MARK = ".lock", ".kdedge"
# What kdedge writes in a run. Nothing else is ever deleted from one.
OWN = (
    *(RECORD, SUMMARY, SPLIT, CLASSES, SHRINK, *HISTORIES.values(), "result_teacher[0-9]*.json", "settings.toml"),
    *(f"{role}.{end}" for role in (*ROLES, "teacher[0-9]*") for end in ("safetensors", "val.npy", "test.npy")),
    *("checkpoint-*.safetensors", "curves.png", "comparison.png", "report.html", "tensorboard"),
    *("shrink.png", "search", "candidates", "study.db"),
)


@contextmanager
def owning(folder: Path, resume: bool, overwrite: bool) -> Iterator[None]:
    if resume and overwrite:
        raise KdedgeError("--resume goes on with a run and --overwrite replaces it. Give one of them.")
    require_folder(folder, "run", is_run(folder) or (folder / MARK).exists())
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / LOCK)
    try:
        lock.acquire(timeout=0)
    except Timeout:
        raise KdedgeError(f"Another kdedge is writing to {folder}. Wait for it, or choose another folder.") from None
    try:
        if is_run(folder) and not (resume or overwrite):
            raise KdedgeError(
                f"{folder} already holds a run. Add --resume to go on with it, or --overwrite to replace it."
            )
        for leftover in folder.glob(f".*{PARTIAL}"):
            leftover.unlink()
        yield
    finally:
        lock.release()


def empty(folder: Path) -> None:
    """Make room for a new run. The mark shows that a folder without its record is one that kdedge began."""
    (folder / MARK).touch()
    remove(path for pattern in OWN for path in folder.glob(pattern))
