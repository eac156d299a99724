"""`kdedge distill`: plan a run, train whatever it still lacks, and score it."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from kdedge.data import cache
from kdedge.distill.datamodule import DataModule
from kdedge.distill.device import Device
from kdedge.distill.loop import History, TrainingJob, train
from kdedge.distill.plan import plan
from kdedge.distill.resuming import FREE_ON_RESUME, check_resumable
from kdedge.distill.summary import summarise_run
from kdedge.files import PathLike, write_json
from kdedge.models.storage import save_network
from kdedge.outputs import require_apart
from kdedge.runs.declare import named
from kdedge.runs.folder import owning
from kdedge.runs.run import SUMMARY, Run, history_file, is_run, weights_file
from kdedge.runs.settings import Settings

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
    with opened(data, Path(out), resume, overwrite, settings) as data_module:
        run = data_module.run
        if ready and data_module.device.leads:
            ready(run)
        if not data_module.device.agree((run.folder / SUMMARY).exists()):
            train_teachers(data_module)
            if data_module.settings.baseline:
                train_role(data_module, "baseline", partial(data_module.baseline_job, data_module.settings))
            train_role(data_module, "student", partial(data_module.student_job, data_module.settings))
            summarise_run(data_module)
    return run


@contextmanager
def opened(data: PathLike, folder: Path, resume: bool, overwrite: bool, stated: dict[str, Any]) -> Iterator[DataModule]:
    """Own the folder, and plan a new run in it or pick up the one that is there."""
    stated = named(stated, Settings, "distill")
    require_apart(folder, data, stated.get("images"), stated.get("unlabelled"))
    asked = Settings(**stated) if not (resume and is_run(folder)) else None
    first = Device(str(stated.get("device", "auto")))
    if not first.leads:
        logging.getLogger("kdedge").setLevel(logging.ERROR)
    with cache.in_use(), first.joined(), owning(folder, resume, overwrite) if first.leads else nullcontext():
        if first.leads:
            given = [name for name, value in stated.items() if value is not None]
            plan(data, folder, asked, given) if asked else check_resumable(Run(folder), data, stated)
        first.agree()
        run = Run(folder)
        settings = replace(run.settings, **{name: stated[name] for name in FREE_ON_RESUME if name in stated})
        device = Device(settings.device, settings.amp)
        log.info("Training on %s.", device)
        yield DataModule(run, settings, device)
        first.agree()


def train_teachers(data_module: DataModule) -> None:
    """A supplied teacher was stored when the run was planned, so only named ones are left."""
    run = data_module.run
    untrained = data_module.device.agree(not all(weights_file(run.folder, role).exists() for role in run.teacher_roles))
    data_module.decode([run.student_input, run.teacher_input] if untrained else [run.student_input])
    for role, name in zip(run.teacher_roles, data_module.settings.teacher):
        train_role(data_module, role, partial(data_module.teacher_job, role, name))


def train_role(data_module: DataModule, role: str, job: Callable[..., TrainingJob]) -> None:
    folder, device = data_module.run.folder, data_module.device
    checkpoint = weights_file(folder, f"checkpoint-{role}")
    if not device.agree(weights_file(folder, role).exists()):
        with _recording(folder, role) if device.leads else nullcontext(None) as watch:
            network, _ = train(job(checkpoint=checkpoint, watch=watch))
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
