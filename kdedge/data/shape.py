"""Choose the network's input from the frames: its shape, channels and white level."""

import math
from collections.abc import Sequence
from statistics import median

from kdedge.data.scan import ImageInfo
from kdedge.edge.images.pixels import MAX_SIDE, Preprocess
from kdedge.errors import KdedgeError

DEFAULT_SIDE = 192  # the default input has about this many pixels squared
SMALLEST_SIDE = 32
MAX_ENLARGEMENT = 4  # pretrained networks gain from enlarged tiny frames, up to about here
VISIBLE = 1.0  # input pixels that the smallest defect must span
NEAR = 0.1  # of a side
DEPTHS = (8, 10, 12, 14, 16)  # the bits that sensors have
ANNOTATED_SIDE = 1024  # the most that annotations alone enlarge an input to
Roi = tuple[int, int, int, int]


def parse_size(text: str) -> tuple[int, int]:
    """Width and height, from `N` or `WxH`."""
    sides = text.lower().replace("×", "x").split("x")
    if len(sides) > 2 or not all(side.strip().isdecimal() and 16 <= int(side) <= MAX_SIDE for side in sides):
        raise KdedgeError(f"The size {text!r} is not N or WIDTHxHEIGHT, with sides from 16 to {MAX_SIDE}.")
    return int(sides[0]), int(sides[-1])


def parse_roi(text: str) -> Roi:
    numbers = text.split(",")
    if len(numbers) == 4 and all(number.strip().isdecimal() for number in numbers):
        x, y, width, height = map(int, numbers)
        if width and height:
            return x, y, width, height
    raise KdedgeError(f"The region of interest {text!r} is not X,Y,WIDTH,HEIGHT in pixels.")


def choose_input(
    infos: Sequence[ImageInfo],
    size: str | None = None,
    roi: str | None = None,
    defect_px: float | None = None,
    white_level: int | None = None,
    side: int = DEFAULT_SIDE,
    halved: bool = False,
) -> Preprocess:
    """With `halved`, an input close to a halving of the frame becomes that, which is the cheapest to resize to."""
    region = parse_roi(roi) if roi else None
    frames = frame_sizes(infos, region)
    if size:
        width, height = parse_size(size)
    else:
        across, down = median(frame[0] for frame in frames), median(frame[1] for frame in frames)
        scale = min(side / math.sqrt(across * down), MAX_ENLARGEMENT)
        width, height = round_side(across * scale), round_side(down * scale)
        if halved:
            width, height = _halved(frames, width, height)
    if defect_px:
        wide, high = smallest_input(frames, defect_px)
        if size and (width < wide or height < high):
            raise KdedgeError(
                f"At {width}x{height}, a defect {defect_px:g} pixels wide shrinks to less than one pixel. "
                f"Use at least --size {wide}x{high}, leave --size out, or look at less of the frame with --roi."
            )
        width, height = max(width, wide), max(height, high)
    channels = 3 if any(each.colour for each in infos) else 1
    return Preprocess(width, height, channels, white_level or _white_level(infos), region)


def _halved(frames: Sequence[tuple[int, int]], width: int, height: int) -> tuple[int, int]:
    for divisor in (2**times for times in range(1, 8) if len(set(frames)) == 1):
        across, down = (math.ceil(side / divisor) for side in frames[0])
        if abs(across / width - 1) <= NEAR and abs(down / height - 1) <= NEAR:
            return across, down
    return width, height


def map_side(infos: Sequence[ImageInfo], roi: str | None, side: int) -> int:
    """A map head looks for small spots, so it gets up to half as much again of a frame that has the pixels."""
    frame = median(math.sqrt(width * height) for width, height in frame_sizes(infos, parse_roi(roi) if roi else None))
    return round(min(max(side, frame * side / 288), 1.5 * side))


def annotated_px(widths: Sequence[float], infos: Sequence[ImageInfo], roi: str | None) -> float | None:
    """The --defect-px at which all but the narrowest tenth of the annotated defects span an input pixel and a half."""
    if not widths:
        return None
    longest = max(max(frame) for frame in frame_sizes(infos, parse_roi(roi) if roi else None))
    return max(sorted(widths)[len(widths) // 10] / 1.5, longest / ANNOTATED_SIDE, 2.0)


def frame_sizes(infos: Sequence[ImageInfo], roi: Roi | None) -> list[tuple[int, int]]:
    if roi is None:
        return [(each.width, each.height) for each in infos]
    x, y, width, height = roi
    for each in infos:
        if x + width > each.width or y + height > each.height:
            raise KdedgeError(
                f"The region of interest {x},{y},{width},{height} does not fit a {each.width}x{each.height} frame."
            )
    return [(width, height)]


def smallest_input(frames: Sequence[tuple[int, int]], defect_px: float | None) -> tuple[int, int]:
    """The least width and height at which the defect stays visible in every frame."""
    if not defect_px:
        return SMALLEST_SIDE, SMALLEST_SIDE
    width, height = (16 * math.ceil(max(sides) * min(1, VISIBLE / defect_px) / 16) for sides in zip(*frames))
    if max(width, height) > MAX_SIDE:
        raise KdedgeError(
            f"A defect {defect_px:g} pixels wide needs a {width}x{height} input, over the limit of {MAX_SIDE} a side. "
            "Look at less of the frame with --roi."
        )
    return width, height


def round_side(length: float) -> int:
    return min(MAX_SIDE, max(SMALLEST_SIDE, 32 * round(length / 32)))


def scaled(preprocess: Preprocess, factor: float) -> Preprocess:
    """The same input, larger or smaller, with sides in steps of 16."""
    width, height = (
        min(MAX_SIDE, max(16, 16 * round(side * factor / 16))) for side in (preprocess.width, preprocess.height)
    )
    return preprocess._replace(width=width, height=height)


def _white_level(infos: Sequence[ImageInfo]) -> int:
    """The full scale of the smallest usual sensor depth that holds every 16-bit frame."""
    peak = max((each.peak for each in infos if each.bits == 16), default=65535)
    return next(2**bits - 1 for bits in DEPTHS if peak < 2**bits)
