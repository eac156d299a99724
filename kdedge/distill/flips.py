"""Which mirrored views are safe. Where a mirrored part is the defect, such a view would teach the wrong label."""

import logging
from collections.abc import Sequence

import cv2
import numpy as np

from kdedge.edge.parts import Sample

log = logging.getLogger(__name__)
PHOTOS = 3000  # looked at in all, shared among the classes
LEAST_PARTS, MOST_PARTS = 5, 300  # of one class
SIDE, THUMBNAIL, GRID, DIRECTIONS = 96, 32, 4, 12
MAX_SPREAD = 0.4  # of how far a class's photos face one way; landscapes, with the sky on top, spread more
_AXES = {"mirrored left to right": (3,), "mirrored top to bottom": (2,), "turned upside down": (2, 3)}


def safe_flips(pixels: np.ndarray, samples: Sequence[Sample], classes: Sequence[str]) -> str:
    """The value for --flips. `pixels` is N x C x H x W, and holds the training images `samples`."""
    parts: list[dict[str, int]] = [{} for _ in classes]
    for index, sample in enumerate(samples):
        parts[sample.label].setdefault(sample.part, index)
    most = min(MOST_PARTS, max(30, PHOTOS // len(classes)))
    chosen = [index for each in parts for index in list(each.values())[:: 1 + len(each) // (most + 1)]]
    labels = np.array([samples[index].label for index in chosen])
    images = np.stack([[_shrunk(plane, SIDE) for plane in pixels[index]] for index in chosen])
    plain = _features(images)
    clashes = []
    for words, axes in _AXES.items():
        flipped = _features(np.flip(images, axes))
        pair = next(filter(None, (_clash(one, other, labels) for one, other in zip(plain, flipped))), None)
        clashes.append(pair and f"When {words}, photos of {classes[pair[0]]!r} look like {classes[pair[1]]!r}.")
    across, down, turned = clashes
    if not any(clashes):
        return "both"
    # The two flips together turn a view upside down. Where only that clashes, neither is known to be safe.
    flips = "none" if bool(across) == bool(down) else "vertical" if across else "horizontal"
    log.warning("%s So views use --flips %s.", " ".join(filter(None, (across, down))) or turned, flips)
    return flips


def _shrunk(plane: np.ndarray, side: int) -> np.ndarray:
    return cv2.resize(plane, (side, side), interpolation=cv2.INTER_AREA)


def _features(images: np.ndarray) -> list[np.ndarray]:
    """Three descriptions of each image, from one that needs the part held still to one that lets it lie anywhere."""
    thumbnails, edges = [], []
    cell = np.arange(SIDE) * GRID // SIDE
    first_bin = (cell[:, None] * GRID + cell) * DIRECTIONS
    for image in images:
        small = np.stack([_shrunk(plane, THUMBNAIL) for plane in image.astype(np.float32)])
        # Without the slope of the light, which views vary anyway.
        thumbnails.append(np.ravel([plane - cv2.blur(plane, (15, 15)) for plane in small]))
        grey = cv2.GaussianBlur(image.mean(0, dtype=np.float32), (5, 5), 0)
        length, angle = cv2.cartToPolar(cv2.Sobel(grey, -1, 1, 0), cv2.Sobel(grey, -1, 0, 1))
        bins = first_bin + np.rint(angle * (DIRECTIONS / 2 / np.pi)).astype(int) % DIRECTIONS
        edges.append(np.bincount(bins.ravel(), length.ravel() ** 2, GRID * GRID * DIRECTIONS))
    kinds = np.array(thumbnails), np.array(edges), np.reshape(edges, (len(images), -1, DIRECTIONS)).sum(1)
    return [each / np.linalg.norm(each, axis=1, keepdims=True).clip(1e-6) for each in kinds]


def _clash(plain: np.ndarray, flipped: np.ndarray, labels: np.ndarray) -> tuple[int, int] | None:
    """A class whose photos all face one way, and another with photos that look like those, facing the other way."""
    change, sizes = plain - flipped, np.bincount(labels)  # a mirror image has the same change, negated
    for label in np.flatnonzero(sizes >= LEAST_PARTS):
        own, count = labels == label, sizes[label]
        facing = change @ change[own].sum(0)
        facing[own] -= (change[own] ** 2).sum(1)  # no photo vouches for itself
        facing /= count - own
        usual, typical = np.median(facing[own]), np.sort(facing[own])[count // 20 :]  # a few may be mislabelled
        spread = typical.std() * (1 + 2 / np.sqrt(count))  # with room for the luck of a small class
        if usual < 1e-4 or spread > MAX_SPREAD * usual:
            continue
        centre = plain[own].mean(0)
        reach = np.quantile(np.linalg.norm(plain[own] - centre, axis=1), 0.9) * (1.1 + 1 / count)
        mirrored = np.bincount(labels, (facing < -usual / 2) & (np.linalg.norm(flipped - centre, axis=1) < reach))
        shares = mirrored / sizes.clip(1) * (mirrored >= 2)
        # The more loosely a class faces one way, and the more others there are, the more resemble it by chance.
        if shares.max() > max(4 * mirrored[label] / count, spread / usual * np.log10(len(sizes))):
            return int(label), int(shares.argmax())
    return None
