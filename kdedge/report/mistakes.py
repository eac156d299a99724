"""Mistakes as pictures, each with its defect map, or else a heat map of where the network looked."""

import os
import timeit
from collections.abc import Sequence
from itertools import chain, product, zip_longest
from typing import NamedTuple, Optional

import cv2
import numpy as np

from kdedge.edge.familiar import is_misfit
from kdedge.edge.images.decode import UnreadableImage, pixel_hash, read_image
from kdedge.edge.images.pixels import Preprocess, to_pixels
from kdedge.edge.locate import draw, picture
from kdedge.edge.measures import Answer, misjudged
from kdedge.runs.answers import Forward

SHOWN = 6
MAPS_SHOWN = 300  # a defect map costs no time, so only the size of the page limits them
SIDE = 400  # of a picture, at most
COARSEST, FINEST = 4, 8  # steps of the patch along each side of a square input
MAP_SECONDS = 0.8  # a slow network gets a coarser map


class Mistake(NamedTuple):
    kind: str
    answer: Answer
    photo: Optional[bytes] = None  # JPEG
    heat: Optional[bytes] = None


def worst(answers: Sequence[Answer], good: Sequence[str], count: int = SHOWN) -> list[Mistake]:
    """The most confident escapes and false rejects in turn, then wrong labels; one photo of a part."""
    wrong = sorted((entry for entry in answers if good and misjudged(entry, good)), key=lambda e: e.not_good or 0.0)
    escapes = [Mistake("Escape", entry) for entry in wrong if entry.accepted]
    rejects = [Mistake("False reject", entry) for entry in reversed(wrong) if not entry.accepted]
    by_confidence = sorted((e for e in answers if e.label != e.truth), key=lambda entry: -(entry.probability or 1.0))
    labels = (Mistake("Wrong class", entry) for entry in by_confidence)
    chosen: dict[str, Mistake] = {}
    for mistake in chain(filter(None, chain.from_iterable(zip_longest(escapes, rejects))), labels):
        chosen.setdefault(mistake.answer.part, mistake)
        if len(chosen) == count:
            break
    return list(chosen.values())


def right_rejects(answers: Sequence[Answer], good: Sequence[str]) -> list[Mistake]:
    """Evenly spread from the surest to the least sure, so that they are no showcase."""
    caught = [each for each in answers if each.truth not in good and not each.accepted and not each.reason]
    caught.sort(key=lambda each: -(each.not_good or 0.0))
    places = np.unique(np.linspace(0, len(caught) - 1, min(SHOWN, len(caught))).round().astype(int))
    return [Mistake("Rejected", caught[place]) for place in places]


def _frame(root: str, path: str, digest: str) -> Optional[np.ndarray]:
    """None where the photo is gone, or is no longer the one that was scored."""
    try:
        frame = read_image(os.path.join(root, os.fsdecode(path.encode("utf-8", "surrogateescape"))))
    except UnreadableImage:
        return None
    return frame if pixel_hash(frame) == digest else None


def small_photo(root: str, path: str, digest: str, preprocess: Preprocess) -> Optional[bytes]:
    frame = _frame(root, path, digest)
    return None if frame is None else _jpeg(picture(frame, preprocess, SIDE * 2 // 3))


def illustrate(mistake: Mistake, root: str, model: Optional[tuple[Forward, Preprocess]]) -> Mistake:
    """Add the photo where it is still to be found, and the heat map where the model is too."""
    frame = _frame(root, mistake.answer.path, mistake.answer.hash)
    if frame is None:
        return mistake
    model = None if is_misfit(mistake.answer.reason) else model
    preprocess = model[1] if model else Preprocess(SIDE, SIDE, 3, max(int(frame.max()), 1))
    photo = picture(frame, preprocess, SIDE)
    height, width = photo.shape[:2]
    if not model:
        return mistake._replace(photo=_jpeg(photo))
    pixels = to_pixels(frame, preprocess)
    if (defect_map := model[0](pixels).defect_map) is not None:
        return mistake._replace(
            photo=_jpeg(photo), heat=_jpeg(draw(photo, defect_map, preprocess, not mistake.answer.accepted))
        )
    heat = cv2.resize(heat_map(pixels, model[0]), (width, height), interpolation=cv2.INTER_LINEAR)
    grey = cv2.cvtColor(photo, cv2.COLOR_BGR2GRAY)[..., None]
    colours = cv2.applyColorMap((90 + 150 * heat).astype(np.uint8), cv2.COLORMAP_INFERNO)
    cover = 0.75 * heat[..., None]
    overlay = (0.85 * grey * (1 - cover) + colours * cover).astype(np.uint8)
    return mistake._replace(photo=_jpeg(photo), heat=_jpeg(overlay))


def heat_map(pixels: np.ndarray, forward: Forward) -> np.ndarray:
    """H x W, 0 to 1: how far the lead of the network's answer moves when that place is smoothed over.

    Occlusion needs only the outputs, so it explains an exported or quantised graph as well as a PyTorch network.
    """
    _, height, width = pixels.shape
    affordable = (MAP_SECONDS / min(timeit.repeat(lambda: forward(pixels), number=1, repeat=2))) ** 0.5
    step = max(1.0, (height * width) ** 0.5 / np.clip(int(affordable), COARSEST, FINEST))
    # Halfway to the mean, so that a stain wider than the blur is weakened too, and no hard edge is added.
    smooth = np.stack([(cv2.GaussianBlur(plane, (0, 0), step / 2) + plane.mean()) / 2 for plane in pixels])
    down, across = (_bells(side, step) for side in (height, width))
    patches = [np.outer(row, column) for row, column in product(down, across)]
    covered = ((pixels + patch * (smooth - pixels) + 0.5).astype(np.uint8) for patch in patches)
    logits = np.array([forward(image).logits for image in chain([pixels], covered)])
    top = logits[0].argmax()
    lead = logits[:, top] - np.delete(logits, top, axis=1).max(axis=1)
    moved = np.nan_to_num(np.abs(lead[1:] - lead[0]), posinf=0.0).reshape(len(down), len(across))
    heat = (down / down.sum(axis=0)).T @ moved**2 @ (across / across.sum(axis=0))
    return heat / (heat.max() or 1.0)


def _bells(side: int, step: float) -> np.ndarray:
    """Overlapping soft windows along one side, one to a row."""
    count = max(1, round(side / step))
    centres = (np.arange(count) + 0.5) * side / count
    return np.exp(-(np.abs((np.arange(side) + 0.5 - centres[:, None]) / (0.9 * side / count)) ** 3))


def _jpeg(photo: np.ndarray) -> bytes:
    return cv2.imencode(".jpg", photo, [cv2.IMWRITE_JPEG_QUALITY, 80])[1].tobytes()
