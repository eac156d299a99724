"""The one function that turns a frame into network input, for training, calibration, the gate and the line."""

from typing import NamedTuple, Optional, Tuple

import cv2
import numpy as np

from kdedge.errors import KdedgeError

MAX_SIDE = 4096


class Preprocess(NamedTuple):
    width: int
    height: int
    channels: int  # 1, or 3 for RGB
    white_level: int = 65535  # the value of white in 16-bit frames
    roi: Optional[Tuple[int, int, int, int]] = None  # x, y, width, height

    def validate(self) -> None:
        if not (0 < self.width <= MAX_SIDE and 0 < self.height <= MAX_SIDE and self.channels in (1, 3)):
            raise ValueError(f"impossible input {self.size}x{self.channels}")
        if self.white_level <= 0:
            raise ValueError("the white level is not above 0")

    @property
    def size(self) -> str:
        return f"{self.width}x{self.height}"


def to_pixels(
    frame: np.ndarray, preprocess: Preprocess, order: Optional[str] = "bgr", white: Optional[float] = None
) -> np.ndarray:
    """The frame, or its region of interest, as uint8 C x H x W. The graph takes these values as float32."""
    frame = crop(_checked(frame, order, white), preprocess.roi)
    if white is not None or frame.dtype != np.uint8:
        if frame.dtype.kind == "f":
            frame = np.maximum(frame, 0, dtype=np.float32)
        frame = cv2.convertScaleAbs(frame, alpha=255 / (white or preprocess.white_level))
    if frame.ndim == 3 and preprocess.channels == 1:
        frame = cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY if order == "rgb" else cv2.COLOR_BGR2GRAY)
    frame = resize(frame, preprocess.width, preprocess.height)
    if frame.ndim == 2:
        return frame[None] if preprocess.channels == 1 else np.stack([frame] * 3)
    planes = cv2.split(frame)[:3]
    return np.stack(planes if order == "rgb" else planes[::-1])


def crop(frame: np.ndarray, roi: Optional[Tuple[int, int, int, int]]) -> np.ndarray:
    if roi is None:
        return frame
    x, y, width, height = roi
    if x + width > frame.shape[1] or y + height > frame.shape[0]:
        raise KdedgeError(
            f"The region of interest {x},{y},{width},{height} does not fit a {frame.shape[1]}x{frame.shape[0]} frame."
        )
    return frame[y : y + height, x : x + width]


def resize(frame: np.ndarray, width: int, height: int) -> np.ndarray:
    """Shrink so that every pixel counts, with the same bytes on every OpenCV, at a fraction of INTER_AREA's cost.

    Exact halvings average all pixels and are fast. A linear step does the rest, but never by more than 1.5,
    beyond which it gives some rows almost no weight and a thin scratch would vanish.
    """
    while True:
        rows, columns = frame.shape[:2]
        across, down = columns >= 3 * width, rows >= 3 * height
        if not (across or down):
            break
        pad_right, pad_bottom = columns % 2 * across, rows % 2 * down
        if pad_right or pad_bottom:
            frame = cv2.copyMakeBorder(frame, 0, pad_bottom, 0, pad_right, cv2.BORDER_REPLICATE)
        frame = _step(frame, (columns + 1) // 2 if across else columns, (rows + 1) // 2 if down else rows)
    frame = _step(frame, width * (1 + (columns > 1.5 * width)), height * (1 + (rows > 1.5 * height)))
    return _step(frame, width, height)


def _step(frame: np.ndarray, width: int, height: int) -> np.ndarray:
    if frame.shape[:2] == (height, width):
        return frame
    halving = frame.shape[:2] == (2 * height, 2 * width)
    return cv2.resize(frame, (width, height), interpolation=cv2.INTER_AREA if halving else cv2.INTER_LINEAR_EXACT)


def _checked(frame: np.ndarray, order: Optional[str], white: Optional[float]) -> np.ndarray:
    if frame.ndim == 3 and frame.shape[2] == 1:
        frame = frame[..., 0]
    if not frame.size or not (frame.ndim == 2 or (frame.ndim == 3 and frame.shape[2] in (3, 4))):
        raise KdedgeError(f"A frame is height x width, or height x width x 3 or 4; this array is {frame.shape}.")
    if frame.ndim == 3 and order not in ("rgb", "bgr"):
        raise KdedgeError('A colour array needs order="bgr" (as OpenCV gives it) or order="rgb" (as Pillow does).')
    if white is not None and not white > 0:
        raise KdedgeError(f"white must be above 0, not {white}.")
    if frame.dtype.kind == "f":
        if white is None:
            raise KdedgeError("A float array needs its range stated: pass white=1.0 or white=255.")
        if not np.isfinite(frame).all():
            raise KdedgeError("The frame holds NaN or infinite values.")
    elif frame.dtype != np.uint8 and frame.dtype != np.uint16:
        raise KdedgeError(f"A frame is uint8, uint16 or float; this array is {frame.dtype}.")
    return frame
