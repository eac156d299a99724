"""The gate's pass over the images: which of them count, and what the model says of each."""

import logging
import random
from collections import Counter
from fnmatch import fnmatchcase
from time import perf_counter
from typing import Dict, Iterator, List, Optional, Sequence, Tuple, Union

import numpy as np

from kdedge.bench.histogram import Histogram
from kdedge.edge.backends.onnx_backend import MAX_THREADS, usable_cores
from kdedge.edge.classifier import Classifier
from kdedge.edge.drift import Band, Signals, bands_of, signals_of
from kdedge.edge.familiar import is_misfit
from kdedge.edge.feeds.ahead import ahead
from kdedge.edge.images.decode import UnreadableImage, decode, read_file
from kdedge.edge.images.items import Item, Selection
from kdedge.edge.images.listing import list_images
from kdedge.edge.images.names import key, match_classes
from kdedge.edge.measures import Answer, answer, one_of_each_picture
from kdedge.edge.parts.advice import group_advice
from kdedge.edge.parts.unseen import Unseen
from kdedge.edge.report import GatedData, LeftOut, Unreadable
from kdedge.errors import KdedgeError
from kdedge.files import PathLike, as_text, fingerprint

log = logging.getLogger(__name__)

FRAME_BYTES = 128 << 20  # of decoded frames kept for the timing; a Jetson Nano may have only 2 GB
MOST_FRAMES = 5000
AS_LARGE = 0.8  # of the pixels of training's smaller frames, for a frame to be as much work as the line's
PROGRESS_SECONDS = 10


class Evaluation:
    """Holds what has been found so far, so that an interrupted gate can still report it."""

    def __init__(self, classifier: Classifier, data: PathLike, flags: Selection, kinds: Sequence[str]) -> None:
        """Take the test split where there is one. `kinds` are the model's classes and any new kinds of defect."""
        self._classifier, manifest = classifier, classifier.bundle.manifest
        own, new_kinds = manifest.selection, kinds[len(manifest.classes) :]
        inherited = [pattern for pattern in own.exclude if not any(_leaves_out(pattern, kind) for kind in new_kinds)]
        selection = flags._replace(
            group=own.group if flags.group is None else flags.group,
            exclude=[*inherited, *flags.exclude],
            skip_masks=own.skip_masks or flags.skip_masks,
        )
        listing = list_images(data, selection)
        items = [item for item in listing.items if not any(_leaves_out(each, item.label) for each in flags.exclude)]
        tests = [item for item in items if item.split == "test"]
        self._items, self._others = tests or items, [item for item in items if tests and item.split != "test"]
        try:
            indices = match_classes((item.label for item in self._items), kinds, as_text(data), manifest.good_only)
        except KdedgeError as error:
            hint = " To score a new kind of defect on accept or reject alone, name it with --new-defect."
            raise KdedgeError(str(error) + hint * bool(manifest.good)) from None
        self._truths = {label: kinds[index] for label, index in indices.items()}
        # The frames kept for the timing, and the answers of an interrupted gate, are then a fair sample.
        random.Random(0).shuffle(self._items)
        self._unseen = Unseen(manifest.seen, classifier.bundle.memory(), manifest.held_out, selection.group)
        self._answers: List[Answer] = []
        self._frames: Dict[bool, List[np.ndarray]] = {True: [], False: []}  # by whether they are like the line's
        self._room = {True: FRAME_BYTES, False: FRAME_BYTES // 8}
        self._seen = 0
        self._signals: Dict[str, Signals] = {}
        excused = [kind for kind in kinds if any(_leaves_out(pattern, kind) for pattern in flags.exclude)]
        self._data = GatedData(as_text(listing.root), "test" if tests else "unseen", 0, "", excused)
        excluded = len(listing.excluded) + len(listing.items) - len(items)
        self._left_out = LeftOut(0, len(self._others), excluded, len(listing.masks), [])
        self.decoding = Histogram()

    def run(self) -> None:
        self._unseen.look_beside(self._others, self._items)
        for item, frame, milliseconds in ahead(_decoded, self._unseen_files(), min(MAX_THREADS, usable_cores())):
            if isinstance(frame, UnreadableImage):
                self._leave_unreadable(item, frame)
            else:
                self.decoding.add(np.array([milliseconds]))
                self._score(item, frame)

    def _unseen_files(self) -> Iterator[Tuple[Item, bytes]]:
        spoke = perf_counter()
        for done, item in enumerate(self._items):
            if perf_counter() - spoke > PROGRESS_SECONDS:
                log.info("Scored %d of %d images.", done, len(self._items))
                spoke = perf_counter()
            try:
                content = read_file(item.path)
            except UnreadableImage as error:
                self._leave_unreadable(item, error)
                continue
            if self._unseen.has_seen(item, content):
                self._seen += 1
            else:
                yield item, content

    def _leave_unreadable(self, item: Item, error: UnreadableImage) -> None:
        log.warning("%s", error)
        self._left_out.unreadable.append(Unreadable(item.name, error.cause))

    def outcome(self) -> Tuple[List[Answer], GatedData, LeftOut]:
        """The answers that count, by path."""
        placed = [(entry, place) for entry, place in zip(self._answers, self._unseen.places()) if place.part]
        answers = one_of_each_picture(
            [entry._replace(hash=place.pixel_hash, part=place.part or "") for entry, place in placed],
            [place.picture for _, place in placed],
            self._classifier.bundle.good,
        )
        unsettled = self._unseen.unsettled
        data = self._data._replace(
            parts=len({entry.part for entry in answers}),
            hash=fingerprint(sorted((entry.hash, entry.truth) for entry in answers)),
            ungrouped=self._unseen.ungrouped,
            group_advice=group_advice(unsettled, [item.name for item in self._items]) if unsettled else None,
        )
        seen = self._seen + len(self._answers) - len(placed)
        left_out = self._left_out._replace(seen=seen, copies=len(placed) - len(answers))
        return sorted(answers, key=lambda entry: entry.path), data, left_out

    def usual(self, answers: Sequence[Answer]) -> Optional[Dict[str, Band]]:
        signals, good = [self._signals[entry.path] for entry in answers], self._classifier.bundle.good
        parts = len({entry.part for entry in answers})
        return bands_of(signals, [entry.truth in good for entry in answers], parts) if answers else None

    @property
    def frames(self) -> List[np.ndarray]:
        """To time: those like the line's, where there are any."""
        return self._frames[True] or self._frames[False]

    def frames_in_words(self) -> Tuple[str, Optional[str]]:
        """Their sizes, and why they prove nothing of the line's speed, if they do not."""
        sizes = Counter(f"{frame.shape[1]}x{frame.shape[0]}" for frame in self.frames)
        size = sizes.most_common(1)[0][0] + (f" and {len(sizes) - 1} other sizes" if len(sizes) > 1 else "")
        if self._frames[True]:
            return size, None
        width, height = self._classifier.bundle.small_frame()
        return (
            size,
            f"These frames, of {size}, are smaller than training's {width}x{height}, or of another format.",
        )

    def _score(self, item: Item, frame: np.ndarray) -> None:
        try:
            prepared = self._classifier.prepare(frame, "bgr")
        except KdedgeError as error:
            raise KdedgeError(f"{item.name}: {error}") from None
        output = self._classifier.infer(prepared.pixels)
        prediction = self._classifier.decide(output, prepared)
        self._signals[item.name] = signals_of(prepared.look, output, prediction)
        self._unseen.add(item, frame, self._truths[item.label])
        self._answers.append(answer(item.name, "", "", self._truths[item.label], prediction))
        width, height = self._classifier.bundle.small_frame()
        alike = frame.shape[0] * frame.shape[1] >= AS_LARGE * width * height and not is_misfit(prediction.reason)
        if self._room[alike] > 0 and len(self._frames[alike]) < MOST_FRAMES:
            self._frames[alike].append(frame)
            self._room[alike] -= frame.nbytes


def _decoded(file: Tuple[Item, bytes]) -> Tuple[Item, Union[np.ndarray, UnreadableImage], float]:
    """With the milliseconds that it took."""
    (item, content), started = file, perf_counter()
    try:
        return item, decode(content, item.path), 1000 * (perf_counter() - started)
    except UnreadableImage as error:
        return item, error, 0.0


def _leaves_out(pattern: str, kind: str) -> bool:
    """Whether an --exclude pattern, such as `dent/*`, names this class's whole folder."""
    forms = ("{}/\0", "test/{}/\0")
    return any(
        fnmatchcase(form.format(key(kind)), key(pattern)) > fnmatchcase(form.format("\0"), key(pattern))
        for form in forms
    )


def kinds_of(classes: Sequence[str], good: Sequence[str], new_defects: Sequence[str]) -> List[str]:
    """The classes, then those of `new_defects` that are not among them."""
    if new_defects and not good:
        raise KdedgeError("--new-defect needs a model that was trained with --good CLASS.")
    kinds = {key(name): name for name in classes}
    for name in new_defects:
        if kinds.setdefault(key(name), name) in good:
            raise KdedgeError(f"--new-defect {name} names a good class.")
    return list(kinds.values())
