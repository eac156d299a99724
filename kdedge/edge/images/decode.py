"""The one image reader. A frame is H x W, or H x W x 3 in BGR order, of uint8 or uint16."""

import os
from typing import Optional

import cv2
import numpy as np

from kdedge.edge.images import tiff
from kdedge.edge.images.headers import END_OF_JPEG, JPEG, PROGRESSIVE, claimed_size, first_scan
from kdedge.errors import KdedgeError
from kdedge.files import PathLike, as_text, sha256

MAX_PIXELS = 128_000_000
MAX_FILE_BYTES = 1 << 30


class UnreadableImage(KdedgeError):
    def __init__(self, path: PathLike, cause: str) -> None:
        super().__init__(f"Cannot read {as_text(path)}: {cause}.")
        self.cause = cause


def read_file(path: PathLike) -> bytes:
    try:
        if os.path.exists(path) and not os.path.isfile(path):
            raise UnreadableImage(path, "it is not a file")
        if os.path.getsize(path) > MAX_FILE_BYTES:
            raise UnreadableImage(path, "the file is larger than the limit of 1 GiB")
        with open(path, "rb") as file:
            return file.read()
    except OSError as error:
        raise UnreadableImage(path, str(error.strerror).lower()) from None
    except ValueError as error:  # a NUL in the path, as a C program may send it
        raise UnreadableImage(path, str(error)) from None


def decode(content: bytes, path: PathLike) -> np.ndarray:
    """Alpha is dropped. A JPEG is turned upright by its EXIF orientation, as a viewer shows it."""
    try:
        width, height = claimed_size(content)
    except ValueError as error:
        raise UnreadableImage(path, str(error)) from None
    if width * height > MAX_PIXELS:
        raise UnreadableImage(path, f"{width}x{height} is over the limit of {MAX_PIXELS // 10**6} megapixels")
    flags = cv2.IMREAD_ANYDEPTH | cv2.IMREAD_ANYCOLOR
    if not content.startswith(JPEG):  # only recent OpenCV reads EXIF elsewhere, and all machines must agree
        flags |= cv2.IMREAD_IGNORE_ORIENTATION
    tags = tiff.main_page(content) if content.startswith(tiff.TIFF) else {}
    if tags.get(tiff.PHOTOMETRIC) == tiff.PALETTE:  # OpenCV 4.1 would make it grey
        flags |= cv2.IMREAD_COLOR
        flags &= ~cv2.IMREAD_ANYCOLOR
    frame = _opencv(content, flags)
    if frame is None and tags.get(tiff.BITS) in (10, 12, 14):
        raise UnreadableImage(path, f"packed {tags[tiff.BITS]}-bit TIFF is unsupported by OpenCV {cv2.__version__}")
    if frame is None or (content.startswith(JPEG) and _ran_out(content, frame, flags)):
        raise UnreadableImage(path, "its pixel data is damaged or cut short")
    if tags.get(tiff.EXTRA_SAMPLES) == tiff.UNASSOCIATED_ALPHA and frame.dtype == np.uint8:
        whole = _opencv(content, cv2.IMREAD_UNCHANGED)
        if whole is not None and whole.shape[2:] == (4,) and whole[..., 3].min() < 255:  # OpenCV darkens those pixels
            raise UnreadableImage(path, str(tiff.unsupported("8-bit TIFF with transparent pixels")))
    if frame.dtype not in (np.uint8, np.uint16):
        raise UnreadableImage(path, f"its pixels are {frame.dtype}, and only unsigned 8 to 16 bits have a known range")
    return frame


def _opencv(content: bytes, flags: int) -> Optional[np.ndarray]:
    try:
        return cv2.imdecode(np.frombuffer(content, np.uint8), flags)
    except cv2.error:
        return None


def _ran_out(content: bytes, frame: np.ndarray, flags: int) -> bool:
    """Whether a JPEG's data ended before its picture did. OpenCV paints the rest mid-grey and reports success.

    A whole picture may be grey there too, but it stays the same whatever stands in place of its end marker.
    """
    ends = (slice(2), slice(-2, None))
    if not any((frame[rows, columns] == 128).all() for rows in ends for columns in ends):  # EXIF may have turned it
        return False
    scan, header = first_scan(content)
    if content[header + 1] == PROGRESSIVE:  # its scans have been counted
        return False
    end = content.find(END_OF_JPEG, scan)
    again = _opencv(content[:end] + bytes(range(1, 255)), flags)
    return again is None or not np.array_equal(frame, again)


def read_image(path: PathLike) -> np.ndarray:
    return decode(read_file(path), path)


def pixel_hash(frame: np.ndarray) -> str:
    """The same for a picture in any lossless format, and for a grey picture saved as colour."""
    if frame.ndim == 3 and colour_spread(frame) == 0:
        frame = frame[..., 0]
    return sha256((str(frame.shape) + sha256(np.ascontiguousarray(frame).data)).encode())


def colour_spread(frame: np.ndarray) -> float:
    """The largest difference between two neighbouring channels of one pixel."""
    if frame.ndim == 2:
        return 0.0
    blue, green, red = cv2.split(frame)
    return max(cv2.norm(blue, green, cv2.NORM_INF), cv2.norm(red, green, cv2.NORM_INF))
