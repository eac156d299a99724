"""Whether a run may be resumed: on the settings and images that it began with, and on no others."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from kdedge.data.scan import in_threads
from kdedge.edge.images.decode import read_file
from kdedge.edge.images.listing import list_images
from kdedge.edge.images.names import ANOMALY, UNLABELLED, key
from kdedge.errors import KdedgeError, some
from kdedge.files import PathLike, sha256
from kdedge.runs.declare import flag
from kdedge.runs.run import DataPlace, Run, write_run

FREE_ON_RESUME = ("device", "weights")


def check_resumable(run: Run, data: PathLike, stated: dict[str, Any]) -> None:
    """Refuse, by name, any setting or image that differs from what the run began with."""
    now, before = replace(run.settings, **stated), (run.settings, run.record.asked)
    changed = [
        f"{flag(name)} was {getattr(before[0], name)!r} and is now {getattr(now, name)!r}"
        for name in stated
        if name not in FREE_ON_RESUME and all(getattr(now, name) != getattr(each, name) for each in before)
    ]
    if changed:
        raise KdedgeError(f"Cannot resume {run.folder} with other settings: {'; '.join(changed)}.")
    listing = list_images(data, run.settings.selection)
    hashes = in_threads(lambda item: sha256(read_file(item.path)), listing.items, "checking images")
    names, other = {key(name): key(name) for name in run.classes}, ANOMALY if run.record.good_only else None
    found = {
        os.path.relpath(item.path, listing.root): (content, names.get(key(item.label), other), item.group)
        for item, content in zip(listing.items, hashes)
    }
    labelled = [sample for sample in run.samples if sample.split != UNLABELLED]
    stored = {sample.file: (sample.file_hash, key(run.classes[sample.label]), sample.group) for sample in labelled}
    moved = {
        os.path.relpath(item.path, listing.root): item.split for item in listing.items if item.split in ("val", "test")
    }
    differences = [f"{name} is new" for name in sorted(found.keys() - stored.keys())]
    differences += [f"{name} is gone" for name in sorted(stored.keys() - found.keys())]
    differences += [
        f"{sample.file} has changed"
        for sample in labelled
        if found.get(sample.file, stored[sample.file]) != stored[sample.file]
        or moved.get(sample.file, sample.split) != sample.split
    ]
    if differences:
        raise KdedgeError(
            f"Cannot resume {run.folder} on other data: {some(differences)}. To retrain on it, use --from {run.folder}."
        )
    if listing.root != run.root:
        place = DataPlace(str(Path(data).absolute()), str(listing.root))
        write_run(run.folder, run.samples, run.record._replace(data=place), run.memory())
