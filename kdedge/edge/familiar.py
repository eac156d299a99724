"""What training saw of light and bit depth, so that the line can reject a frame unlike any of it."""

from typing import Iterable, NamedTuple, Optional, Sequence, Tuple

import cv2
import numpy as np


class Familiar(NamedTuple):
    bit_depths: Sequence[int]  # 8, 16 or both
    brightness: Sequence[float]  # lowest and highest mean of the network input, 0 to 255
    contrast: Sequence[float]  # the same for its standard deviation

    def reason(self, pixels: np.ndarray, bits: Optional[int]) -> Optional[str]:
        """Why these C x H x W pixels, from a frame of this depth, are unfamiliar; None if they are not."""
        if bits is not None and bits not in self.bit_depths:
            return f"bit depth: the frame has {bits} bits and training had {self.bit_depths[0]}"
        brightness, contrast = brightness_and_contrast(pixels)
        for value, (low, high), below, above in (
            (brightness, self.brightness, "too dark: brightness", "too bright: brightness"),
            (contrast, self.contrast, "blank: contrast", "too harsh: contrast"),
        ):
            if not low <= value <= high:
                return f"{below if value < low else above} {value:.1f} is outside {low:.1f} to {high:.1f}"
        return None


def brightness_and_contrast(pixels: np.ndarray) -> Tuple[float, float]:
    """Contrast is taken within each channel, so a blank frame of any colour has none."""
    if len(pixels) == 1:
        mean, deviation = cv2.meanStdDev(pixels[0])
        return mean.item(), deviation.item()
    means, deviations = zip(*(brightness_and_contrast(plane[None]) for plane in pixels))
    return sum(means) / len(means), sum(deviations) / len(means)


def learn_familiar(images: Iterable[np.ndarray], bit_depths: Iterable[int]) -> Familiar:
    """Allow half to twice what training saw. Its extreme 1% is ignored: one black photo must not admit a dead lamp."""
    seen = np.sort([brightness_and_contrast(pixels) for pixels in images], axis=0)
    skip = -(-len(seen) // 100) if len(seen) >= 10 else 0
    (darkest, flattest), (brightest, harshest) = seen[skip].tolist(), seen[-1 - skip].tolist()
    slack = 8  # grey levels, for sets whose range is next to nothing
    return Familiar(
        sorted(set(bit_depths)),
        (darkest / 2, min(2 * brightest + slack, (brightest + 255) / 2)),
        (flattest / 2, 2 * harshest + slack),
    )
