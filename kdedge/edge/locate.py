"""From a defect map to a box in the frame, and to a picture of both."""

import cv2
import numpy as np

from kdedge.edge.decision import Box
from kdedge.edge.images.pixels import Preprocess, crop, to_pixels

NEAR_PEAK = 4.0  # times the odds: a place this much weaker than the strongest still belongs to the defect


def stride_of(pixels: int, cells: int) -> int:
    """The input pixels from one cell to the next. Where they do not divide the side, the last cell overhangs it."""
    return 1 << (-(-pixels // cells) - 1).bit_length()


def locate(defect_map: np.ndarray, region: Box, preprocess: Preprocess) -> Box:
    """Around the strongest place and the strong ones that touch it. `region` is what the input shows."""
    _, peak, _, place = cv2.minMaxLoc(defect_map)
    strong = (defect_map >= peak / (peak + NEAR_PEAK * (1 - peak))).view(np.uint8)
    column, row, columns, rows = cv2.floodFill(strong, None, place, 2, flags=8)[3]
    (x, y, width, height), (down, across) = region, defect_map.shape

    def span(first: int, count: int, cells: int, side: int, pixels: int) -> tuple:
        # A strided network's cell is centred on its first pixel, so what it saw begins half a cell earlier.
        step = stride_of(side, cells) * pixels
        start = max(0, (2 * first - 1) * step // (2 * side))
        end = pixels if first + count == cells else -(-(2 * (first + count) - 1) * step // (2 * side))
        return start, end - start

    left, wide = span(column, columns, across, preprocess.width, width)
    top, high = span(row, rows, down, preprocess.height, height)
    return x + left, y + top, wide, high


def picture(frame: np.ndarray, preprocess: Preprocess, side: int) -> np.ndarray:
    """The frame's region as an 8-bit BGR photo, whose longer side is `side`."""
    rows, columns = crop(frame, preprocess.roi).shape[:2]
    width, height = (max(1, round(each * side / max(rows, columns))) for each in (columns, rows))
    return cv2.merge(list(to_pixels(frame, preprocess._replace(width=width, height=height, channels=3))[::-1]))


def draw(photo: np.ndarray, defect_map: np.ndarray, preprocess: Preprocess, boxed: bool) -> np.ndarray:
    """A `picture` with the map in colour over it, brightest at its own peak."""
    (height, width), (down, across) = photo.shape[:2], defect_map.shape
    spanned = [side / stride_of(side, cells) for side, cells in zip(preprocess[:2], (across, down))]
    to_cells = np.array([[spanned[0] / width, 0, 0], [0, spanned[1] / height, 0]])
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    heat = cv2.warpAffine(defect_map, to_cells, (width, height), flags=flags, borderMode=cv2.BORDER_REPLICATE)
    heat = np.nan_to_num(heat / (heat.max() or 1.0))
    colours, cover = cv2.applyColorMap((40 + 215 * heat).astype(np.uint8), cv2.COLORMAP_HOT), 0.6 * heat[..., None]
    drawn = (photo * (1 - cover) + colours * cover).astype(np.uint8)
    if boxed:
        x, y, wide, high = locate(defect_map, (0, 0, width, height), preprocess)
        cv2.rectangle(drawn, (x, y), (x + wide - 1, y + high - 1), (255, 255, 0), 1 + max(height, width) // 400)
    return drawn
