"""What a photo is known by, once it has been saved again, resized, mirrored or taken a second time.

Both halves of a signature come from a 32 x 32 thumbnail, and neither can be turned back into it.
"""

from functools import lru_cache
from typing import NamedTuple

import cv2
import numpy as np

from kdedge.edge.images.pixels import resize

SIDE = 32
CELLS = SIDE * SIDE
TURNS = 8  # four quarter turns, each also mirrored
SKETCH = 96  # numbers
RIM = 2  # cells that a shift fills with whatever lay outside the frame
_CHUNK = 2048  # thumbnails at a time


class Signatures(NamedTuple):
    texture: np.ndarray  # N x 16 words, a bit for each cell: the sign of the finest detail
    sketch: np.ndarray  # N x SKETCH: random sums of the broad shapes, which keep the distances between photos

    def joined(self, *others: "Signatures") -> "Signatures":
        return Signatures(*map(np.concatenate, zip(self, *others)))

    def at(self, index: np.ndarray) -> "Signatures":
        return Signatures(self.texture[index], self.sketch[index])


def thumbnail(frame: np.ndarray) -> np.ndarray:
    """In grey, with a mean of 1, so that neither the bit depth nor the exposure matters."""
    if min(frame.shape[:2]) > 16 * SIDE:
        frame = resize(frame, 8 * SIDE, 8 * SIDE)
    grey = frame.astype(np.float32) if frame.ndim == 2 else cv2.cvtColor(frame.astype(np.float32), cv2.COLOR_BGR2GRAY)
    # Blurred at twice the size, or a thin line would jump from cell to cell when the frame shifts.
    grey = cv2.GaussianBlur(cv2.resize(grey, (2 * SIDE, 2 * SIDE), interpolation=cv2.INTER_AREA), (5, 5), 0.8)
    small = cv2.resize(grey, (SIDE, SIDE), interpolation=cv2.INTER_AREA)
    return (small / max(cv2.mean(small)[0], 1e-3) - 1).astype(np.float16)  # less 1, where half precision is finest


def turned(thumbnails: np.ndarray, turn: int) -> np.ndarray:
    return np.rot90(thumbnails[:, :: 1 if turn < 4 else -1], turn, (1, 2))


def signatures(thumbnails: np.ndarray, turn: int = 0) -> Signatures:
    found = Signatures(np.empty((len(thumbnails), CELLS // 64), np.uint64), np.empty((len(thumbnails), SKETCH), "f2"))
    for start in range(0, len(thumbnails), _CHUNK):
        cells = np.ascontiguousarray(turned(thumbnails[start : start + _CHUNK], turn), np.float32)
        # The mixed second derivative, which stripes and slopes of light do not change.
        signs = np.zeros(cells.shape, bool)
        signs[:, 1:, 1:] = np.diff(np.diff(cells, axis=1), axis=2) > 1e-5
        found.texture[start : start + _CHUNK] = np.packbits(signs.reshape(-1, CELLS), axis=1).view(np.uint64)
        found.sketch[start : start + _CHUNK] = _unit((cells.reshape(-1, CELLS) + 1).dot(_projections()[0]))
    return found


def cell_signs(texture: np.ndarray) -> np.ndarray:
    """N x CELLS of 0 and 1."""
    return np.unpackbits(np.ascontiguousarray(texture).view(np.uint8), axis=1)


def count_bits(words: np.ndarray) -> np.ndarray:
    """For each uint64. A Jetson's NumPy has no `bitwise_count`."""
    every = [np.uint64(0x0101010101010101 * pattern) for pattern in (0x55, 0x33, 0x0F, 0x01)]
    words = words - ((words >> np.uint64(1)) & every[0])
    words = (words & every[1]) + ((words >> np.uint64(2)) & every[1])
    return ((((words + (words >> np.uint64(4))) & every[2]) * every[3]) >> np.uint64(56)).astype(np.int32)


def texture_distance(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The share of set bits that the other lacks: 0 for copies, a half for unrelated photos, and 1 for flat ones."""
    shared, total = (count_bits(first & second).sum(axis=1), (count_bits(first) + count_bits(second)).sum(axis=1))
    return 1 - 2 * shared / np.maximum(total, 1)


def shape_distance(thumbnails: np.ndarray, which: np.ndarray, sketches: np.ndarray) -> np.ndarray:
    """The share of each sketch's contrast that a thumbnail cannot explain, when slightly shifted or lit otherwise.

    `which` has the thumbnail's index for each sketch.
    """
    cells = np.ascontiguousarray(thumbnails, np.float32).reshape(-1, CELLS) + 1
    ways = _unit(np.stack([cells.dot(each) for each in _projections()], axis=1).astype(np.float64))[which]
    target = _unit(sketches.astype(np.float64))[:, :, None]
    products = np.matmul(ways, target)
    weights = np.linalg.solve(np.matmul(ways, ways.transpose(0, 2, 1)) + 1e-6 * np.eye(ways.shape[1]), products)
    return np.sqrt(np.clip(1 - (weights * products).sum(axis=(1, 2)), 0, 1))


def _unit(rows: np.ndarray) -> np.ndarray:
    return rows / np.maximum(np.linalg.norm(rows, axis=-1, keepdims=True), 1e-3)


@lru_cache(maxsize=None)
def _projections() -> np.ndarray:
    """5 x CELLS x SKETCH: to the sketch, and to how it changes with a shift or a slope of light, down and across.

    Stored signatures rest on these very numbers, which every NumPy draws alike.
    """
    inner = np.random.RandomState(0).randint(0, 2, (SKETCH, SIDE - 2 * RIM, SIDE - 2 * RIM)).astype(np.float64)
    inner -= inner.mean(axis=(1, 2), keepdims=True)
    weights = np.pad(inner, [(0, 0), (RIM, RIM), (RIM, RIM)], "constant")
    offsets = np.arange(SIDE)[:, None] - np.arange(SIDE)
    blur = np.exp(-0.5 * (offsets / 0.9) ** 2)
    blur /= blur.sum(axis=0)
    slope = blur * offsets
    slope -= blur * slope.sum(axis=0)
    lamp = blur * np.linspace(-1, 1, SIDE)[:, None]
    sides = [(blur, blur), (slope, blur), (blur, slope), (lamp, blur), (blur, lamp)]
    planes = [np.matmul(np.matmul(down, weights), across.T) for down, across in sides]
    return np.array([plane.reshape(SKETCH, CELLS).T for plane in planes], np.float32)
