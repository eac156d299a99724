"""Check the data and settle everything about a run before any training."""

import logging
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from kdedge import __version__
from kdedge.data import cache
from kdedge.data.auditing import describe
from kdedge.data.familiar import learn_familiar
from kdedge.data.names import match_classes
from kdedge.data.pixels import Preprocess
from kdedge.data.sample import UNLABELLED, Sample
from kdedge.data.shape import choose_input, frame_sizes, parse_size, scaled, smallest_input
from kdedge.data.survey import Earlier, Survey, survey
from kdedge.data.unlabelled import unlabelled_samples
from kdedge.declare import to_toml
from kdedge.distill import folder as folders
from kdedge.distill.device import Device
from kdedge.distill.evaluation import evaluate
from kdedge.distill.settings import PRESETS, Settings
from kdedge.distill.supplied import Supplied, find_supplied, known_answers, load_supplied, vet
from kdedge.distill.views import Images, repeats
from kdedge.errors import KdedgeError
from kdedge.files import PathLike, write_array, write_json, write_text
from kdedge.model.network import Network, build
from kdedge.model.run import CLASSES, FORMAT, RECORD, SPLIT, Run, logits_file, teacher_roles, weights_file
from kdedge.model.storage import save_network
from kdedge.runtime.bundle import Seen

log = logging.getLogger(__name__)
LEAST_CONTRAST = 8  # grey levels; inputs are scaled by the data's own deviation, down to this
RUN_BYTES = 600_000_000  # ResNet50's checkpoint, while the next one is written beside it


def plan(data: PathLike, folder: Path, settings: Settings) -> None:
    """Write the run's record. Until that is written, the folder holds no run."""
    names = () if settings.teacher == ("none",) else settings.teacher
    supplied = {role: find_supplied(name) for role, name in zip(teacher_roles(len(names)), names)}
    parent = Run(settings.from_) if settings.from_ else None
    mentors = [each.run for each in supplied.values() if each and each.run]
    sources = [run.folder for run in filter(None, [parent])] + [each.path for each in supplied.values() if each]
    if any(source.resolve().is_relative_to(folder.resolve()) for source in sources):
        raise KdedgeError(f"{folder} holds the run that this one starts from. Write the new run to another folder.")
    asked, settings = settings, _inherit(settings, parent, mentors)

    found = survey(data, settings.selection, _earlier(parent, mentors))
    found.require_sound()
    good = sorted({found.classes[index] for index in match_classes(settings.good, found.classes, "--good").values()})
    if len(good) == len(found.classes):
        raise KdedgeError("--good names every class, so no part could be rejected.")
    facts = found.facts
    spec = choose_input(
        facts, settings.size, settings.roi, settings.defect_px, settings.white_level, PRESETS[settings.preset].side
    )
    if parent:
        spec = spec._replace(channels=parent.student_input.channels)
    teacher_spec = _teacher_input(spec, settings, found)
    record = describe(found, spec, good)
    counts = {split: sum(each[split] for each in record["classes"].values()) for split in ("train", "val", "test")}
    log.info("%d classes; %s images", len(found.classes), ", ".join(f"{n} {split}" for split, n in counts.items()))
    for warning in record["warnings"]:
        log.warning("Warning: %s", warning)
    samples = found.samples + (
        unlabelled_samples(settings.unlabelled, found, settings.group) if settings.unlabelled else []
    )
    train = [sample for sample in samples if sample.split in ("train", UNLABELLED)]
    labels = np.array([sample.label for sample in train])
    rows = repeats(labels, settings.balance)
    settings = settings.resolved(len(found.classes), counts["train"], int(rows[labels >= 0].sum()), int(rows.sum()))
    white = spec.white_level if any(each.bits == 16 for each in facts) else settings.white_level
    settings = replace(settings, size=f"{spec.width}x{spec.height}", white_level=white, good=tuple(good))

    # Missing weights should stop the run now, not after the teacher has trained.
    for name in filter(None, (settings.student, settings.mutual)):
        build(name, len(found.classes), spec, settings.pretrained, settings.weights)
    for name in (name for name, each in zip(names, supplied.values()) if each is None):
        build(name, len(found.classes), teacher_spec, True, settings.weights)
    ready = {role: _vetted(each, found, spec, settings) for role, each in supplied.items() if each}
    specs = {spec, *(ready[role][0].preprocess if role in ready else teacher_spec for role in supplied)}
    cache.require_space(folder, RUN_BYTES, "Free some, or write the run elsewhere.")
    cache.fill_pixels(found.listing.root, train, list(specs))
    pixels = cache.load_pixels(found.listing.root, train, spec)[: counts["train"]]
    familiar = learn_familiar(pixels, {each.bits for each in facts})
    some_pixels = pixels[:: 1 + pixels.size // 2**22]

    folders.empty(folder)
    for role, (network, answers) in ready.items():
        save_network(weights_file(folder, role), network)
        for split, logits in answers.items():
            write_array(logits_file(folder, role, split), logits)
    taught = [run.seen() for run in mentors]
    write_run(
        folder,
        samples,
        {
            "data": {"source": str(found.source), "root": str(found.listing.root)},
            "classes": found.classes,
            "good": good,
            "selection": settings.selection._asdict(),
            "familiar": familiar._asdict(),
            "light": (some_pixels.mean() / 255, max(some_pixels.std(), LEAST_CONTRAST) / 255),
            "inputs": {"student": spec._asdict(), "teacher": teacher_spec._asdict()},
            "smallest_input": smallest_input(frame_sizes(facts, spec.roi), settings.defect_px),
            "teachers": len(names),
            "also_seen": {kind: sorted({x for seen in taught for x in getattr(seen, kind)}) for kind in Seen._fields},
            "asked": asdict(asked),
            "settings": asdict(settings),
        },
    )


def write_run(folder: Path, samples: Sequence[Sample], record: dict[str, Any]) -> None:
    write_json(folder / SPLIT, [sample._asdict() for sample in samples])
    write_json(folder / CLASSES, {name: index for index, name in enumerate(record["classes"])})
    write_text(folder / "settings.toml", to_toml(record["settings"]))
    write_json(folder / RECORD, record | {"format": FORMAT, "kdedge": __version__})


def _inherit(settings: Settings, parent: Run | None, mentors: Sequence[Run]) -> Settings:
    """An earlier run's choices about the data hold where this one states none. Only --from fixes the input too."""
    for run in filter(None, [parent, *mentors]):
        names = ["good", "group", "exclude", "skip_masks", "roi", "defect_px"]
        if run is parent:
            names += ["size", "flips", "white_level"]
        unstated = [name for name in names if getattr(settings, name) == getattr(Settings, name)]
        settings = replace(settings, **{name: run.settings[name] for name in unstated})
    return settings


def _earlier(parent: Run | None, mentors: Sequence[Run]) -> Earlier:
    samples = [
        sample for run in filter(None, [parent, *mentors]) for sample in run.samples if sample.split != UNLABELLED
    ]
    tuned = frozenset().union(*(run.seen().pixels | run.seen().groups for run in mentors))
    held = {mark for run in mentors for sample in run.split("val") for mark in (sample.pixel_hash, sample.group)}
    trained = {mark for run in mentors for sample in run.split("train") for mark in (sample.pixel_hash, sample.group)}
    return Earlier(parent.classes if parent else (), samples, tuned - (held - trained), tuned)


def _teacher_input(spec: Preprocess, settings: Settings, found: Survey) -> Preprocess:
    """More pixels than the student gets, as far as the frames have them."""
    if settings.teacher_size:
        width, height = parse_size(settings.teacher_size)
        return spec._replace(width=width, height=height)
    area = spec.roi[2] * spec.roi[3] if spec.roi else np.median([each.width * each.height for each in found.facts])
    available = float(area / (spec.width * spec.height)) ** 0.5
    return scaled(spec, min(PRESETS[settings.preset].teacher_scale, available)) if available > 1 else spec


def _vetted(
    supplied: Supplied, found: Survey, spec: Preprocess, settings: Settings
) -> tuple[Network, dict[str, np.ndarray]]:
    """The teacher, with its logits for the validation split, and for the test split where they are known."""
    network = load_supplied(supplied, found.classes, spec, settings)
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
    vet(supplied.path, answers["val"], labels, found.classes, supplied.run.classes if supplied.run else order)
    return network, answers
