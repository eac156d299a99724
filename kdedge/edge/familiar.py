"""The formats, light and focus that training saw, so that the line can reject a frame unlike any of it."""

from typing import Iterable, NamedTuple, Optional, Sequence, Tuple

import cv2
import numpy as np

from kdedge.edge.images.pixels import Preprocess

ASPECT_SLACK = 1.03  # for the rounding of another resolution


class Look(NamedTuple):
    """Of a network's input, whose pixels run from 0 to 255."""

    brightness: float
    contrast: float  # the deviation within each channel, so a blank frame of any colour has none
    sharpness: float  # the steepest change over two pixels, as a share of the steepest over eight


def look_of(pixels: np.ndarray) -> Look:
    brightness = contrast = 0.0
    for plane in pixels:
        mean, deviation = cv2.meanStdDev(plane)
        brightness, contrast = brightness + mean.item(), contrast + deviation.item()
    plane = pixels[len(pixels) // 2]
    return Look(brightness / len(pixels), contrast / len(pixels), _steepest(plane, 2) / (_steepest(plane, 8) or 1))


def _steepest(plane: np.ndarray, step: int) -> float:
    down, across = (plane[step:], plane[:-step]), (plane[:, step:], plane[:, :-step])
    return (cv2.norm(*down, cv2.NORM_INF) ** 2 + cv2.norm(*across, cv2.NORM_INF) ** 2) ** 0.5


class Formats(NamedTuple):
    """The frames that training saw, before any region was cut or resized. A range is its least and its greatest."""

    width: Tuple[int, int]
    height: Tuple[int, int]
    aspect: Tuple[float, float]
    usual: Tuple[int, int]  # the median frame's width and height
    small: Tuple[int, int]  # a tenth of the frames are smaller than this
    colour: bool  # whether every one has it


class Familiar(NamedTuple):
    bit_depths: Sequence[int]  # 8, 16 or both
    brightness: Sequence[float]  # the least and the greatest that are allowed
    contrast: Sequence[float]
    formats: Optional[Formats] = None  # a bundle of format 1 has neither this nor the next
    sharpness: Optional[float] = None  # the least

    def misfit(self, frame: np.ndarray, bits: Optional[int], preprocess: Preprocess) -> Optional[str]:
        """How the format of a frame of this depth differs from training's; None if it does not."""
        if bits is not None and bits not in self.bit_depths:
            return f"bit depth: the frame has {bits} bits and training had {self.bit_depths[0]}"
        if self.formats is None or frame.ndim < 2 or not frame.size:
            return None
        (height, width), formats, mono = frame.shape[:2], self.formats, frame.shape[2:] in ((), (1,))
        if preprocess.roi:  # which is in pixels, so it shows something else at any other resolution
            fits = formats.width[0] <= width <= formats.width[1] and formats.height[0] <= height <= formats.height[1]
        else:
            fits = formats.aspect[0] / ASPECT_SLACK <= width / height <= formats.aspect[1] * ASPECT_SLACK
        if fits and not (mono and formats.colour):
            return None
        had = "{}x{} {}".format(*formats.usual, "colour" if preprocess.channels == 3 else "mono")
        return f"format: the frame is {width}x{height} {'mono' if mono else 'colour'} and training had {had}"

    def reason(self, pixels: np.ndarray, look: Look) -> Optional[str]:
        """Why these C x H x W pixels are unfamiliar; None if they are not."""
        for value, (low, high), below, above in (
            (look.brightness, self.brightness, "too dark: brightness", "too bright: brightness"),
            (look.contrast, self.contrast, "blank: contrast", "too harsh: contrast"),
        ):
            if not low <= value <= high:
                return f"{below if value < low else above} {value:.1f} is outside {low:.1f} to {high:.1f}"
        if self.sharpness and look.sharpness < self.sharpness:
            return f"blurred: sharpness {look.sharpness:.2f} is below {self.sharpness:.2f}"
        if self.formats and self.formats.colour and len(pixels) == 3 and _is_grey(pixels):
            return "format: the frame is grey in three channels and training had colour"
        return None


def _is_grey(pixels: np.ndarray) -> bool:
    return not (cv2.norm(pixels[0], pixels[1], cv2.NORM_INF) or cv2.norm(pixels[2], pixels[1], cv2.NORM_INF))


def is_misfit(reason: Optional[str]) -> bool:
    """Whether a frame was rejected for its format, and not for what it shows."""
    return reason is not None and reason.startswith(("bit depth", "format"))


def learn_familiar(images: Iterable[np.ndarray], bit_depths: Iterable[int]) -> Familiar:
    """Allow half to twice what training saw. Its extreme 1% is ignored: one black photo must not admit a dead lamp."""
    seen = np.sort([look_of(pixels)[:2] for pixels in images], axis=0)
    skip = -(-len(seen) // 100) if len(seen) >= 10 else 0
    (darkest, flattest), (brightest, harshest) = seen[skip].tolist(), seen[-1 - skip].tolist()
    slack = 8  # grey levels, for sets whose range is next to nothing
    return Familiar(
        sorted(set(bit_depths)),
        (darkest / 2, min(2 * brightest + slack, (brightest + 255) / 2)),
        (flattest / 2, 2 * harshest + slack),
    )


def least_sharpness(images: Iterable[np.ndarray]) -> float:
    """A little under the softest of these, and further under where they are few."""
    seen = sorted(look_of(pixels).sharpness for pixels in images)
    return seen[len(seen) // 200] * max(0.0, 1 - max(0.05, 1.5 / len(seen) ** 0.5))
