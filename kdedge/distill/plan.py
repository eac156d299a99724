"""Check the data and decide everything about a run before any training."""

import logging
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import reduce
from pathlib import Path

import numpy as np

from kdedge.data import cache
from kdedge.data.auditing import describe
from kdedge.data.confounds import confounds
from kdedge.data.scan import formats_of
from kdedge.data.shape import annotated_px, choose_input, frame_sizes, map_side, parse_size, scaled, smallest_input
from kdedge.data.survey import Earlier, Survey, survey
from kdedge.data.unlabelled import unlabelled_samples
from kdedge.distill.device import Device
from kdedge.distill.evaluation import evaluate
from kdedge.distill.flips import safe_flips
from kdedge.distill.supplied import Supplied, check_teacher, find_supplied, known_answers, load_supplied, require_unseen
from kdedge.distill.views import Images, crop_share, repeats
from kdedge.edge.familiar import learn_familiar
from kdedge.edge.images.names import UNLABELLED, match_classes
from kdedge.edge.images.pixels import Preprocess
from kdedge.edge.parts import Seen
from kdedge.edge.parts.memory import Memory
from kdedge.errors import KdedgeError, some
from kdedge.files import PathLike, as_text, write_array
from kdedge.models.network import TIMM_NAMES, Network, build, has_weights, is_architecture
from kdedge.models.storage import save_network
from kdedge.outputs import require_outside
from kdedge.runs import folder as folders
from kdedge.runs.run import (
    DataPlace,
    Inputs,
    Run,
    RunRecord,
    logits_file,
    teacher_roles,
    weights_file,
    write_run,
)
from kdedge.runs.settings import MAP_PRESETS, PRESETS, Settings

log = logging.getLogger(__name__)
LEAST_CONTRAST = 8  # grey levels; inputs are scaled by the data's own deviation, down to this
RUN_BYTES = 600_000_000  # ResNet50's checkpoint, while the next one is written beside it


def plan(data: PathLike, folder: Path, settings: Settings, stated: Collection[str]) -> None:
    """Write the run's record, and the teachers that were supplied. `stated` names the settings that the user gave."""
    names = () if settings.teacher == ("none",) else settings.teacher
    supplied = {role: find_supplied(name) for role, name in zip(teacher_roles(len(names)), names)}
    parent = Run(settings.from_) if settings.from_ else None
    teacher_runs = [each.run for each in supplied.values() if each and each.run]
    sources = [run.folder for run in filter(None, [parent])] + [each.path for each in supplied.values() if each]
    require_outside(folder, sources, "the run that this one starts from")
    asked = settings = _inherit(settings, stated, parent, teacher_runs)

    earlier = _earlier(parent, teacher_runs)
    found = survey(data, settings.selection, earlier, settings.good)
    # An inherited white level does not vouch for the new frames.
    found.problems += confounds(found, settings.white_level if "white_level" in stated else None, settings.one_camera)
    found.require_sound()
    good = sorted({found.classes[index] for index in match_classes(settings.good, found.classes, "--good").values()})
    if len(good) == len(found.classes):
        raise KdedgeError("--good names every class, so no part could be rejected.")
    infos, settings = found.infos, _with_head(settings, found.good_only)
    names, supplied = (names, supplied) if settings.teacher != ("none",) else ((), {})
    side, defect_px = (MAP_PRESETS if settings.has_map else PRESETS)[settings.preset].side, settings.defect_px
    if settings.has_map:
        side = map_side(infos, settings.roi, side)
        defect_px = defect_px or (None if settings.size else annotated_px(found.defect_widths, infos, settings.roi))
    preprocess = choose_input(
        infos, settings.size, settings.roi, defect_px, settings.white_level, side, settings.has_map
    )
    if parent:
        preprocess = preprocess._replace(channels=parent.student_input.channels)
        if "white_level" not in stated and not parent.record.asked.white_level:
            _require_unclipped(found, preprocess.white_level)
    teacher_input = _teacher_input(preprocess, settings, found)
    record = describe(found, preprocess, good)
    counts = {split: sum(each[split] for each in record["classes"].values()) for split in ("train", "val", "test")}
    log.info("%d classes; %s images", len(found.classes), ", ".join(f"{n} {split}" for split, n in counts.items()))
    for warning in record["warnings"]:
        log.warning("Warning: %s", warning)
    samples, memory = found.samples, found.memory([sample.used for sample in found.samples]).joined(earlier.memory)
    if settings.unlabelled:
        unlabelled, their_memory = unlabelled_samples(settings.unlabelled, found, settings.group)
        samples, memory = samples + unlabelled, memory.joined(their_memory)
    train = [sample for sample in samples if sample.split in ("train", UNLABELLED)]
    labels = np.array([sample.label for sample in train])
    rows = repeats(labels, settings.balance)
    sizes = counts["train"], int(rows[labels >= 0].sum()), int(rows.sum()), preprocess.width * preprocess.height
    defective = sum(found.classes[label] not in good for label in labels[labels >= 0])
    settings = settings.resolved(len(found.classes), *sizes, defective)
    white = preprocess.white_level if any(each.bits == 16 for each in infos) else settings.white_level
    images = str(found.listing.root) if settings.images else None
    settings = replace(settings, size=preprocess.size, white_level=white, good=tuple(good), images=images)

    # Missing weights should stop the run now, not after the teacher has trained.
    for name in filter(None, (settings.student, settings.mutual)):
        kinds = [each not in good for each in found.classes] if settings.has_map and name == settings.student else None
        build(name, len(found.classes), preprocess, settings.pretrained, settings.weights, defective=kinds)
    if settings.map_teacher != "none":
        build(settings.map_teacher, 0, preprocess, True, settings.weights)
    for name in (name for name, each in zip(names, supplied.values()) if each is None):
        build(name, len(found.classes), teacher_input, True, settings.weights)
    ready = {role: _checked_teacher(each, found, preprocess, settings) for role, each in supplied.items() if each}
    inputs = {preprocess, *(ready[role][0].preprocess if role in ready else teacher_input for role in supplied)}
    cache.require_space(folder, RUN_BYTES, "Free some, or write the run elsewhere.")
    cache.fill_pixels(found.listing.root, train, list(inputs))
    pixels = cache.load_pixels(found.listing.root, train, preprocess)[: counts["train"]]
    settings = replace(settings, flips=asked.flips or safe_flips(pixels, train[: len(pixels)], found.classes))
    familiar = learn_familiar(pixels, {each.bits for each in infos})._replace(formats=formats_of(infos))
    some_pixels = pixels[:: 1 + pixels.size // 2**22]

    folders.empty(folder, len(names))
    for role, (network, answers) in ready.items():
        save_network(weights_file(folder, role), network)
        for split, logits in answers.items():
            write_array(logits_file(folder, role, split), logits)
    run_record = RunRecord(
        data=DataPlace(str(found.source), str(found.listing.root)),
        classes=found.classes,
        good=good,
        familiar=familiar,
        normalisation=(some_pixels.mean() / 255, max(some_pixels.std(), LEAST_CONTRAST) / 255),
        inputs=Inputs(preprocess, teacher_input),
        smallest_input=smallest_input(frame_sizes(infos, preprocess.roi), defect_px),
        teachers=len(names),
        also_seen=earlier.tuned,
        asked=asked,
        settings=settings,
        good_only=found.good_only,
    )
    write_run(folder, samples, run_record, memory)


def _with_head(settings: Settings, good_only: bool) -> Settings:
    """With what follows from the data and the weights at hand, where the user said nothing."""
    if settings.head == "map" and not settings.good:
        raise KdedgeError("A map head needs to know which parts are good. Add --good CLASS.")
    if settings.has_map or good_only:
        named = ["dinov2", *filter(is_architecture, settings.teacher), settings.student]
        at_hand = next((name for name in named if has_weights(settings.weights, name)), "none")
        if settings.map_teacher is None and at_hand != "dinov2":
            log.warning("%s has no %s, so the map teacher is %s.", settings.weights, TIMM_NAMES["dinov2"], at_hand)
        settings = replace(settings, map_teacher=settings.map_teacher or at_hand)
    elif settings.map_teacher not in (None, "none") or settings.dense:
        raise KdedgeError("--map-teacher and --dense need a map head. Add --good CLASS and --head map.")
    if not good_only:
        return settings
    if settings.head == "whole" or settings.map_teacher == "none":
        raise KdedgeError(
            "Every training photo is good. To learn from those alone takes a map head and a --map-teacher."
        )
    log.info("Every training photo is good, so the student learns how odd each place is, from the map teacher alone.")
    return replace(settings, head="map", teacher=("none",), baseline=False, mutual=None)


def _inherit(settings: Settings, stated: Collection[str], parent: Run | None, teacher_runs: Sequence[Run]) -> Settings:
    """An earlier run's choices about the data hold where this one states none. Only --from fixes the input too."""
    for run in filter(None, [parent, *teacher_runs]):
        names = ["good", "group", "exclude", "skip_masks", "one_camera", "roi", "defect_px"]
        if run is parent:
            names += ["size", "white_level"]
            if run.record.asked.flips and run.settings.flips != "both":  # otherwise the new photos decide
                names.append("flips")
        left = [name for name in names if name not in stated and getattr(settings, name) == getattr(Settings, name)]
        settings = replace(settings, **{name: getattr(run.settings, name) for name in left})
    return settings


def _earlier(parent: Run | None, teacher_runs: Sequence[Run]) -> Earlier:
    samples = [
        sample for run in filter(None, [parent, *teacher_runs]) for sample in run.samples if sample.split != UNLABELLED
    ]
    tuned = Seen().union(*(run.seen() for run in teacher_runs))
    learnt = Seen().union(*(run.learnt() for run in teacher_runs))
    memory = reduce(Memory.joined, (run.memory() or Memory() for run in teacher_runs), Memory())
    # The class that stood for every defect gives way to the kinds that the new data has.
    classes = (parent.good if parent.record.good_only else parent.classes) if parent else ()
    return Earlier(classes, samples, learnt, tuned, memory)


def _require_unclipped(found: Survey, white: int) -> None:
    """The white level that an earlier run took from its own frames may be too low for these."""
    clipped = [as_text(sample.file) for sample, each in zip(found.samples, found.infos) if each.peak > white]
    if clipped:
        raise KdedgeError(
            f"{len(clipped)} images are brighter than the earlier run's white level, {white}: {some(clipped)}. "
            "Save them on that run's scale, or state --white-level."
        )


def _teacher_input(preprocess: Preprocess, settings: Settings, found: Survey) -> Preprocess:
    """More pixels than the student gets, as far as the frames have them."""
    if settings.teacher_size:
        width, height = parse_size(settings.teacher_size)
        return preprocess._replace(width=width, height=height)
    if settings.has_map:  # a crop must show the teacher the defect that it shows the student
        cropped = found.defect_widths and crop_share(preprocess) != (1, 1)
        scale = MAP_PRESETS[settings.preset].teacher_scale
        return preprocess if cropped or min(preprocess.width, preprocess.height) < 128 else scaled(preprocess, scale)
    area = (
        preprocess.roi[2] * preprocess.roi[3]
        if preprocess.roi
        else np.median([each.width * each.height for each in found.infos])
    )
    available = float(area / (preprocess.width * preprocess.height)) ** 0.5
    return scaled(preprocess, min(PRESETS[settings.preset].teacher_scale, available)) if available > 1 else preprocess


def _checked_teacher(
    supplied: Supplied, found: Survey, preprocess: Preprocess, settings: Settings
) -> tuple[Network, dict[str, np.ndarray]]:
    """The teacher, with its logits for the validation split, and for the test split where they are known."""
    network = load_supplied(supplied, found.classes, preprocess, settings)
    held = {
        split: [each for each in found.samples if each.split == split and not each.leaked] for split in ("val", "test")
    }
    answers = known_answers(supplied, found.classes, held)
    if "val" not in answers:
        device = Device(settings.device, settings.amp, alone=True)
        images = Images(cache.load_pixels(found.listing.root, held["val"], network.preprocess), device)
        answers["val"] = evaluate(network, images, device.dtype(network))
    labels = np.array([sample.label for sample in held["val"]])
    order = settings.teacher_classes.split(",") if settings.teacher_classes else sorted(found.classes)
    order = supplied.run.classes if supplied.run else order
    check_teacher(supplied.path, answers["val"], labels, found.classes, order, settings.good)
    if not (supplied.run or settings.teacher_unseen):
        require_unseen(supplied.path, found.made)
    return network, answers
