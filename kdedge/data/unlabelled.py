"""Frames from the line that nobody has labelled, for the teacher to label."""

import logging
import os
from itertools import compress

from kdedge.data.scan import ImageInfo, scan
from kdedge.data.survey import Survey
from kdedge.edge.images.folders import find_images
from kdedge.edge.images.items import Item
from kdedge.edge.images.listing import grouped
from kdedge.edge.images.names import UNLABELLED
from kdedge.edge.parts import Sample, Seen
from kdedge.edge.parts.grouping import find_parts
from kdedge.edge.parts.memory import Memory
from kdedge.errors import KdedgeError, some
from kdedge.files import as_text

log = logging.getLogger(__name__)


def unlabelled_samples(folder: str, labelled: Survey, group: str | None = None) -> tuple[list[Sample], Memory]:
    """Leaves out labelled images, and copies and retakes of the parts in val and test."""
    paths = list(find_images(os.path.abspath(folder))) if os.path.isdir(folder) else []
    if not paths:
        raise KdedgeError(f"--unlabelled {folder} is not a folder with images in it.")
    items = [Item(path, as_text(os.path.relpath(path, folder)), "") for path in paths]
    items = grouped(items, group) if group else items
    scanned, thumbnails = scan(items)
    unreadable = [f"{item.name} ({cause})" for item, cause in zip(items, scanned) if isinstance(cause, str)]
    if unreadable:
        raise KdedgeError(f"{len(unreadable)} images in {folder} cannot be read: {some(unreadable, 20)}.")
    infos = [each for each in scanned if isinstance(each, ImageInfo)]
    is_held = [sample.split != "train" for sample in labelled.samples]
    parts = find_parts([each.photo for each in infos], thumbnails, labelled.memory(is_held))
    held = Seen().including(compress(labelled.samples, is_held))
    out = {
        part
        for part, item, each, known in zip(parts.names, items, infos, parts.known)
        if known or held.holds(each.pixel_hash, item.group)
    }
    taken, samples, kept = {sample.pixel_hash for sample in labelled.samples}, [], []
    for index, (item, each, part) in enumerate(zip(items, infos, parts.names)):
        if part not in out and each.pixel_hash not in taken:
            taken.add(each.pixel_hash)
            kept.append(index)
            samples.append(Sample(item.path, -1, UNLABELLED, item.group, part, each.file_hash, each.pixel_hash))
    log.info(
        "%d unlabelled frames, and %d left out as copies or held-out parts", len(samples), len(items) - len(samples)
    )
    return samples, Memory().including(thumbnails[kept], [items[index].name for index in kept])
