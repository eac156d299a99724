"""The cache folder: decoded images and stored teacher outputs. Anything in it can be made again."""

import os
import shutil
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
from filelock import FileLock, Timeout

from kdedge.data.scan import in_threads
from kdedge.edge.images.decode import decode, read_file
from kdedge.edge.images.pixels import Preprocess, to_pixels
from kdedge.edge.parts import Sample
from kdedge.errors import KdedgeError
from kdedge.files import PARTIAL, PathLike, as_text, fingerprint, replacing, sha256
from kdedge.outputs import remove

VERSION = 1  # raise it when the same key would give other bytes
KINDS = ("pixels", "outputs", "masks", "marks", "maps")


def cache_folder() -> Path:
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("KDEDGE_CACHE") or home / "kdedge")


def entry(kind: str, *key: object) -> Path:
    return cache_folder() / f"{kind}-{fingerprint(VERSION, *key)}.npy"


def entries() -> list[Path]:
    return sorted(path for kind in KINDS for path in cache_folder().glob(f"{kind}-*.npy"))


@contextmanager
def in_use() -> Iterator[None]:
    """Keep `clear` away. The lock goes with the process, so one that is killed leaves none."""
    path = cache_folder() / f"use-{uuid.uuid4().hex}.lock"
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with FileLock(path):
            yield
    finally:
        path.unlink(missing_ok=True)


def clear() -> int:
    """Delete every entry, and return the bytes freed."""
    for lock in cache_folder().glob("use-*.lock"):
        try:
            FileLock(lock).acquire(timeout=0).lock.release()
        except Timeout:
            raise KdedgeError(f"A run is using {cache_folder()}. Clear it when that has ended.") from None
        lock.unlink(missing_ok=True)
    paths = [*entries(), *(path for kind in KINDS for path in cache_folder().glob(f".{kind}-*{PARTIAL}"))]
    freed = sum(path.stat().st_size for path in paths)
    remove(paths)
    return freed


def require_space(folder: Path, needed: int, advice: str) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    free = shutil.disk_usage(folder).free
    if needed > free:
        raise KdedgeError(f"{folder} needs {needed / 1e9:.2f} GB and its disk has {free / 1e9:.2f} GB free. {advice}")


@contextmanager
def writing(path: Path, shape: tuple[int, ...], dtype: np.dtype) -> Iterator[Callable[[np.ndarray], object]]:
    """Write an array row by row. Plain writes, not a map: on a full disk they raise, where a map kills the process."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_suffix(".lock")):
        for leftover in _leftovers(path):
            leftover.unlink()
        with replacing(path) as scratch, scratch.open("wb") as file:
            header = {"descr": np.lib.format.dtype_to_descr(dtype), "fortran_order": False, "shape": shape}
            np.lib.format.write_array_header_1_0(file, header)
            yield lambda rows: file.write(np.ascontiguousarray(rows, dtype).tobytes())


def _leftovers(path: Path) -> list[Path]:
    return list(path.parent.glob(f".{path.name}.*{PARTIAL}"))


def pixels_entry(samples: Sequence[Sample], preprocess: Preprocess) -> Path:
    return entry("pixels", [sample.file_hash for sample in samples], preprocess)


def fill_pixels(root: PathLike, samples: Sequence[Sample], inputs: Sequence[Preprocess]) -> None:
    """Decode each image once, and store it as input for each of `inputs`."""
    missing = sorted({pixels_entry(samples, preprocess): preprocess for preprocess in inputs}.items())
    missing = [(path, preprocess) for path, preprocess in missing if not path.exists()]
    if not missing:
        return

    needed = len(samples) * sum(preprocess.channels * preprocess.height * preprocess.width for _, preprocess in missing)
    require_space(cache_folder(), needed, "Free some, or set KDEDGE_CACHE to a folder on another disk.")

    def load(sample: Sample) -> list[np.ndarray]:
        path = os.path.join(root, sample.file)
        content = read_file(path)
        if sha256(content) != sample.file_hash:
            raise KdedgeError(f"{as_text(path)} has changed since the run read it.")
        frame = decode(content, path)
        return [to_pixels(frame, preprocess) for _, preprocess in missing]

    with ExitStack() as stack:
        shapes = [
            (path, (len(samples), preprocess.channels, preprocess.height, preprocess.width))
            for path, preprocess in missing
        ]
        appenders = [stack.enter_context(writing(path, shape, np.dtype(np.uint8))) for path, shape in shapes]
        for images in in_threads(load, samples, "decoding"):
            for append, image in zip(appenders, images):
                append(image)


def load_pixels(root: PathLike, samples: Sequence[Sample], preprocess: Preprocess) -> np.ndarray:
    """uint8 N x C x H x W, mapped from disk, so a data set may be larger than memory."""
    fill_pixels(root, samples, [preprocess])
    return open_entry(pixels_entry(samples, preprocess))


def open_entry(path: Path) -> np.ndarray:
    try:
        return np.load(path, mmap_mode="r")
    except FileNotFoundError:
        raise KdedgeError(f"{path} is missing. All machines of one run must share the folder KDEDGE_CACHE.") from None
    except (ValueError, EOFError):
        raise KdedgeError(f"{path} is damaged. Run `kdedge cache --clear`.") from None
