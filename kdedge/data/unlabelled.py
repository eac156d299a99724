"""Frames from the line that nobody has labelled, for the teacher to label."""

import logging
import os

from kdedge.data.copies import near_copies
from kdedge.data.scan import ImageInfo, scan
from kdedge.data.survey import Survey
from kdedge.edge.images.folders import find_images
from kdedge.edge.images.items import Item
from kdedge.edge.images.listing import grouped
from kdedge.edge.images.names import UNLABELLED
from kdedge.edge.parts import Sample, part_name
from kdedge.errors import KdedgeError, some
from kdedge.files import as_text

log = logging.getLogger(__name__)


def unlabelled_samples(folder: str, labelled: Survey, group: str | None = None) -> list[Sample]:
    """Leaves out copies of labelled images, and photos of the parts in val and test."""
    paths = list(find_images(os.path.abspath(folder))) if os.path.isdir(folder) else []
    if not paths:
        raise KdedgeError(f"--unlabelled {folder} is not a folder with images in it.")
    items = [Item(path, as_text(os.path.relpath(path, folder)), "") for path in paths]
    items = grouped(items, group) if group else items
    scanned = scan(items)
    unreadable = [f"{item.name} ({cause})" for item, cause in zip(items, scanned) if isinstance(cause, str)]
    if unreadable:
        raise KdedgeError(f"{len(unreadable)} images in {folder} cannot be read: {some(unreadable, 20)}.")
    known = {each.pixel_hash: each.signature for each in labelled.infos}
    held = {sample.group for sample in labelled.samples if sample.split != "train" and sample.group}
    fresh = {
        each.pixel_hash: (item, each)
        for item, each in zip(items, scanned)
        if isinstance(each, ImageInfo) and each.pixel_hash not in known and item.group not in held
    }
    sets = near_copies([*known.values(), *(each.signature for _, each in fresh.values())]).tolist()
    taken = set(sets[: len(known)])
    samples = [
        Sample(
            item.path,
            -1,
            UNLABELLED,
            item.group,
            part_name(item.group, each.pixel_hash),
            each.file_hash,
            each.pixel_hash,
        )
        for (item, each), number in zip(fresh.values(), sets[len(known) :])
        if number not in taken
    ]
    log.info(
        "%d unlabelled frames, and %d left out as copies or held-out parts", len(samples), len(items) - len(samples)
    )
    return samples
