"""Walk from a run's model towards ever faster ones, one move at a time, re-distilling each from the stored outputs."""

import copy
import logging
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
import torch

from kdedge.data.cache import load_pixels
from kdedge.distill.datamodule import DataModule
from kdedge.distill.dense import Dense
from kdedge.distill.evaluation import evaluate
from kdedge.distill.loop import train
from kdedge.distill.store import Teacher
from kdedge.edge import measures
from kdedge.edge.decision import Output
from kdedge.edge.images.decode import read_image
from kdedge.export.bundling import compat
from kdedge.export.bundling.calibrate import calibrate
from kdedge.export.bundling.photos import training_pixels
from kdedge.export.bundling.qdq import Quantiser
from kdedge.export.bundling.stage import require_parsable
from kdedge.files import read_json, write_array, write_json
from kdedge.models.graph import graph_logits, latencies, to_onnx
from kdedge.models.network import Network
from kdedge.models.shallow import trunk
from kdedge.models.storage import load_network, save_network
from kdedge.records import dump, load
from kdedge.runs.run import History, logits_file, weights_file
from kdedge.runs.shrinking import Model
from kdedge.shrink.choice import Candidates, Goal, choose, drops
from kdedge.shrink.moves import MOVES, narrower
from kdedge.shrink.qat import back_to_float, simulate_int8

log = logging.getLogger(__name__)

WORTHWHILE = 0.93  # a move must bring the time down to this share, or it is not trained
LONGER, LONGER_TIMES, LONGER_RATE = "trained longer", 4, 3
FAIR_PRICE = 0.1  # of the error, for half the time: after a move that costs less, the others are not tried
OVERSHOOT = 2.0  # points past the limit at which a path ends: one unlucky step should not


class Search:
    """What is found goes to `folder` at once, so a search goes on where an earlier one stopped."""

    def __init__(self, data_module: DataModule, folder: Path) -> None:
        self.data_module, self.run, self.folder = data_module, data_module.run, folder
        folder.mkdir(exist_ok=True)
        self._index = folder / "index.json"
        self.entries = load(dict[str, Model], read_json(self._index) if self._index.exists() else {})
        self._frame = read_image(self.run.path(self.run.split("val")[0]))
        self._labels = data_module.run.labels("val")

    @cached_property
    def _teachers(self) -> Sequence[Teacher]:
        return self.data_module.teachers(self.data_module.settings)

    @property
    def candidates(self) -> list[Model]:
        return [entry for entry in self.entries.values() if entry.candidate]

    def network(self, name: str) -> Network:
        return load_network(weights_file(self.folder, name))

    def outcomes(self) -> Candidates:
        names = [entry.name for entry in self.candidates]
        logits = [np.load(logits_file(self.folder, name, "val")) for name in names]
        return Candidates(
            [names.index(forebear) if forebear else None for forebear in map(self._forebear, self.candidates)],
            np.array([entry.latency_ms for entry in self.candidates]),
            np.array([each.argmax(1) != self._labels for each in logits]),
            self._accepted(logits),
            np.array([entry.val_error for entry in self.candidates]),
            self.run.rule.defective(self._labels),
            [sample.part for sample in self.run.split("val")],
        )

    def _accepted(self, logits: list[np.ndarray]) -> np.ndarray:
        """Each at thresholds of its own, which reject about as many good parts as the run's own model will.

        At any one threshold, chance moves the escapes by several points. So this is the share of them that accept.
        """
        rule, parts = self.run.rule, [sample.part for sample in self.run.split("val")]
        good = ~rule.defective(self._labels)
        if not (rule.good and good.any()):
            return np.zeros((len(logits), len(good)))
        own = calibrate(Output(logits[0]), self._labels, parts, rule).val
        scores = np.array([rule.scores(each) for each in logits])
        rejects = np.linspace(0.5, 1.5, 21) * own.false_rejects
        thresholds = np.sort(scores[:, good], axis=1)[:, (own.good - 1 - rejects.round().astype(int)).clip(0)]
        return (scores[:, :, None] <= thresholds[:, None]).mean(2)

    def _forebear(self, entry: Model) -> str | None:
        """The next larger network on the entry's path that was trained as long as it was, or else the run's own."""
        if entry.move != LONGER:
            return entry.parent
        above = self._parent(self._parent(entry))
        while above.parent and not self._made(above, LONGER):
            above = self._parent(above)
        return [*self._made(above, LONGER), above][0].name

    def _parent(self, entry: Model) -> Model:
        return self.entries[entry.parent or entry.name]

    def _made(self, parent: Model, move: str) -> list[Model]:
        return [entry for entry in self.candidates if (entry.parent, entry.move) == (parent.name, move)]

    def _out_of_time(self, deadline: float, trainings: int = 1) -> bool:
        """Whether that many more trainings like the latest would pass the deadline."""
        latest = [entry.seconds for entry in self.candidates if entry.move != LONGER][-3:]
        spent = time.monotonic() + trainings * max(latest) > deadline
        if spent:
            log.info("The time budget is spent. With --resume the search goes on.")
        return spent

    def walk(self, goal: Goal, deadline: float) -> None:
        """Go on from each network by the move that buys its speed most cheaply.

        A move is taken to cost what it did last time until it is tried again, and one that lost too much never is.
        """
        role = self.run.best_role()
        if role not in self.entries:
            require_parsable(to_onnx(self.run.network(role), self.run.classes), f"The {role}")
            self._record(role, self.run.network(role), candidate=True, history=self.run.history(role))
        untried = FAIR_PRICE * self.entries[role].val_error
        current, prices = self.entries[role], dict.fromkeys(MOVES, untried)
        children: dict[str, Model] = {}  # of the current network, by move
        while prices and not (
            goal.target_fps and choose(self.outcomes(), goal)[1] and 1000 / current.latency_ms >= goal.target_fps
        ):
            move = min(prices, key=prices.__getitem__)
            if prices[move] == math.inf:  # no move applies
                return
            if move in children:
                current, children = children[move], {}
                prices = {name: untried if price == math.inf else price for name, price in prices.items()}
                continue
            known = self._made(current, move)
            if not known and self._out_of_time(deadline):
                return
            prices[move] = math.inf
            for child in known or self._try(current, move):
                children[move], prices[move] = child, _price(current, child)
                lost = drops(self.outcomes())[0][self.candidates.index(child)]
                if goal.max_drop is not None and lost > goal.max_drop + OVERSHOOT:
                    del prices[move]

    def polish(self, goal: Goal, deadline: float) -> None:
        """Train near misses for longer: first those that buy their speed most cheaply."""
        while True:
            candidates, start = self.outcomes(), self.candidates[0]
            winner, lost = choose(candidates, goal)[0], drops(candidates)[0]
            if goal.target_fps:
                useful = (1000 / candidates.latency_ms >= goal.target_fps) & (lost <= lost[winner] + OVERSHOOT)
            else:
                faster = candidates.latency_ms < WORTHWHILE * candidates.latency_ms[winner]
                useful = faster & (lost <= (goal.max_drop or 0) + OVERSHOOT)
            waiting = [
                each
                for each in compress(self.candidates, useful)
                if each.move in MOVES and not self._made(each, LONGER)
            ]
            if not waiting or self._out_of_time(deadline, LONGER_TIMES):
                return
            entry = min(waiting, key=partial(_price, start))
            self._retrain(entry, LONGER, self.network(entry.name))

    def _try(self, parent: Model, move: str) -> list[Model]:
        before = self.network(parent.name)
        network = MOVES[move](before, self.run)
        if network is None:
            return []
        graphs = [(to_onnx(each, self.run.classes), each.preprocess) for each in (before, network)]
        was, now = latencies(graphs, self._frame)
        if now > WORTHWHILE * was or compat.problems(graphs[1][0]):
            return []
        return [self._retrain(parent, move, network, now / was)]

    def _retrain(self, parent: Model, move: str, network: Network, share: float = 1) -> Model:
        """`share` is of the parent's time, side by side: after the training the machine may be busier or quieter."""
        name, settings, started = f"candidate{len(self.candidates):02}", self.data_module.settings, time.monotonic()
        epochs = max(1, settings.epochs // 2) * (LONGER_TIMES if move == LONGER else 1)
        frozen = 0 if move in ("narrower", "plainer") else min(settings.freeze, max(0, len(trunk(network.body)) - 3))
        # A small network is short of training, not of images, so it takes a higher rate than the run's own.
        rate = settings.lr * (LONGER_RATE if move == LONGER else 1)
        network, history = self._tune(name, partial(copy.deepcopy, network), epochs, frozen, lr=rate)
        seconds = round(time.monotonic() - started, 1)
        made: dict[str, Any] = {"history": history, "parent": parent.name, "move": move, "seconds": seconds}
        return self._record(name, network, latency_ms=share * parent.latency_ms, candidate=True, **made)

    def _tune(
        self, name: str, make: Callable[[], Network], epochs: int, freeze: int, **more: Any
    ) -> tuple[Network, History]:
        settings = replace(self.data_module.settings, epochs=epochs, freeze=freeze, **more)
        start = make()
        dense = self.data_module.dense(start.preprocess, settings) if start.has_map else Dense()
        job = self.data_module.job(
            name, lambda: [make()], start.preprocess, settings, teachers=self._teachers, dense=dense
        )
        return train(job)

    def quantisation_aware(self, entry: Model) -> Model:
        """The entry's network, fine-tuned so that it tolerates INT8."""
        name, settings = f"{entry.name}-qat", self.data_module.settings
        if name not in self.entries:
            epochs, rate = max(1, settings.epochs // 4), settings.lr / 5
            pixels = torch.tensor(training_pixels(self.run, self.network(entry.name).preprocess, 32)).float()
            rounding = simulate_int8(self.network(entry.name), pixels)
            network, history = self._tune(name, lambda: rounding, epochs, settings.freeze, lr=rate, amp="off")
            self._record(name, back_to_float(network), history=history, parent=entry.name, move="qat")
        return self.entries[name]

    def add_references(self, deadline: float) -> None:
        """The run's other networks, and if there is time the two usual ways to speed up a teacher, for the table."""
        for role, network in self.run.summary().networks.items():
            if role not in self.entries and network.latency_ms:
                self._record(role, self.run.network(role), logits=self.run.logits(role, "val"), keep=False)
        if "teacher" not in self.entries or time.monotonic() >= deadline:
            return
        teacher = self.run.network("teacher")
        if "teacher-int8" not in self.entries:
            quantiser = Quantiser(to_onnx(teacher, self.run.classes), training_pixels(self.run, teacher.preprocess, 32))
            graph = quantiser.graph(quantiser.layers)
            logits = graph_logits(graph, load_pixels(self.run.root, self.run.split("val"), teacher.preprocess))
            self._record("teacher-int8", teacher, graph=graph, logits=logits, keep=False)
        if "teacher-pruned" not in self.entries and (pruned := narrower(teacher, self.run)):
            network, _ = self._tune("teacher-pruned", partial(copy.deepcopy, pruned), 1, 0)
            self._record("teacher-pruned", network, keep=False)

    def retime(self) -> None:
        """Time all candidates side by side, so that the choice does not rest on timings taken minutes apart."""
        networks = [self.network(entry.name) for entry in self.candidates]
        graphs = [(to_onnx(network, self.run.classes), network.preprocess) for network in networks]
        for entry, milliseconds in zip(self.candidates, latencies(graphs, self._frame)):
            self.entries[entry.name] = entry._replace(latency_ms=milliseconds)

    def _record(
        self,
        name: str,
        network: Network,
        graph: bytes | None = None,
        logits: Any = None,
        keep: bool = True,
        latency_ms: float | None = None,
        **more: Any,
    ) -> Model:
        preprocess, graph = network.preprocess, graph or to_onnx(network, self.run.classes)
        if logits is None:
            logits = evaluate(network, self.data_module.images("val", preprocess))
        if keep:
            save_network(weights_file(self.folder, name), network)
            write_array(logits_file(self.folder, name, "val"), logits)
        self.entries[name] = entry = Model(
            name=name,
            input=preprocess.size,
            parameters=network.parameter_count,
            size_mb=len(graph) / 1e6,
            latency_ms=latency_ms or latencies([(graph, preprocess)], self._frame)[0],
            val_acc=measures.accuracy(logits, self._labels),
            val_error=measures.selection_error(logits, self._labels),
            **more,
        )
        write_json(self._index, dump(self.entries))
        log.info("%s: %.1f%% on validation images, %.2f ms", name, entry.val_acc, entry.latency_ms)
        return entry


def _price(parent: Model, child: Model) -> float:
    """Added error for each halving of the time. The small constant makes speed decide where the error is level."""
    added = max(0.0, child.val_error - parent.val_error) + 0.02 * parent.val_error
    return added / max(1e-3, math.log2(parent.latency_ms / child.latency_ms))
