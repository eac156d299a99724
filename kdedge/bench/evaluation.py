"""The gate's pass over the images: which of them count, and what the model says of each."""

import logging
import random
from time import perf_counter
from typing import Dict, List, Sequence

import numpy as np

from kdedge.bench.histogram import Histogram
from kdedge.edge.classifier import Classifier
from kdedge.edge.images.decode import UnreadableImage, decode, pixel_hash, read_file
from kdedge.edge.images.items import Item, Selection
from kdedge.edge.images.listing import list_images
from kdedge.edge.images.names import key, match_classes
from kdedge.edge.measures import Answer, answer
from kdedge.edge.parts import part_name
from kdedge.edge.report import LeftOut, Unreadable
from kdedge.errors import KdedgeError
from kdedge.files import PathLike, as_text, sha256

log = logging.getLogger(__name__)

FRAME_BYTES = 128 << 20  # of decoded frames kept for the timing; a Jetson Nano may have only 2 GB
PROGRESS_SECONDS = 10


class Evaluation:
    """Holds what has been found so far, so that an interrupted gate can still report it."""

    def __init__(self, classifier: Classifier) -> None:
        self._classifier = classifier
        self._seen = classifier.bundle.manifest.seen
        self._retakes = classifier.bundle.manifest.retakes
        self._part_of: Dict[str, str] = {}  # by pixel hash
        self._room = FRAME_BYTES
        self._truths: Dict[str, str] = {}
        self._items: List[Item] = []
        self.root, self.split = "", "unseen"
        self.answers: List[Answer] = []
        self.frames: List[np.ndarray] = []
        self.decoding = Histogram()
        self.rejected_as_unfamiliar = 0  # good parts that the model alone would have accepted
        self.left_out = LeftOut(0, 0, 0, 0, [])

    def choose(self, data: PathLike, flags: Selection, kinds: Sequence[str]) -> None:
        """Take the test split where there is one. `kinds` are the model's classes and any new kinds of defect."""
        own = self._classifier.bundle.manifest.selection
        selection = Selection(
            own.group if flags.group is None else flags.group,
            [*own.exclude, *flags.exclude],
            own.skip_masks or flags.skip_masks,
            flags.images,
        )
        listing = list_images(data, selection)
        tests = [item for item in listing.items if item.split == "test"]
        self._items = tests or listing.items
        self.root, self.split = as_text(listing.root), "test" if tests else "unseen"
        self.left_out = self.left_out._replace(
            other_splits=len(listing.items) - len(self._items), excluded=len(listing.excluded), masks=len(listing.masks)
        )
        try:
            indices = match_classes((item.label for item in self._items), kinds, as_text(data))
        except KdedgeError as error:
            hint = " To score a new kind of defect on accept or reject alone, name it with --new-defect."
            raise KdedgeError(str(error) + hint * bool(self._classifier.bundle.good)) from None
        self._truths = {label: kinds[index] for label, index in indices.items()}
        # The frames kept for the timing, and the answers of an interrupted gate, are then a fair sample.
        random.Random(0).shuffle(self._items)

    def run(self) -> None:
        spoke = perf_counter()
        for done, item in enumerate(self._items):
            if perf_counter() - spoke > PROGRESS_SECONDS:
                log.info("Scored %d of %d images.", done, len(self._items))
                spoke = perf_counter()
            try:
                self._examine(item)
            except UnreadableImage as error:
                log.warning("%s", error)
                self.left_out.unreadable.append(Unreadable(item.name, error.cause))
        if not self.answers:
            raise KdedgeError(
                f"No image in {self.root} counts: the model was trained or tuned on {self.left_out.seen} of them or "
                f"their parts, and {len(self.left_out.unreadable)} cannot be read. Give it images of other parts."
            )

    def _examine(self, item: Item) -> None:
        content = read_file(item.path)
        if item.group in self._seen.groups or sha256(content) in self._seen.files:
            self.left_out = self.left_out._replace(seen=self.left_out.seen + 1)
            return
        started = perf_counter()
        frame = decode(content, item.path)
        self.decoding.add(np.array([1000 * (perf_counter() - started)]))
        digest = pixel_hash(frame)
        if self._seen.holds(digest, item.group):
            self.left_out = self.left_out._replace(seen=self.left_out.seen + 1)
            return
        try:
            prediction = self._classifier.predict(frame, "bgr")
        except KdedgeError as error:
            raise KdedgeError(f"{item.name}: {error}") from None
        truth = self._truths[item.label]
        part = self._part_of.setdefault(digest, part_name(item.group or self._retakes.get(digest), digest[:16]))
        self.answers.append(answer(item.name, digest, part, truth, prediction))
        if prediction.reason and prediction.label is not None and truth in self._classifier.bundle.good:
            self.rejected_as_unfamiliar += (prediction.not_good or 0.0) <= self._classifier.threshold
        if self._room > 0:
            self.frames.append(frame)
            self._room -= frame.nbytes


def kinds_of(classes: Sequence[str], good: Sequence[str], new_defects: Sequence[str]) -> List[str]:
    """The classes, then those of `new_defects` that are not among them."""
    if new_defects and not good:
        raise KdedgeError("--new-defect needs a model that was trained with --good CLASS.")
    kinds = {key(name): name for name in classes}
    for name in new_defects:
        if kinds.setdefault(key(name), name) in good:
            raise KdedgeError(f"--new-defect {name} names a good class.")
    return list(kinds.values())
