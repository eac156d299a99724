"""`kdedge shrink`: search, choose, and write the winner as an ordinary run."""

import logging
import time
from dataclasses import replace
from pathlib import Path

from kdedge.data import cache
from kdedge.data.cache import load_pixels
from kdedge.distill.datamodule import DataModule
from kdedge.distill.device import Device
from kdedge.distill.summary import summarise_run
from kdedge.edge import measures
from kdedge.edge.bundle import GRAPHS, Bundle
from kdedge.edge.images.names import SPLITS
from kdedge.errors import KdedgeError
from kdedge.export.bundling.photos import training_pixels
from kdedge.export.bundling.qdq import Quantiser
from kdedge.export.bundling.stage import write_bundle
from kdedge.files import PathLike, blaming, read_versioned, sha256, write_bytes, write_json
from kdedge.models.graph import graph_logits, to_onnx
from kdedge.outputs import require_apart, require_outside
from kdedge.records import dump
from kdedge.report.searches import draw_shrink
from kdedge.runs import folder as folders
from kdedge.runs.run import RECORD, SHRINK, SUMMARY, Run, history_file, logits_file, weights_file, write_run
from kdedge.runs.shrinking import Model, SearchRecord, read_search
from kdedge.shrink.choice import Choice, Goal, estimate
from kdedge.shrink.search import Search
from kdedge.stats import upper_bound

log = logging.getLogger(__name__)
SEARCH_SHARE = 0.8  # of the budget; the rest is for the table's references and the final scores
INT8_DROP = 0.5  # points that INT8 in every layer may lose before quantisation-aware training is tried


@cache.in_use()
def shrink(
    run: PathLike,
    out: PathLike,
    max_drop: float | None = None,
    target_fps: float | None = None,
    budget: float = 30,
    int8: bool = False,
    for_device: bool = False,
    timings: PathLike | None = None,
    resume: bool = False,
    overwrite: bool = False,
    device: str | None = None,
) -> Run:
    """`budget` is in minutes. `timings` is what `kdedge time` measured on the bundles that `for_device` wrote.

    Unless `device` says otherwise, a run that was kept to the CPU stays there.
    """
    started = time.monotonic()
    source, folder = Run(run), Path(out)
    settings = source.settings
    goal = Goal(1.0 if max_drop is None and target_fps is None else max_drop, target_fps)
    if not ((goal.max_drop or 0) >= 0 and (target_fps is None or target_fps > 0) and budget >= 0):
        raise KdedgeError("--max-drop and --budget cannot be negative, and --target-fps must be above 0.")
    require_outside(folder, [source.folder], "the run to shrink")
    require_apart(folder, source.source, settings.images, settings.unlabelled)
    device = device or ("cpu" if settings.device == "cpu" else "auto")
    source.require_validates("shrink")
    origin = sha256(weights_file(source.folder, source.best_role()).read_bytes())
    resume = resume or timings is not None
    with folders.owning(folder, resume, overwrite):
        _begin(folder, source, origin, resume, overwrite)
        search = Search(DataModule(source, settings, Device(device, settings.amp, alone=True)), folder / "search")
        if timings is None:
            search.retime()  # a resumed search may find the machine otherwise loaded
            search.walk(goal, started + 60 * budget * SEARCH_SHARE)
            search.polish(goal, started + 60 * budget * SEARCH_SHARE)
            search.add_references(started + 60 * budget)
            search.retime()
        timed_on = "this CPU" if timings is None else _take_timings(search, timings, folder / "candidates")
        choice = estimate(search.outcomes(), goal)
        winner = search.candidates[choice.winner]
        if int8 and _int8_loss(search, winner) > INT8_DROP:
            tuned = search.quantisation_aware(winner)
            if tuned.val_acc >= winner.val_acc - INT8_DROP:
                winner = tuned._replace(latency_ms=winner.latency_ms)
            else:
                log.warning("Quantisation-aware training cost accuracy, so the model is kept as it was.")
        if for_device:
            for entry in search.candidates:
                write_bundle(source, entry.name, search.network(entry.name), folder / "candidates" / entry.name)
        shown = search.entries.values() if timings is None else search.candidates
        table = [entry._replace(history=[]) for entry in shown]
        findings = _findings(search.candidates[0], winner, goal, choice, timed_on)
        record = SearchRecord(
            origin, goal.max_drop, goal.target_fps, *choice[1:], winner.name, table, timed_on, findings
        )
        write_json(folder / SHRINK, dump(record))
        write_bytes(folder / "shrink.png", draw_shrink(record))
        return _adopt(search, winner, folder)


def _begin(folder: Path, source: Run, origin: str, resume: bool, overwrite: bool) -> None:
    begun = (folder / SHRINK).exists()
    if begun and not (resume or overwrite):
        raise KdedgeError(f"{folder} holds a search. Add --resume to go on with it, or --overwrite to replace it.")
    if resume and (begun or (folder / RECORD).exists()):
        if not begun or read_search(folder).origin != origin:
            raise KdedgeError(f"Cannot resume {folder}: it was not shrunk from this run.")
    else:
        folders.empty(folder, len(source.teacher_roles))
        write_json(folder / SHRINK, dump(SearchRecord(origin)))


def _take_timings(search: Search, path: PathLike, bundles: Path) -> str:
    measured = read_versioned(path, 1)
    graphs = {each.name: Bundle(each).files[GRAPHS["fp32"]] for each in bundles.glob("[!.]*")}
    with blaming(path):
        missing = [entry.name for entry in search.candidates if graphs.get(entry.name) not in measured["latency_ms"]]
        if missing or not search.candidates:
            raise KdedgeError(f"{path} does not time this search's candidates. Use --for-device, then `kdedge time`.")
        for entry in search.candidates:
            search.entries[entry.name] = entry._replace(latency_ms=float(measured["latency_ms"][graphs[entry.name]]))
        return str(measured["device"])


def _int8_loss(search: Search, entry: Model) -> float:
    run, network = search.run, search.network(entry.name)
    quantiser = Quantiser(to_onnx(network, run.classes), training_pixels(run, network.preprocess))
    logits = graph_logits(
        quantiser.graph(quantiser.layers), load_pixels(run.root, run.split("val"), network.preprocess)
    )
    return entry.val_acc - measures.accuracy(logits, search.data_module.run.labels("val"))


def _findings(start: Model, winner: Model, goal: Goal, choice: Choice, timed_on: str) -> list[str]:
    rate = f"{1000 / winner.latency_ms:,.0f} FPS on {timed_on}"
    found = (
        [] if choice.met else [f"No candidate reaches {goal.target_fps:g} FPS within the goal. This is the nearest."]
    )
    if choice.drop is None:
        return [*found, f"The {winner.name} is kept, at {rate}: no candidate suits the goal better."]
    found.append(f"Chose {winner.name}: {rate}, {start.latency_ms / winner.latency_ms:.1f} times the {start.name}.")
    for change, title in ((choice.drop, "loss of accuracy"), (choice.added_escapes, "rise in the escape rate")):
        if change:
            span = f"{change.points:+.1f} points, 95% interval {change.low:+.1f} to {change.high:+.1f}"
            found.append(f"Estimated {title} on new images: {span}.")
    parts = choice.defective_parts
    if parts and goal.max_drop is not None and upper_bound(0, parts) > goal.max_drop:
        found.append(
            f"{parts} defective validation parts are too few to tell whether escapes hold within the limit of "
            f"{goal.max_drop:g}. Gate the new model with --max-escape."
        )
    return found


def _adopt(search: Search, winner: Model, folder: Path) -> Run:
    """The source's teachers and the winner. Its baseline is another network altogether, and is left out."""
    source, preprocess = search.run, search.network(winner.name).preprocess
    for path in (folder / SUMMARY, *(logits_file(folder, "student", split) for split in SPLITS)):
        path.unlink(missing_ok=True)
    copies = {weights_file(folder, "student"): weights_file(search.folder, winner.name)}
    for role in source.teacher_roles:
        copies |= {place(folder, role): place(source.folder, role) for place in (weights_file, history_file)}
        copies |= {
            logits_file(folder, role, split): logits_file(source.folder, role, split) for split in ("val", "test")
        }
    for target, origin in copies.items():
        if origin.exists():
            write_bytes(target, origin.read_bytes())
    write_json(history_file(folder, "student"), winner.history)
    settings = replace(source.settings, size=preprocess.size, baseline=False)
    inputs = source.record.inputs._replace(student=preprocess)
    write_run(folder, source.samples, source.record._replace(settings=settings, inputs=inputs), source.memory())
    run = Run(folder)
    summarise_run(DataModule(run, run.settings, search.data_module.device))
    return run
