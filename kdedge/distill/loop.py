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

from kdedge.distill.checkpoint import State
from kdedge.distill.evaluation import evaluate
from kdedge.distill.learners import Learners
from kdedge.distill.losses import Outputs
from kdedge.distill.replay import Replayed
from kdedge.distill.settings import Settings
from kdedge.distill.store import Teacher
from kdedge.distill.views import Images, Views
from kdedge.errors import KdedgeError
from kdedge.model import scores
from kdedge.model.network import Network
from kdedge.progress import progress

log = logging.getLogger(__name__)
History = list[dict[str, Any]]

WARM_UP = 0.1  # of all steps
SETTLED_STEPS = 100  # before this many, BatchNorm's running statistics are not trusted
SETTLING_BATCHES = 8
CHECKPOINT_SECONDS = 10
IRG_RAMP = (1, 5 / 3, 10 / 3)


@dataclass
class Lesson:
    name: str
    build: Callable[[], Sequence[Network]]  # the network to keep, then any peer
    settings: Settings
    views: Views
    images: Images
    val_images: Images
    val_labels: np.ndarray
    teachers: Sequence[Teacher] = ()
    checkpoint: Path | None = None
    watch: Callable[[History], None] = lambda history: None  # called on the first rank after each epoch

    @property
    def rows(self) -> int:
        return len(self.views) if self.teachers else self.views.labelled


def train(lesson: Lesson) -> tuple[Network, History]:
    """The network at the best of its late epochs on validation images, and one record for each epoch."""
    while True:
        try:
            return _train(lesson)
        except torch.OutOfMemoryError:
            size, passes = lesson.settings.batch_size // 2, lesson.settings.accumulate * 2
        if size < 4 or lesson.images.device.ranks > 1:
            raise KdedgeError(
                f"The GPU ran out of memory. Start again with --batch-size {max(2, size)} --accumulate {passes}, "
                "or with a smaller --size or --teacher-size."
            )
        log.warning("The GPU ran out of memory: going on with %d passes of %d images in each step.", passes, size)
        torch.cuda.empty_cache()
        lesson = replace(lesson, settings=replace(lesson.settings, batch_size=size, accumulate=passes))


def _train(lesson: Lesson) -> tuple[Network, History]:
    settings, device = lesson.settings, lesson.images.device
    epochs = settings.epochs or 1
    torch.manual_seed(settings.seed)
    learners = Learners(lesson.build(), lesson.teachers, settings, device)
    network = learners.networks[0]
    scaler = torch.amp.GradScaler(device.torch.type, enabled=torch.float16 in learners.dtypes)
    state = State(learners, learners.optimizer(settings), scaler)
    if lesson.checkpoint and device.agree(lesson.checkpoint.exists()):
        state.load(lesson.checkpoint)
        log.info("%s: resuming after epoch %d", lesson.name, len(state.history))
    model = nn.parallel.DistributedDataParallel(learners, broadcast_buffers=False) if device.ranks > 1 else learners
    learn: Callable[..., dict[str, Tensor]] = partial(_learn, model, scaler)
    if device.cuda and device.ranks == 1:
        learn = Replayed(learn)
    precision = str(learners.dtypes[0]).removeprefix("torch.")
    size = f"{network.preprocess.width}x{network.preprocess.height}"
    log.info("%s: %s at %s, %d epochs in %s", lesson.name, network.architecture, size, epochs, precision)

    saved = time.monotonic()
    batches = len(_batches(lesson, 0))
    with progress(lesson.name, epochs * batches, len(state.history) * batches, "batch") as bar:
        for epoch in range(len(state.history), epochs):
            started = time.monotonic()
            record = _epoch(lesson, model, learn, state, epoch, bar.update)
            steps = (epoch + 1) * lesson.rows / (settings.batch_size * settings.accumulate)
            if steps < SETTLED_STEPS or epoch == epochs - 1:
                learners.settle(_settling(lesson, epoch))
            device.average([values for values in learners.buffers() if values.ndim == 1])
            logits = evaluate(network, lesson.val_images, learners.dtypes[0])
            if not (math.isfinite(record["train_loss"]) and np.isfinite(logits).all()):
                raise KdedgeError(
                    f"The {lesson.name} diverged in epoch {epoch + 1}: its outputs are no longer finite. "
                    "Start again with a lower learning rate, or with --amp off."
                )
            record |= {
                "val_acc": scores.accuracy(logits, lesson.val_labels),
                "val_loss": scores.log_loss(logits, lesson.val_labels),
                "val_error": scores.selection_error(logits, lesson.val_labels),
                "seconds": round(time.monotonic() - started, 2),
            }
            # Before the learning rate has fallen, a good score is mostly luck, so only late epochs compete.
            if all(record["val_error"] <= earlier["val_error"] for earlier in state.history[2 * epochs // 3 :]):
                state.best = {name: values.clone() for name, values in network.state_dict().items()}
            state.history.append(record)
            bar.set_postfix_str(f"epoch {epoch + 1}/{epochs}, val {record['val_acc']:.1f}%", refresh=False)
            if device.leads:
                lesson.watch(state.history)
                if lesson.checkpoint and epoch + 1 < epochs and time.monotonic() - saved >= CHECKPOINT_SECONDS:
                    state.save(lesson.checkpoint)
                    saved = time.monotonic()
    network.load_state_dict(state.best)
    return network.eval(), state.history


def _learn(
    model: nn.Module, scaler: torch.amp.GradScaler, tensors: Sequence[Tensor], settings: Settings, share: float
) -> dict[str, Tensor]:
    """One pass, forward and back. `tensors` has the pixels, the targets, and then each teacher's outputs."""
    pixels, targets, *rest = tensors
    each = len(Outputs._fields)
    loss, figures = model(
        pixels, targets, [Outputs(*rest[at : at + each]) for at in range(0, len(rest), each)], settings
    )
    scaler.scale(loss * share).backward()
    return figures


def _epoch(
    lesson: Lesson,
    model: nn.Module,
    learn: Callable[..., dict[str, Tensor]],
    state: State,
    epoch: int,
    advance: Callable[[int], Any],
) -> dict[str, Any]:
    """Nothing in here waits for the GPU until the epoch is over."""
    views, device, optimizer = lesson.views, lesson.images.device, state.optimizer
    settings = replace(lesson.settings, irg=(lesson.settings.irg or 0) * _ramp(lesson.settings, state.history))
    number = _view_number(lesson, epoch)
    batches = _batches(lesson, epoch)
    steps = [batches[start : start + settings.accumulate] for start in range(0, len(batches), settings.accumulate)]
    torch.manual_seed(int(np.random.SeedSequence([settings.seed, epoch, device.rank]).generate_state(1)[0]))
    sums: dict[str, Any] = defaultdict(float)
    model.train()
    for step, passes in enumerate(steps):
        done = (epoch + (step + 0.5) / len(steps)) / (settings.epochs or 1)
        for group in optimizer.param_groups:
            group["lr"] = group["peak"] * min(done / WARM_UP, (1 + math.cos(math.pi * done)) / 2)
        for batch in passes:
            rows = batch[device.rank :: device.ranks]
            drawn = views.draw(rows, number)
            tensors = [views.render(lesson.images, drawn), device.put(views.targets(drawn))]
            tensors += [values for teacher in lesson.teachers for values in teacher.outputs(rows, number)]
            with model.no_sync() if device.ranks > 1 and batch is not passes[-1] else nullcontext():
                figures = learn(tensors, settings, len(rows) * device.ranks / sum(map(len, passes)))
            for name, value in figures.items():
                sums[name] += value * (len(rows) * device.ranks / len(batch) / len(batches))
            advance(1)
        state.scaler.step(optimizer)
        state.scaler.update()
        optimizer.zero_grad(set_to_none=not device.cuda)  # a replayed pass adds to the gradients where they are
    device.average(list(sums.values()))
    record = {"epoch": epoch + 1, **{name: float(value) for name, value in sums.items()}}
    return record | {"lr": optimizer.param_groups[0]["lr"]} | ({"irg": settings.irg} if "loss_irg" in sums else {})


def _view_number(lesson: Lesson, epoch: int) -> int:
    """Stored views come round again; without a store, every epoch has fresh ones."""
    return epoch % lesson.settings.views if lesson.teachers and lesson.settings.views else epoch


def _batches(lesson: Lesson, epoch: int) -> list[np.ndarray]:
    """Every row, in batches of one size, since a GPU compiles kernels for each size. A few come twice to fill up."""
    order = np.random.default_rng([lesson.settings.seed, epoch]).permutation(lesson.rows)
    count = min(math.ceil(len(order) / lesson.settings.batch_size), len(order) // (2 * lesson.images.device.ranks))
    if not count:
        raise KdedgeError(f"{len(order)} training images are too few: each rank needs two.")
    return list(np.resize(order, (count, math.ceil(len(order) / count))))


def _settling(lesson: Lesson, epoch: int) -> Iterator[Tensor]:
    device = lesson.images.device
    for batch in _batches(lesson, epoch)[:SETTLING_BATCHES]:
        yield lesson.views.render(lesson.images, lesson.views.draw(batch[device.rank :: device.ranks], epoch))


def _ramp(settings: Settings, history: History) -> float:
    """The IRG weight's factor. It steps up each time validation has not improved for a sixth of the epochs."""
    patience, best, waited, stalls = max(3, (settings.epochs or 1) // 6), math.inf, 0, 0
    for record in history if settings.irg_ramp else ():
        best, waited = (record["val_error"], 0) if record["val_error"] < best else (best, waited + 1)
        if waited == patience:
            stalls, waited = stalls + 1, 0
    return IRG_RAMP[min(stalls, len(IRG_RAMP) - 1)]
