"""`kdedge tune`: sweep temperature, then alpha, then the IRG weight, each with the best of those before it."""

import logging
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import optuna
from optuna.trial import TrialState

from kdedge.distill.datamodule import DataModule
from kdedge.distill.loop import History, train
from kdedge.distill.stage import opened, train_teachers
from kdedge.errors import KdedgeError
from kdedge.files import PathLike, write_json, write_text
from kdedge.outputs import require_file
from kdedge.runs.declare import to_toml
from kdedge.runs.settings import ResolvedSettings

log = logging.getLogger(__name__)
# After the run's own value, in this order: a short budget still sees both sides of it.
SWEEPS = {
    "temperature": (2.0, 8.0, 1.0, 4.0, 16.0),
    "alpha": (0.9, 0.5, 1.0, 0.7, 0.3),
    "irg": (0.0, 30.0, 3.0, 10.0, 100.0),
}


def tune(
    data: PathLike, out: PathLike, budget: float = 30, resume: bool = False, overwrite: bool = False, **settings: Any
) -> dict[str, Any]:
    """Writes OUT/settings.toml for `distill`, and returns every trial. `budget` is the sweeps' time in minutes."""
    folder = Path(out)
    if not budget >= 0:
        raise KdedgeError(f"--budget is a number of minutes, not {budget:g}.")
    for name in ("settings.toml", "sweeps.png") * (not (folder / "run" / "study.db").exists()):
        if (folder / name).exists():
            raise KdedgeError(f"{folder} has a {name} of its own. Choose a new folder.")
    require_file(folder / "tune.json", "record of tuning")
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    with opened(data, folder / "run", resume, overwrite, settings) as data_module:
        run, best = data_module.run, data_module.settings
        if data_module.device.ranks > 1 or not run.teacher_roles:
            raise KdedgeError("`kdedge tune` runs as one process, and needs a teacher.")
        run.require_validates("tune")
        train_teachers(data_module)
        best = replace(best, epochs=min(best.epochs, max(best.views, best.epochs // 3, 2)))
        data_module.teachers(best)
        deadline = time.monotonic() + 60 * budget
        sweeps: dict[str, Any] = {}
        for done, name in enumerate(SWEEPS):
            study = optuna.create_study(
                storage=f"sqlite:///{run.folder.absolute() / 'study.db'}",
                # A sweep holds only for the values before it, which a resumed search may have changed.
                study_name=f"{name} after {[getattr(best, earlier) for earlier in sweeps]}",
                pruner=optuna.pruners.MedianPruner(n_startup_trials=2, n_warmup_steps=best.epochs // 2),
                load_if_exists=True,
            )
            share = (deadline - time.monotonic()) / (len(SWEEPS) - done)
            sweeps[name] = _sweep(study, name, data_module, best, time.monotonic() + share)
            best = replace(best, **{name: study.best_params[name]})
        chosen = {name: getattr(best, name) for name in SWEEPS}
        teachers = [str(run.folder.absolute() / f"{role}.safetensors") for role in run.teacher_roles]
        write_text(folder / "settings.toml", to_toml(vars(run.settings) | chosen | {"teacher": teachers}))
        record = {"format": 1, "epochs": best.epochs, "best": chosen, "sweeps": sweeps}
        write_json(folder / "tune.json", record)
    return record


def _sweep(
    study: optuna.Study, name: str, data_module: DataModule, settings: ResolvedSettings, deadline: float
) -> list[dict[str, Any]]:
    values = list(dict.fromkeys([getattr(settings, name), *SWEEPS[name]]))

    def objective(trial: optuna.Trial) -> float:
        def watch(history: History) -> None:
            trial.report(history[-1]["val_error"], len(history))
            if trial.should_prune():
                raise optuna.TrialPruned

        value = trial.suggest_categorical(name, values)
        _, history = train(data_module.student_job(replace(settings, **{name: value}), watch=watch))
        best = history[-1]
        trial.set_user_attr("val_acc", best["val_acc"])
        log.info("%s %g: validation error %.4f, accuracy %.1f%%", name, value, best["val_error"], best["val_acc"])
        return best["val_error"]

    def ended() -> list[optuna.trial.FrozenTrial]:
        return study.get_trials(states=(TrialState.COMPLETE, TrialState.PRUNED))

    for value in values:
        longest = max((trial.duration.total_seconds() for trial in ended()), default=None)
        if value not in [trial.params[name] for trial in ended()] and (
            longest is None or time.monotonic() + longest < deadline
        ):
            if not study.get_trials(states=(TrialState.WAITING,)):
                study.enqueue_trial({name: value})
            study.optimize(objective, n_trials=1)
    return [
        {"value": trial.params[name], "val_error": trial.value, "stopped": trial.state == TrialState.PRUNED}
        | {"val_acc": trial.user_attrs.get("val_acc")}
        for trial in sorted(ended(), key=lambda trial: trial.params[name])
    ]
