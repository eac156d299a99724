"""Files that are written whole or not at all, and read back with their format checked."""

import csv
import hashlib
import json
import os
import threading
import unicodedata
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Dict, Iterable, Iterator, Union
from zipfile import BadZipFile

from kdedge.errors import KdedgeError

PathLike = Union[str, "os.PathLike[str]"]
PARTIAL = ".partial"


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Yield a scratch path that becomes `path`, flushed to disk, only if the block ends without an error."""
    path = Path(path)
    scratch = path.with_name(f".{path.name}.{os.getpid()}-{threading.get_ident()}{PARTIAL}")
    try:
        yield scratch
        with scratch.open("rb+") as file:
            os.fsync(file.fileno())
        os.replace(scratch, path)
    finally:
        with suppress(FileNotFoundError):
            scratch.unlink()


def write_bytes(path: PathLike, content: bytes) -> None:
    with replacing(path) as scratch:
        scratch.write_bytes(content)


def write_text(path: PathLike, text: str) -> None:
    write_bytes(path, text.encode("utf-8"))


def write_json(path: PathLike, value: Any) -> None:
    """ASCII with escapes, so that a script reads it rightly under any locale."""
    with replacing(path) as scratch, scratch.open("w", newline="") as file:
        json.dump(value, file, indent=1, allow_nan=False)
        file.write("\n")


def write_csv(path: PathLike, rows: Iterable[Iterable[Any]]) -> None:
    """For a spreadsheet. Without the byte-order mark, Excel takes UTF-8 for the local code page."""

    def cell(value: Any) -> Any:  # an apostrophe keeps a name such as `=1+1` from being run as a formula
        return "'" + value if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")) else value

    with replacing(path) as scratch, scratch.open("w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file).writerows(map(cell, row) for row in rows)


def write_array(path: PathLike, array: Any) -> None:
    import numpy as np  # late, since `doctor` uses this module where NumPy crashes

    with replacing(path) as scratch, scratch.open("wb") as file:
        np.save(file, array)


def read_text(path: PathLike) -> str:
    try:
        return Path(path).read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise KdedgeError(f"{path} is not UTF-8 text. Save it as UTF-8 (in a spreadsheet, 'CSV UTF-8').") from None
    except OSError as error:
        raise KdedgeError(f"Cannot read {path}: {error.strerror}.") from None


def read_json(path: PathLike) -> Any:
    try:
        return json.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise KdedgeError(f"{path} is damaged: it is not valid JSON ({error}).") from None


def read_versioned(path: PathLike, newest: int) -> Dict[str, Any]:
    """A JSON object whose `format` this release knows."""
    record = read_json(path)
    if not isinstance(record, dict) or not isinstance(record.get("format"), int):
        raise KdedgeError(f"{path} is damaged: it has no format version.")
    if record["format"] > newest:
        raise KdedgeError(
            f"{path} has the newer format {record['format']}, and this kdedge reads up to {newest}. Upgrade kdedge."
        )
    return record


@contextmanager
def blaming(path: PathLike) -> Iterator[None]:
    """Report a missing or ill-typed field, met inside the block, as damage to the file it came from."""
    try:
        yield
    except (LookupError, TypeError, ValueError, AttributeError, EOFError, BadZipFile) as error:
        raise KdedgeError(f"{path} is damaged ({type(error).__name__}: {error}).") from None


def sha256(content: Any) -> str:
    return hashlib.sha256(content).hexdigest()


def fingerprint(*values: Any) -> str:
    """A short hash of JSON values."""
    return sha256(json.dumps(values, sort_keys=True).encode())[:16]


def as_text(name: PathLike) -> str:
    """A file name or argument as the text that the user sees, whatever the locale and whichever system wrote it."""
    return unicodedata.normalize("NFC", os.fsencode(name).decode("utf-8", "replace"))
