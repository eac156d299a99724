"""The one image reader. A frame is H x W, or H x W x 3 in BGR order, of uint8 or uint16."""

import os

import cv2
import numpy as np

from kdedge.edge.images.headers import JPEG, claimed_size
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
    try:
        frame = cv2.imdecode(np.frombuffer(content, np.uint8), flags)
    except cv2.error:
        frame = None
    if frame is None:
        raise UnreadableImage(path, "its pixel data is damaged or cut short")
    if frame.dtype not in (np.uint8, np.uint16):
        raise UnreadableImage(path, f"its pixels are {frame.dtype}, and only unsigned 8 to 16 bits have a known range")
    return frame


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
