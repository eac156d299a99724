"""An output folder that one process owns, and that is never overwritten unasked."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from kdedge.edge.images.names import SPLITS
from kdedge.edge.parts import memory
from kdedge.errors import KdedgeError, some
from kdedge.files import PARTIAL, blaming, write_text
from kdedge.outputs import remove, require_folder
from kdedge.runs.run import (
    CLASSES,
    DOUBTS,
    RECORD,
    ROLES,
    SHRINK,
    SPLIT,
    SUMMARY,
    Run,
    history_file,
    is_run,
    logits_file,
    teacher_roles,
    weights_file,
)

LOCK, MARK = ".lock", ".kdedge"
_ALWAYS = (RECORD, SUMMARY, SPLIT, CLASSES, memory.FILE, DOUBTS, "settings.toml", "study.db", "tensorboard")
_PICTURES = ("curves.png", "comparison.png", "report.html")
_OF_A_SEARCH = ("shrink.png", "search", "candidates", SHRINK)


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


def empty(folder: Path, teachers: int) -> None:
    """Make room for a run with this many teachers. The mark shows that kdedge began the folder, and with how many."""
    with blaming(folder):
        before = int((folder / MARK).read_text() or 0) if (folder / MARK).exists() else 0
    with suppress(KdedgeError):  # a damaged run may be replaced too
        before = max(before, len(Run(folder).teacher_roles))
    own = _files(folder, before)
    foreign = [path.name for path in _files(folder, teachers) if path not in own and path.exists()]
    if foreign:
        raise KdedgeError(f"{folder} has {some(foreign)}, which is not its run's and is in the way. Move it elsewhere.")
    write_text(folder / MARK, str(max(before, teachers)))
    remove(path for path in own if path.exists())
    write_text(folder / MARK, str(teachers))


def _files(folder: Path, teachers: int) -> list[Path]:
    """What kdedge writes in a run. Nothing else is ever deleted from one."""
    paths = [folder / name for name in (*_ALWAYS, *_PICTURES, *_OF_A_SEARCH * (folder / SHRINK).exists())]
    for role in dict.fromkeys([*ROLES, *teacher_roles(teachers)]):
        paths += [weights_file(folder, role), weights_file(folder, f"checkpoint-{role}"), history_file(folder, role)]
        paths += [logits_file(folder, role, split) for split in SPLITS]
    return paths
