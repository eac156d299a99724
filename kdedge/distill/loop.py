"""The one training loop, for teachers, baselines, students and every fine-tune."""

import logging
import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from kdedge.data.progress import progress
from kdedge.distill.blend import set_blend, unblend
from kdedge.distill.checkpoint import State
from kdedge.distill.cuda_graph import CudaGraph
from kdedge.distill.dense import Dense
from kdedge.distill.evaluation import evaluate
from kdedge.distill.losses import Batch
from kdedge.distill.store import Teacher
from kdedge.distill.task import Task
from kdedge.distill.views import Images, Views
from kdedge.edge import measures
from kdedge.errors import KdedgeError
from kdedge.models.network import Network
from kdedge.runs.run import History
from kdedge.runs.settings import ResolvedSettings

log = logging.getLogger(__name__)
Learn = Callable[[Batch, ResolvedSettings, float], dict[str, Tensor]]

WARM_UP = 0.1  # of all steps
TRUSTED_STEPS = 100  # before this many, BatchNorm's running statistics are not trusted
RECALIBRATION_BATCHES = 8
CHECKPOINT_SECONDS = 10
TAUGHT_EVERY = 3  # epochs, for a student of the map teacher, that have the other teachers' logits and IRG
FINER = 2  # times as densely as they are stored, the map teacher's maps are sampled
IRG_RAMP = (1, 5 / 3, 10 / 3)


@dataclass
class TrainingJob:
    name: str
    build: Callable[[], Sequence[Network]]  # the network to keep, then any peer
    settings: ResolvedSettings
    views: Views
    images: Images
    val_images: Images
    val_labels: np.ndarray
    teachers: Sequence[Teacher] = ()
    dense: Dense = Dense()
    validates: bool = True  # whether val can choose an epoch; if not, the last is kept
    checkpoint: Path | None = None
    watch: Callable[[History], None] = lambda history: None  # called on the first rank after each epoch

    @property
    def rows(self) -> int:
        return len(self.views) if self.teachers or self.dense.maps else self.views.labelled


def train(job: TrainingJob) -> tuple[Network, History]:
    """The network at the best of its late epochs on validation images, and one record for each epoch."""
    while True:
        try:
            return _train(job)
        except torch.OutOfMemoryError:
            size, passes = job.settings.batch_size // 2, job.settings.accumulate * 2
        if size < 4 or job.images.device.ranks > 1:
            raise KdedgeError(
                f"The GPU ran out of memory. Start again with --batch-size {max(2, size)} --accumulate {passes}, "
                "or with a smaller --size or --teacher-size."
            )
        log.warning("The GPU ran out of memory: going on with %d passes of %d images in each step.", passes, size)
        torch.cuda.empty_cache()
        job = replace(job, settings=replace(job.settings, batch_size=size, accumulate=passes))


def _train(job: TrainingJob) -> tuple[Network, History]:
    settings, device = job.settings, job.images.device
    epochs = settings.epochs
    torch.manual_seed(settings.seed)
    task = Task(job.build(), job.teachers, settings, device)
    network = task.networks[0]
    unblend(network)
    scaler = torch.amp.GradScaler(device.torch.type, enabled=torch.float16 in task.dtypes)
    state = State(task, task.optimizer(settings), scaler)
    if job.checkpoint and device.agree(job.checkpoint.exists()):
        state.load(job.checkpoint)
        log.info("%s: resuming after epoch %d", job.name, len(state.history))
    model: nn.Module = task
    if device.ranks > 1:
        idle = bool(job.dense.maps) and settings.projector != "none"  # in the epochs without the teachers
        model = nn.parallel.DistributedDataParallel(task, broadcast_buffers=False, find_unused_parameters=idle)
    learn: Learn = partial(_learn, model, scaler)
    if device.cuda and device.ranks == 1:
        learn = CudaGraph(learn)
    precision = str(task.dtypes[0]).removeprefix("torch.")
    size = network.preprocess.size
    log.info("%s: %s at %s, %d epochs in %s", job.name, network.architecture, size, epochs, precision)

    saved = time.monotonic()
    batches = len(_batches(job, 0))
    with progress(job.name, epochs * batches, len(state.history) * batches, "batch") as bar:
        for epoch in range(len(state.history), epochs):
            started = time.monotonic()
            record = _epoch(job, model, learn, state, epoch, bar.update)
            steps = (epoch + 1) * job.rows / (settings.batch_size * settings.accumulate)
            if steps < TRUSTED_STEPS or epoch == epochs - 1:
                task.recalibrate_batch_norm(_recalibration_batches(job, epoch))
            device.average([values for values in task.buffers() if values.ndim == 1])
            logits = evaluate(network, job.val_images, task.dtypes[0])
            if not (math.isfinite(record["train_loss"]) and np.isfinite(logits).all()):
                raise KdedgeError(
                    f"The {job.name} diverged in epoch {epoch + 1}: its outputs are no longer finite. "
                    "Start again with a lower learning rate, or with --amp off."
                )
            record |= {
                "val_acc": measures.accuracy(logits, job.val_labels),
                "val_loss": measures.log_loss(logits, job.val_labels),
                "val_error": measures.selection_error(logits, job.val_labels),
                "seconds": round(time.monotonic() - started, 2),
            }
            # Before the learning rate has fallen, a good score is mostly luck, so only late epochs compete.
            rivals = state.history[2 * epochs // 3 :] if job.validates and not network.has_map else []
            if all(record["val_error"] <= earlier["val_error"] for earlier in rivals):
                state.best = {name: values.clone() for name, values in network.state_dict().items()}
            state.history.append(record)
            bar.set_postfix_str(f"epoch {epoch + 1}/{epochs}, val {record['val_acc']:.1f}%", refresh=False)
            if device.leads:
                job.watch(state.history)
                if job.checkpoint and epoch + 1 < epochs and time.monotonic() - saved >= CHECKPOINT_SECONDS:
                    state.save(job.checkpoint)
                    saved = time.monotonic()
    network.load_state_dict(state.best)
    if network.has_map and job.dense.maps:
        set_blend(network, job.val_images, job.val_labels, job.views.labels)
    return network.eval(), state.history


def _learn(
    model: nn.Module, scaler: torch.amp.GradScaler, batch: Batch, settings: ResolvedSettings, share: float
) -> dict[str, Tensor]:
    """One pass, forward and back."""
    loss, figures = model(batch, settings)
    scaler.scale(loss * share).backward()
    return figures


def _epoch(
    job: TrainingJob,
    model: nn.Module,
    learn: Learn,
    state: State,
    epoch: int,
    advance: Callable[[int], Any],
) -> dict[str, float]:
    """Nothing in here waits for the GPU until the epoch is over."""
    device, optimizer = job.images.device, state.optimizer
    settings = replace(job.settings, irg=job.settings.irg * _ramp(job.settings, state.history))
    batches = _batches(job, epoch)
    steps = [batches[start : start + settings.accumulate] for start in range(0, len(batches), settings.accumulate)]
    torch.manual_seed(int(np.random.SeedSequence([settings.seed, epoch, device.rank]).generate_state(1)[0]))
    sums: dict[str, Any] = defaultdict(float)
    model.train()
    for step, passes in enumerate(steps):
        done = (epoch + (step + 0.5) / len(steps)) / settings.epochs
        for group in optimizer.param_groups:
            group["lr"] = group["peak"] * min(done / WARM_UP, (1 + math.cos(math.pi * done)) / 2)
        for batch in passes:
            rows = batch[device.rank :: device.ranks]
            inputs = _batch(job, rows, epoch)
            with model.no_sync() if device.ranks > 1 and batch is not passes[-1] else nullcontext():
                figures = learn(inputs, settings, len(rows) * device.ranks / sum(map(len, passes)))
            for name, value in figures.items():
                sums[name] += value * (len(rows) * device.ranks / len(batch) / len(batches))
            advance(1)
        state.scaler.step(optimizer)
        state.scaler.update()
        optimizer.zero_grad(set_to_none=not device.cuda)  # a replayed pass adds to the gradients where they are
    device.average(list(sums.values()))
    record = {"epoch": epoch + 1, **{name: float(value) for name, value in sums.items()}}
    return record | {"lr": optimizer.param_groups[0]["lr"]} | ({"irg": settings.irg} if "loss_irg" in sums else {})


def _batch(job: TrainingJob, rows: np.ndarray, epoch: int) -> Batch:
    """Stored views come round again. A student of the map teacher gets fresh ones between them."""
    views, dense, stored = job.views, job.dense, job.settings.views
    turn, fresh = divmod(epoch, TAUGHT_EVERY) if dense.maps and stored else (epoch, 0)
    teachers = () if fresh else job.teachers
    number = turn % stored if teachers and stored else epoch + stored * bool(fresh)
    augmentation = views.draw(rows, number)
    pixels, targets = views.render(job.images, augmentation), job.images.device.put(views.targets(augmentation))
    maps = views.warp(dense.maps, augmentation, FINER) if dense.maps else None
    masks = views.warp(dense.masks, augmentation) if dense.masks else None
    if dense.marked and dense.marked_maps and dense.marked_views:
        random = np.random.default_rng([job.settings.seed, epoch, rows[0]])
        chosen = random.integers(len(dense.marked), size=math.ceil(dense.marked_share * len(rows)))
        theirs = dense.marked_views.draw(chosen, int(random.integers(2**20)))
        pixels = torch.cat([pixels, dense.marked_views.render(dense.marked, theirs)])
        maps = torch.cat([maps, dense.marked_views.warp(dense.marked_maps, theirs, FINER)])
    return Batch(pixels, targets, [teacher.outputs(rows, number) for teacher in teachers], maps, masks)


def _batches(job: TrainingJob, epoch: int) -> list[np.ndarray]:
    """Every row, in batches of one size, since a GPU compiles kernels for each size. A few come twice to fill up."""
    order = np.random.default_rng([job.settings.seed, epoch]).permutation(job.rows)
    count = min(math.ceil(len(order) / job.settings.batch_size), len(order) // (2 * job.images.device.ranks))
    if not count:
        raise KdedgeError(f"{len(order)} training images are too few: each rank needs two.")
    return list(np.resize(order, (count, math.ceil(len(order) / count))))


def _recalibration_batches(job: TrainingJob, epoch: int) -> Iterator[Tensor]:
    device = job.images.device
    for batch in _batches(job, epoch)[:RECALIBRATION_BATCHES]:
        yield job.views.render(job.images, job.views.draw(batch[device.rank :: device.ranks], epoch))


def _ramp(settings: ResolvedSettings, history: History) -> float:
    """The IRG weight's factor. It steps up each time validation has not improved for a sixth of the epochs."""
    patience, best, waited, stalls = max(3, settings.epochs // 6), math.inf, 0, 0
    for record in history if settings.irg_ramp else ():
        best, waited = (record["val_error"], 0) if record["val_error"] < best else (best, waited + 1)
        if waited == patience:
            stalls, waited = stalls + 1, 0
    return IRG_RAMP[min(stalls, len(IRG_RAMP) - 1)]
