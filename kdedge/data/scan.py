"""Decode every image and keep the few facts that checks and splits need."""

import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeVar

import cv2
import numpy as np

from kdedge.data.progress import progress
from kdedge.edge.familiar import Formats
from kdedge.edge.feeds.ahead import ahead
from kdedge.edge.images.decode import UnreadableImage, colour_spread, decode, read_file
from kdedge.edge.images.items import Item
from kdedge.edge.parts.grouping import Photo
from kdedge.edge.parts.signature import SIDE, thumbnail
from kdedge.files import sha256

T = TypeVar("T")
R = TypeVar("R")
GREY_TOLERANCE = 2  # lossy formats and CMYK leave this much colour in a grey picture


class ImageInfo(NamedTuple):
    file_hash: str
    pixel_hash: str
    width: int
    height: int
    bits: int
    colour: bool
    peak: int  # the largest value
    photo: Photo


def in_threads(work: Callable[[T], R], inputs: Sequence[T], title: str) -> Iterator[R]:
    """`map` with a progress bar, for work that is mostly OpenCV and hashing, which release the GIL."""
    workers = min(16, os.cpu_count() or 1)
    size = max(1, min(32, len(inputs) // (8 * workers)))
    chunks = (map(work, inputs[start : start + size]) for start in range(0, len(inputs), size))
    with progress(title, len(inputs)) as bar:
        for results in ahead(list, chunks, workers):
            bar.update(len(results))
            yield from results


def scan(items: Sequence[Item]) -> tuple[list[ImageInfo | str], np.ndarray]:
    """What each image is, or why it cannot be read; and the readable ones' thumbnails, which stay on disk."""
    found = []
    with tempfile.TemporaryFile() as file:
        for result, small in in_threads(_examine, items, "checking images"):
            found.append(result)
            file.write(small)
        file.flush()
        thumbnails = np.asarray(np.memmap(file, np.float16, "r")) if file.tell() else np.zeros(0, np.float16)
    return found, thumbnails.reshape(-1, SIDE, SIDE)


def _examine(item: Item) -> tuple[ImageInfo | str, bytes]:
    try:
        content = read_file(item.path)
        frame = decode(content, item.path)
    except UnreadableImage as error:
        return error.cause, b""
    height, width = frame.shape[:2]
    colour = colour_spread(frame) > GREY_TOLERANCE
    peak = int(cv2.norm(frame, cv2.NORM_INF)) if frame.dtype == np.uint16 else 255
    photo = Photo.of(frame, item.label, item.group)
    info = ImageInfo(sha256(content), photo.pixel_hash, width, height, 8 * frame.itemsize, colour, peak, photo)
    return info, thumbnail(frame).tobytes()


def formats_of(infos: Sequence[ImageInfo]) -> Formats:
    sizes = np.array([(each.width, each.height) for each in infos])
    width, height, aspect = [
        (values.min().item(), values.max().item()) for values in (*sizes.T, sizes[:, 0] / sizes[:, 1])
    ]
    by_area = sizes[np.argsort(sizes.prod(axis=1), kind="stable")].tolist()
    small, usual = (tuple(by_area[len(by_area) // share]) for share in (10, 2))
    return Formats(width, height, aspect, usual, small, all(each.colour for each in infos))
