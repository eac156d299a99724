"""From a defect map to a box in the frame, and to a picture of both."""

import cv2
import numpy as np

from kdedge.edge.decision import Box
from kdedge.edge.images.pixels import Preprocess, crop, to_pixels

NEAR_PEAK = 4.0  # times the odds: a place this much weaker than the strongest still belongs to the defect


def locate(defect_map: np.ndarray, region: Box) -> Box:
    """Around the strongest place and the strong ones that touch it. `region` is what the map covers."""
    _, peak, _, place = cv2.minMaxLoc(defect_map)
    strong = (defect_map >= peak / (peak + NEAR_PEAK * (1 - peak))).view(np.uint8)
    column, row, columns, rows = cv2.floodFill(strong, None, place, 2, flags=8)[3]
    (x, y, width, height), (down, across) = region, defect_map.shape

    def span(first: int, count: int, cells: int, pixels: int) -> tuple:
        # A strided network's cell is centred on its first pixel, so what it saw begins half a cell earlier.
        start = max(0, (2 * first - 1) * pixels // (2 * cells))
        end = pixels if first + count == cells else -(-(2 * (first + count) - 1) * pixels // (2 * cells))
        return start, end - start

    (left, wide), (top, high) = span(column, columns, across, width), span(row, rows, down, height)
    return x + left, y + top, wide, high


def picture(frame: np.ndarray, preprocess: Preprocess, side: int) -> np.ndarray:
    """The frame's region as an 8-bit BGR photo, whose longer side is `side`."""
    rows, columns = crop(frame, preprocess.roi).shape[:2]
    width, height = (max(1, round(each * side / max(rows, columns))) for each in (columns, rows))
    return cv2.merge(list(to_pixels(frame, preprocess._replace(width=width, height=height, channels=3))[::-1]))


def draw(photo: np.ndarray, defect_map: np.ndarray, boxed: bool) -> np.ndarray:
    """A `picture` with the map in colour over it, brightest at its own peak."""
    (height, width), (down, across) = photo.shape[:2], defect_map.shape
    to_cells = np.array([[across / width, 0, 0], [0, down / height, 0]])
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    heat = cv2.warpAffine(defect_map, to_cells, (width, height), flags=flags, borderMode=cv2.BORDER_REPLICATE)
    heat = np.nan_to_num(heat / (heat.max() or 1.0))
    colours, cover = cv2.applyColorMap((40 + 215 * heat).astype(np.uint8), cv2.COLORMAP_HOT), 0.6 * heat[..., None]
    drawn = (photo * (1 - cover) + colours * cover).astype(np.uint8)
    if boxed:
        x, y, wide, high = locate(defect_map, (0, 0, width, height))
        cv2.rectangle(drawn, (x, y), (x + wide - 1, y + high - 1), (255, 255, 0), 1 + max(height, width) // 400)
    return drawn
