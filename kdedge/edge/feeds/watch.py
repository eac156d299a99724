"""The images that a camera puts in a folder, each once, and only when it is whole."""

import os
import time
from typing import Any, Dict, Iterator, List, NamedTuple, Optional, Sequence, Tuple

import numpy as np

from kdedge.edge.images.decode import UnreadableImage, decode, read_file
from kdedge.edge.images.folders import find_images
from kdedge.files import sha256

POLL = 0.02  # seconds
QUIET = 0.1  # seconds for which a file must not have changed
STALLED = 30.0  # seconds after which one that still does not decode is reported as unreadable


class Arrival(NamedTuple):
    path: str
    content: bytes
    frame: Optional[np.ndarray]
    error: Optional[UnreadableImage]

    def whole(self) -> np.ndarray:
        if self.frame is None:
            raise self.error  # type: ignore[misc]
        return self.frame


def read_arrival(path: str) -> Arrival:
    try:
        content = read_file(path)
        return Arrival(path, content, decode(content, path), None)
    except UnreadableImage as error:
        return Arrival(path, b"", None, error)


class _File(NamedTuple):
    stamp: Tuple[int, int]  # its size and time
    since: float  # when that stamp was first seen
    due: float  # when to try it next; infinite once it has been given
    digest: str  # of what was given


def watch(folders: Sequence[str]) -> Iterator[Arrival]:
    """Oldest first, beginning with those that are there. A file is known by its inode, so renaming it does no harm."""
    files: Dict[Any, _File] = {}
    before = files
    while True:
        started = time.monotonic()
        try:
            listed = _listed(folders)
        except FileNotFoundError:  # a folder below was taken away while it was being listed
            if all(map(os.path.isdir, folders)):
                continue
            raise
        pause = max(POLL, 4 * (time.monotonic() - started))
        # A file that is moved while the folder is being listed can be missing from that one listing.
        missed = {identity: file for identity, file in before.items() if identity not in files}
        before, files = files, {}
        for stamp, path, identity in sorted(listed, key=lambda each: (each[0][1], each[1])):
            file, now = files.get(identity) or before.get(identity), time.monotonic()
            if file is None and identity in missed and missed[identity].stamp == stamp:
                file = missed[identity]
            if file is None or file.stamp != stamp:
                file = _File(stamp, now, now + QUIET, file.digest if file else "")
            elif file.due <= started:
                arrival = read_arrival(path)
                if _stamp(path) != (stamp, identity) or (arrival.error and now - file.since < STALLED):
                    file = file._replace(due=now + QUIET)
                else:
                    digest = sha256(arrival.content)
                    if digest != file.digest or arrival.error:
                        yield arrival
                    file = file._replace(due=float("inf"), digest=digest)
            files[identity] = file
        time.sleep(pause)


def _listed(folders: Sequence[str]) -> List[Tuple[Tuple[int, int], str, Any]]:
    stamps = ((path, _stamp(path)) for folder in folders for path in find_images(folder))
    return [(found[0], path, found[1]) for path, found in stamps if found]


def _stamp(path: str) -> Optional[Tuple[Tuple[int, int], Any]]:
    try:
        status = os.stat(path)
    except FileNotFoundError:  # taken away since it was listed
        return None
    return (status.st_size, status.st_mtime_ns), (status.st_dev, status.st_ino or path)
