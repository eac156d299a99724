"""`kdedge shrink`: search, choose, and write the winner as an ordinary run."""

import logging
import time
from pathlib import Path
from typing import Any

from kdedge.data.cache import load_pixels
from kdedge.distill import folder as folders
from kdedge.distill.course import Course
from kdedge.distill.device import Device
from kdedge.distill.plan import write_run
from kdedge.distill.settings import Settings
from kdedge.distill.summary import summarise_run
from kdedge.errors import KdedgeError
from kdedge.export.bundling import calibration_images, write_bundle
from kdedge.export.qdq import Quantiser
from kdedge.files import PathLike, blaming, read_versioned, sha256, write_bytes, write_json
from kdedge.model import scores
from kdedge.model.graph import graph_logits, to_onnx
from kdedge.model.run import RECORD, SHRINK, SUMMARY, Run, history_file, logits_file, weights_file
from kdedge.report.searches import draw_shrink
from kdedge.shrink.choice import Goal, estimate
from kdedge.shrink.search import Entry, Search
from kdedge.stats import upper_bound

log = logging.getLogger(__name__)
SEARCH_SHARE = 0.8  # of the budget; the rest is for the table's references and the final scores
INT8_DROP = 0.5  # points that INT8 in every layer may lose before quantisation-aware training is tried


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
) -> Run:
    """`budget` is in minutes. `timings` is what `kdedge time` measured on the bundles that `for_device` wrote."""
    started = time.monotonic()
    source, folder = Run(run), Path(out)
    settings = Settings(**source.settings)
    goal = Goal(1.0 if max_drop is None and target_fps is None else max_drop, target_fps)
    if not ((goal.max_drop or 0) >= 0 and (target_fps is None or target_fps > 0) and budget >= 0):
        raise KdedgeError("--max-drop and --budget cannot be negative, and --target-fps must be above 0.")
    if source.folder.resolve().is_relative_to(folder.resolve()):
        raise KdedgeError(f"{folder} holds the run to shrink. Write the new run to another folder.")
    origin = sha256(weights_file(source.folder, source.best_role()).read_bytes())
    resume = resume or timings is not None
    with folders.owning(folder, resume, overwrite):
        _begin(folder, origin, resume, overwrite)
        search = Search(Course(source, settings, Device(amp=settings.amp, alone=True)), folder / "search")
        if timings is None:
            search.walk(goal, started + 60 * budget * SEARCH_SHARE)
            search.polish(goal, started + 60 * budget * SEARCH_SHARE)
            search.add_references(started + 60 * budget)
            search.retime()
        timed_on = "this CPU" if timings is None else _take_timings(search, timings)
        choice = estimate(search.field(), goal)
        winner = search.candidates[choice.pop("winner")]
        if int8 and _int8_loss(search, winner) > INT8_DROP:
            tuned = search.quantisation_aware(winner)
            if tuned["val_acc"] >= winner["val_acc"] - INT8_DROP:
                winner = tuned | {"latency_ms": winner["latency_ms"]}
            else:
                log.warning("Quantisation-aware training cost accuracy, so the model is kept as it was.")
        if for_device:
            for entry in search.candidates:
                write_bundle(
                    source, entry["name"], search.network(entry["name"]), folder / "candidates" / entry["name"]
                )
        shown = search.entries.values() if timings is None else search.candidates
        table = [{key: value for key, value in entry.items() if key != "history"} for entry in shown]
        record = {"format": 1, "origin": origin, **goal._asdict(), **choice, "chosen": winner["name"], "models": table}
        record |= {"timed_on": timed_on, "findings": _findings(search.candidates[0], winner, goal, choice, timed_on)}
        write_json(folder / SHRINK, record)
        write_bytes(folder / "shrink.png", draw_shrink(record))
        return _adopt(search, winner, folder)


def _begin(folder: Path, origin: str, resume: bool, overwrite: bool) -> None:
    begun = (folder / SHRINK).exists()
    if begun and not (resume or overwrite):
        raise KdedgeError(f"{folder} holds a search. Add --resume to go on with it, or --overwrite to replace it.")
    if resume and (begun or (folder / RECORD).exists()):
        if not begun or read_versioned(folder / SHRINK, 1).get("origin") != origin:
            raise KdedgeError(f"Cannot resume {folder}: it was not shrunk from this run.")
    else:
        folders.empty(folder)
        write_json(folder / SHRINK, {"format": 1, "origin": origin})


def _take_timings(search: Search, path: PathLike) -> str:
    measured = read_versioned(path, 1)
    with blaming(path):
        missing = [entry["name"] for entry in search.candidates if entry["graph"] not in measured["latency_ms"]]
        if missing or not search.candidates:
            raise KdedgeError(f"{path} does not time this search's candidates. Use --for-device, then `kdedge time`.")
        for entry in search.candidates:
            entry["latency_ms"] = float(measured["latency_ms"][entry["graph"]])
        return str(measured["device"])


def _int8_loss(search: Search, entry: Entry) -> float:
    run, network = search.run, search.network(entry["name"])
    quantiser = Quantiser(to_onnx(network, run.classes), calibration_images(run, network))
    logits = graph_logits(
        quantiser.graph(quantiser.layers), load_pixels(run.root, run.split("val"), network.preprocess)
    )
    return entry["val_acc"] - scores.accuracy(logits, search.course.labels("val"))


def _findings(start: Entry, winner: Entry, goal: Goal, choice: dict[str, Any], timed_on: str) -> list[str]:
    rate = f"{1000 / winner['latency_ms']:,.0f} FPS on {timed_on}"
    found = (
        [] if choice["met"] else [f"No candidate reaches {goal.target_fps:g} FPS within the goal. This is the nearest."]
    )
    if choice["drop"] is None:
        return [*found, f"The {winner['name']} is kept, at {rate}: no candidate suits the goal better."]
    found.append(
        f"Chose {winner['name']}: {rate}, {start['latency_ms'] / winner['latency_ms']:.1f} times the {start['name']}."
    )
    for name, title in (("drop", "loss of accuracy"), ("added_escapes", "rise in the escape rate")):
        if choice[name]:
            found.append(
                "Estimated {} on new images: {points:+.1f} points, 95% interval {low:+.1f} to {high:+.1f}.".format(
                    title, **choice[name]
                )
            )
    parts = choice["defective_parts"]
    if parts and goal.max_drop is not None and upper_bound(0, parts) > goal.max_drop:
        found.append(
            f"{parts} defective validation parts are too few to tell whether escapes hold within the limit of "
            f"{goal.max_drop:g}. Gate the new model with --max-escape."
        )
    return found


def _adopt(search: Search, winner: Entry, folder: Path) -> Run:
    """The source's teachers and the winner. Its baseline is another network altogether, and is left out."""
    source, spec = search.run, search.network(winner["name"]).preprocess
    for path in (folder / SUMMARY, *(logits_file(folder, "student", split) for split in ("val", "test"))):
        path.unlink(missing_ok=True)
    copies = {weights_file(folder, "student"): weights_file(search.folder, winner["name"])}
    for role in source.teacher_roles:
        copies |= {place(folder, role): place(source.folder, role) for place in (weights_file, history_file)}
        copies |= {
            logits_file(folder, role, split): logits_file(source.folder, role, split) for split in ("val", "test")
        }
    for target, origin in copies.items():
        if origin.exists():
            write_bytes(target, origin.read_bytes())
    write_json(history_file(folder, "student"), winner["history"])
    settings = source.settings | {"size": f"{spec.width}x{spec.height}", "baseline": False}
    inputs = source.record["inputs"] | {"student": spec._asdict()}
    write_run(folder, source.samples, source.record | {"settings": settings, "inputs": inputs})
    run = Run(folder)
    summarise_run(Course(run, Settings(**run.settings), search.course.device))
    return run
