"""One self-contained HTML page, for a run or for a gate's report."""

import base64
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Optional

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined, TemplateError

from kdedge import wording
from kdedge.edge.backends.onnx_backend import OnnxBackend
from kdedge.edge.bundle import GRAPHS, Bundle
from kdedge.edge.decision import THRESHOLD
from kdedge.edge.images.pixels import Preprocess
from kdedge.edge.measures import Answer, Scores, score
from kdedge.edge.report import PAGE_MARK, Report, read_report
from kdedge.edge.summary import Summary
from kdedge.errors import KdedgeError
from kdedge.files import PathLike, as_text, blaming, write_bytes
from kdedge.outputs import require_file
from kdedge.report import plots
from kdedge.report.mistakes import MAPS_SHOWN, SHOWN, illustrate, right_rejects, small_photo, worst
from kdedge.runs.answers import Forward, forward_of, stored_answers
from kdedge.runs.doubts import doubts
from kdedge.runs.run import DOUBTS, ROLES, Run, is_run

log = logging.getLogger(__name__)

MATRIX_CLASSES = 14  # beyond this, the confusion matrix is a picture
DOUBTS_SHOWN = 12
Content = dict[str, Any]
Model = tuple[Forward, Preprocess]


def report(
    path: PathLike,
    run: Optional[PathLike] = None,
    out: Optional[PathLike] = None,
    *,
    bundle: Optional[PathLike] = None,
    data: Optional[PathLike] = None,
) -> Path:
    """Write the page of a run folder, with its two plots, or of a gate's JSON report. Returns the page's path.

    A report names its run, bundle and data. Pass them where it was made on another machine.
    """
    source = Path(path)
    if not is_run(source) and (source / "report.json").is_file():
        source = source / "report.json"  # as `kdedge run` lays it out
    page = Path(out) if out else source / "report.html" if source.is_dir() else source.with_suffix(".html")
    if page.suffix.lower() not in (".html", ".htm") or page.resolve() == source.resolve():
        raise KdedgeError(f"The page needs a file of its own that ends in .html, not {as_text(page)}.")
    require_file(page, "page")
    with blaming(source):
        content = _of_run(Run(source), data) if source.is_dir() else _of_gate(source, run, bundle, data)
        try:
            html = _environment().get_template("page.html").render(content)
        except TemplateError as error:
            raise ValueError(error) from None
    page.parent.mkdir(parents=True, exist_ok=True)
    write_bytes(page, html.encode("utf-8", "replace"))
    return page


def _of_run(run: Run, data: Optional[PathLike]) -> Content:
    role, split = run.best_role(), "test" if run.split("test") else "val"
    training = _training(run.summary(), run)
    for name in ("curves", "comparison"):
        if training[name]:
            write_bytes(run.folder / f"{name}.png", training[name])
    answers = stored_answers(run, role, split)
    root = str(data or run.root)
    doubtful = [each for each in doubts(run)[:DOUBTS_SHOWN] if each.probability < 0.5]
    return {
        "gate": None,
        "name": as_text(run.folder.absolute()),
        "role": role,
        "split": split,
        "doubts": [(each, small_photo(root, each.path, each.hash, run.student_input)) for each in doubtful],
        "doubts_file": DOUBTS,
        **training,
        **_quality(score(answers, run.classes, run.good), THRESHOLD, {}),
        **_pictures(answers, run.good, root, forward_of(run, role)),
    }


def _of_gate(source: Path, run: Optional[PathLike], bundle: Optional[PathLike], data: Optional[PathLike]) -> Content:
    gate = read_report(source)
    trained = _find_run(gate, source, run)
    model = _find_model(gate, source, bundle)
    roots: list[PathLike] = [data] if data else [gate.data.root, *([trained.root] if trained else [])]
    root = next((Path(root) for root in roots if Path(root).exists()), Path(roots[0]))
    timing = gate.timing
    return {
        "gate": gate,
        "doubts": [],
        "role": gate.bundle.network,
        **_training(trained.summary() if trained else gate.bundle.summary, trained),
        **_quality(gate.scores, gate.threshold or 0.0, gate.limits),
        "latency": timing and plots.latency(timing, gate.limits.get("max_latency")),
        "timeline": timing and len(timing.timeline) > 4 and plots.timeline(timing.timeline),
        **_pictures(gate.answers, gate.scores.good, str(root.parent if root.is_file() else root), model),
    }


def _pictures(answers: Sequence[Answer], good: Sequence[str], root: str, model: Optional[Model]) -> Content:
    mapped = False
    if model:
        forward, size = model
        mapped = forward(np.zeros((size.channels, size.height, size.width), np.uint8)).defect_map is not None
    mistakes = worst(answers, good, MAPS_SHOWN if mapped else SHOWN)
    sets = {
        "mistakes": sorted(mistakes[:SHOWN], key=lambda mistake: mistake.kind),
        "more_mistakes": sorted(mistakes[SHOWN:], key=lambda mistake: mistake.kind),
        "right_rejects": right_rejects(answers, good) if mapped else [],
    }
    return {name: [illustrate(each, root, model) for each in chosen] for name, chosen in sets.items()} | {
        "mapped": mapped
    }


def _find_run(gate: Report, source: Path, given: Optional[PathLike]) -> Optional[Run]:
    """The run that the bundle came from. One that has been trained again since would show another model's curves."""
    summary = gate.bundle.summary
    if given:
        run = Run(given)
        if summary not in (None, run.summary()):
            raise KdedgeError(f"The bundle in {as_text(source)} was not exported from {as_text(given)} as it is now.")
        return run
    for folder in filter(None, [gate.bundle.run, source.parent / "run"]):
        try:
            run = Run(folder)
            if run.summary() == summary:
                return run
        except KdedgeError:
            continue
    return None


def _find_model(gate: Report, source: Path, given: Optional[PathLike]) -> Optional[Model]:
    """The very release that was gated."""
    for folder in [Path(given)] if given else [Path(gate.bundle.path), source.parent / "bundle"]:
        try:
            bundle = Bundle(folder)
            if bundle.release_id(gate.precision) != gate.release_id:
                raise KdedgeError(f"{as_text(folder)} is not release {gate.release_id}, which the report is about.")
            # A CPU has no use for the half graph, and the float one looks at the same places.
            backend = OnnxBackend(bundle.read(GRAPHS["int8" if gate.precision == "int8" else "fp32"]))
        except KdedgeError:
            if given:
                raise
        else:
            return backend.infer, bundle.preprocess
    log.info("The bundle is not on this machine, so the page has no heat maps. Name it with --bundle.")
    return None


def _training(summary: Optional[Summary], run: Optional[Run]) -> Content:
    networks = summary.networks if summary else {}
    histories = {role: run.history(role) for role in ROLES if run.history(role)} if run else {}
    return {
        "networks": networks,
        "gain": summary and summary.gain,
        "findings": summary and summary.findings,
        "comparison": networks and plots.comparison(networks),
        "curves": histories and plots.curves(histories),
    }


def _quality(scores: Scores, threshold: float, limits: Content) -> Content:
    counts = np.array(scores.confusion)
    off_diagonal = counts * (1 - np.eye(len(counts), dtype=int))
    commonest = zip(*np.unravel_index(np.argsort(-off_diagonal, axis=None, kind="stable")[:10], counts.shape))
    return {
        "scores": scores,
        "threshold": threshold,
        "confidence": limits.get("confidence", 95.0),
        "trade": scores.trade and plots.trade(scores, threshold, limits),
        "matrix": len(counts) > MATRIX_CLASSES and plots.confusion(scores.confusion),
        "confused": [(row, column) for row, column in commonest if off_diagonal[row, column]],
    }


def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("kdedge.report", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals["page_mark"] = PAGE_MARK
    environment.filters.update(
        amount=wording.amount,
        inline=lambda picture, kind="png": f"data:image/{kind};base64,{base64.b64encode(picture).decode()}",
    )
    return environment
