"""Where the defects are, in the photos that have a mask or a LabelMe file."""

import json
import math
import os
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from kdedge.data import cache
from kdedge.data.scan import ImageInfo, in_threads
from kdedge.edge.images.decode import MAX_PIXELS, decode, read_file
from kdedge.edge.images.items import Item
from kdedge.edge.images.masks import bare_stem, number_of
from kdedge.edge.images.names import key
from kdedge.edge.images.pixels import Preprocess, crop
from kdedge.edge.parts import Sample
from kdedge.errors import KdedgeError, some
from kdedge.files import PathLike, as_text, blaming, sha256

CELL = 4  # input pixels on each side of a stored mask's cell
ADVICE = "Mend or remove them, or ignore all annotations with --skip-masks."


class Annotation(NamedTuple):
    path: str
    hash: str
    width: float  # of its widest defect, in the frame's pixels; 0 where it marks nothing


def read_annotations(items: Sequence[Item], infos: Sequence[ImageInfo], masks: Sequence[Item]) -> dict[int, Annotation]:
    """By the index of their photos."""
    paths = {
        index: beside
        for index, item in enumerate(items)
        if _is_labelme(beside := os.path.splitext(item.path)[0] + ".json")
    }
    paths |= _paired(items, masks)

    def read(index: int) -> Annotation | str:
        content, info = read_file(paths[index]), infos[index]
        mask = read_mask(content, paths[index])
        if mask.shape != (info.height, info.width):
            size = f"{mask.shape[1]}x{mask.shape[0]}"
            return f"{as_text(paths[index])} is {size}, and its photo {items[index].name} is {info.width}x{info.height}"
        x, y, width, height = cv2.boundingRect(mask)
        depth = cv2.distanceTransform(np.pad(mask[y : y + height, x : x + width], 1), cv2.DIST_L2, 3).max()
        return Annotation(paths[index], sha256(content), max(0.0, 2 * float(depth) - 1))

    found = dict(zip(paths, in_threads(read, list(paths), "checking annotations")))
    misfits = [each for each in found.values() if isinstance(each, str)]
    if misfits:
        raise KdedgeError(f"{len(misfits)} annotations do not fit their photos: {some(misfits, 3)}. {ADVICE}")
    return {index: each for index, each in found.items() if isinstance(each, Annotation)}


def _paired(items: Sequence[Item], masks: Sequence[Item]) -> dict[int, str]:
    """A mask goes with the photo of its name or its numbers; among several, with the one whose folders it shares."""
    named: dict[tuple[int, str], list[int]] = defaultdict(list)
    for index, item in enumerate(items if masks else ()):
        for way, name in enumerate((bare_stem(item), number_of(item))):
            named[way, name].append(index)
    paths: dict[int, str] = {}
    lost = []
    for mask in masks:
        folders = set(map(key, mask.name.split("/")[:-1]))
        shared = {
            index: 2 * (key(items[index].label) in folders)
            + len(folders.intersection(map(key, items[index].name.split("/")[:-1])))
            for index in named.get((0, bare_stem(mask))) or named[1, number_of(mask)]
        }
        best = [index for index, count in shared.items() if count == max(shared.values())]
        if len(best) != 1 or paths.setdefault(best[0], mask.path) != mask.path:
            lost.append(mask.name)
    if lost:
        raise KdedgeError(f"{len(lost)} masks belong to no one photo, or share one: {some(lost, 3)}. {ADVICE}")
    return paths


def _is_labelme(path: str) -> bool:
    """A camera may leave a JSON file of its own beside each photo."""
    return os.path.isfile(path) and b'"shapes"' in read_file(path)


def read_mask(content: bytes, path: str) -> np.ndarray:
    """H x W of 0 and 1, at the size of the photo."""
    if not path.endswith(".json"):
        image = decode(content, path)
        image = image.max(axis=2) if image.ndim == 3 else image
        lossy = content.startswith(b"\xff\xd8") or len(np.unique(image[::2, ::2])) > 16  # has ripples or soft edges
        return (image > (image.max() // 2 if lossy else 0)).view(np.uint8)
    with blaming(path):
        record = json.loads(content)
        if not 0 < record["imageHeight"] * record["imageWidth"] <= MAX_PIXELS:
            raise ValueError("its imageWidth or imageHeight is impossible")
        mask = np.zeros((record["imageHeight"], record["imageWidth"]), np.uint8)
        for shape in record["shapes"]:
            _draw(
                mask,
                shape.get("shape_type") or "polygon",
                np.rint(np.clip(shape["points"], -1e5, 1e5)).astype(np.int32),
            )
        if record["shapes"] and not mask.any():
            raise ValueError("its shapes lie outside the photo")
    return mask


def _draw(mask: np.ndarray, kind: str, points: np.ndarray) -> None:
    first, last = points[0].tolist(), points[-1].tolist()
    if kind in ("rectangle", "mask"):
        cv2.rectangle(mask, points.min(0).tolist(), points.max(0).tolist(), 1, -1)
    elif kind == "circle":
        cv2.circle(mask, first, round(math.dist(first, last)), 1, -1)
    elif kind in ("point", "points", "line", "linestrip"):
        cv2.polylines(mask, [np.concatenate([points[:1], points])], False, 1, 5)
    else:
        cv2.fillPoly(mask, [points], 1)


def load_masks(root: PathLike, samples: Sequence[Sample], preprocess: Preprocess) -> np.ndarray:
    """uint8 N x 1 x H x W, in cells of the input: 1 where a defect touches one. A photo without annotation is all 0."""
    size = max(1, preprocess.width // CELL), max(1, preprocess.height // CELL)
    entry = cache.entry("masks", [sample.annotation_hash for sample in samples], preprocess)

    def load(sample: Sample) -> np.ndarray:
        if not sample.annotation:
            return np.zeros(size[::-1], np.uint8)
        path = os.path.join(root, sample.annotation)
        if sha256(content := read_file(path)) != sample.annotation_hash:
            raise KdedgeError(f"{as_text(path)} has changed since the run read it.")
        mask = crop(read_mask(content, path), preprocess.roi).astype(np.float32)
        return cv2.resize(mask, size, interpolation=cv2.INTER_AREA) > 0

    if not entry.exists():
        with cache.writing(entry, (len(samples), 1, *size[::-1]), np.dtype(np.uint8)) as append:
            for mask in in_threads(load, samples, "reading annotations"):
                append(mask)
    return cache.open_entry(entry)
