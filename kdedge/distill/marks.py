"""Marks drawn on photos of good parts. They are no labels: the map teacher says how odd each one is."""

import cv2
import numpy as np

PIXELS_FOR_A_MARK = 96**2


def marked(pixels: np.ndarray, other: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """A copy of the uint8 C x H x W `pixels` with scratches, blobs, stains and patches of `other` on it."""
    image, (_, height, width) = pixels.astype(np.float32), pixels.shape
    for _ in range(random.integers(1, 2 + height * width // PIXELS_FOR_A_MARK)):
        kind = random.choice(["scratch", "blob", "stain", "patch"], p=[0.3, 0.35, 0.15, 0.2])
        cover = _shape(kind, height, width, random)
        if kind == "patch":
            paint = np.roll(other, random.integers(0, (height, width)), (1, 2)) * random.uniform(0.7, 1.3)
        else:
            strength = np.exp(random.uniform(np.log(0.08 if kind == "stain" else 0.15), 0))
            paint = image * (1 - 0.9 * strength) if random.random() < 0.65 else image * (1 + strength) + 40 * strength
            grain = cv2.GaussianBlur(random.normal(size=(height, width)).astype(np.float32), (0, 0), 0.7)
            paint = paint * (1 + grain * strength * random.uniform(0, 1) * (kind != "stain"))
        image += cover * (paint - image)
    return image.round().clip(0, 255).astype(np.uint8)


def _shape(kind: str, height: int, width: int, random: np.random.Generator) -> np.ndarray:
    """How much of each pixel the mark covers."""
    cover, centre = np.zeros((height, width), np.uint8), random.uniform(0, (width, height))
    least, most = {"scratch": (8, 90), "blob": (1.5, 14), "stain": (10, 50), "patch": (5, 30)}[kind]
    size = np.exp(random.uniform(np.log(least), np.log(most)))
    if kind == "scratch":
        headings = random.uniform(0, 2 * np.pi) + random.normal(0, 0.3, 6).cumsum()
        points = centre + (size / 6 * np.stack([np.cos(headings), np.sin(headings)], 1)).cumsum(0)
        cv2.polylines(cover, [points.astype(np.int32)], False, 255, int(random.integers(1, 3)), cv2.LINE_AA)
    else:
        angles = np.sort(random.uniform(0, 2 * np.pi, 9))
        reach = size * random.uniform(0.5, 1.2, (9, 1)) * np.exp(random.normal(0, 0.35, 2))
        cv2.fillPoly(cover, [(centre + reach * np.stack([np.cos(angles), np.sin(angles)], 1)).astype(np.int32)], 255)
    return cv2.GaussianBlur(cover / np.float32(255), (0, 0), size / 4 if kind == "stain" else random.uniform(0.4, 1))
