"""`kdedge distill`: plan a run, train whatever it still lacks, and score it."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

from kdedge.declare import named
from kdedge.distill.course import Course
from kdedge.distill.device import Device
from kdedge.distill.folder import owning
from kdedge.distill.loop import History, Lesson, train
from kdedge.distill.plan import plan
from kdedge.distill.resuming import FREE_ON_RESUME, check_resumable
from kdedge.distill.settings import Settings
from kdedge.distill.summary import summarise_run
from kdedge.files import PathLike, blaming, write_json
from kdedge.model.run import RECORD, SUMMARY, Run, history_file, is_run, weights_file
from kdedge.model.storage import save_network

log = logging.getLogger(__name__)


def distill(
    data: PathLike,
    out: PathLike,
    resume: bool = False,
    overwrite: bool = False,
    ready: Callable[[Run], None] | None = None,
    **settings: Any,
) -> Run:
    """Train into the folder `out`. `settings` are the fields of `Settings`; on resuming, the run's own hold.

    `ready` is called once the run is planned, before any training.
    """
    with opened(data, Path(out), resume, overwrite, settings) as course:
        run = course.run
        if ready and course.device.leads:
            ready(run)
        if not course.device.agree((run.folder / SUMMARY).exists()):
            train_teachers(course)
            if course.settings.baseline:
                train_role(course, "baseline", partial(course.baseline_lesson, course.settings))
            train_role(course, "student", partial(course.student_lesson, course.settings))
            summarise_run(course)
    return run


@contextmanager
def opened(data: PathLike, folder: Path, resume: bool, overwrite: bool, stated: dict[str, Any]) -> Iterator[Course]:
    """Own the folder, and plan a new run in it or pick up the one that is there."""
    stated = named(stated, Settings, "distill")
    asked = Settings(**stated) if not (resume and is_run(folder)) else None
    first = Device(str(stated.get("device", "auto")))
    if not first.leads:
        logging.getLogger("kdedge").setLevel(logging.ERROR)
    with first.joined(), owning(folder, resume, overwrite) if first.leads else nullcontext():
        if first.leads:
            plan(data, folder, asked) if asked else check_resumable(Run(folder), data, stated)
        first.agree()
        run = Run(folder)
        with blaming(folder / RECORD):
            settings = Settings(**run.settings | {name: stated[name] for name in FREE_ON_RESUME if name in stated})
        device = Device(settings.device, settings.amp)
        log.info("Training on %s.", device)
        yield Course(run, settings, device)
        first.agree()


def train_teachers(course: Course) -> None:
    """A supplied teacher was stored when the run was planned, so only named ones are left."""
    run = course.run
    untrained = course.device.agree(not all(weights_file(run.folder, role).exists() for role in run.teacher_roles))
    course.decode([run.student_input, run.teacher_input] if untrained else [run.student_input])
    for role, name in zip(run.teacher_roles, course.settings.teacher):
        train_role(course, role, partial(course.teacher_lesson, role, name))


def train_role(course: Course, role: str, lesson: Callable[..., Lesson]) -> None:
    folder, device = course.run.folder, course.device
    checkpoint = weights_file(folder, f"checkpoint-{role}")
    if not device.agree(weights_file(folder, role).exists()):
        with _recording(folder, role) if device.leads else nullcontext(None) as watch:
            network, _ = train(lesson(checkpoint=checkpoint, watch=watch))
        if device.leads:
            save_network(weights_file(folder, role), network)
        device.agree()
    if device.leads:
        checkpoint.unlink(missing_ok=True)


@contextmanager
def _recording(folder: Path, role: str) -> Iterator[Callable[[History], None]]:
    from torch.utils.tensorboard import SummaryWriter

    with SummaryWriter(folder / "tensorboard" / role) as board:

        def watch(history: History) -> None:
            write_json(history_file(folder, role), history)
            for name, value in history[-1].items():
                if name != "epoch":
                    board.add_scalar(name, value, history[-1]["epoch"])
            board.flush()

        yield watch
