"""What `compare` is given, read into one form: a run, a gate's report or a result log."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING, Any, Dict, List, NamedTuple, Optional, Sequence

from kdedge.edge.images.names import key
from kdedge.edge.measures import Answer, Scores, score
from kdedge.edge.report import Report, read_report
from kdedge.errors import KdedgeError
from kdedge.files import PathLike, as_text, blaming, read_json

if TYPE_CHECKING:
    from kdedge.runs.run import Run

log = logging.getLogger(__name__)

# What training scripts call an accuracy, the most telling first.
_VAL_KEYS = ("val_acc", "val_accuracy", "best_val_acc", "best_acc", "accuracy", "acc", "top1")
_TEST_KEYS = ("test_acc", "test_accuracy")
_TRAIN_KEYS = ("train_acc", "train_accuracy")


class Contender(NamedTuple):
    name: str
    figures: Dict[str, Any]
    answers: Optional[List[Answer]] = None  # on images that the model has not seen; a log has none
    classes: Sequence[str] = ()
    good: Sequence[str] = ()
    report: Optional[Report] = None
    run: Optional["Run"] = None


def read_contender(source: PathLike) -> Contender:
    path, name = Path(source), as_text(source)
    if path.is_dir() and (path / "report.json").is_file() and not (path / "run.json").is_file():
        path = path / "report.json"  # as `kdedge run` lays it out
    if path.is_dir():
        return _run(path, name)
    record = read_json(path)
    with blaming(path):
        return (
            _report(read_report(path), name) if isinstance(record, dict) and "answers" in record else _log(record, name)
        )


def share_images(entries: Sequence[Contender]) -> List[Contender]:
    """Have each run also answer the other runs' test images that none of them has seen, such as a new defect kind."""
    runs = [entry.run for entry in entries if entry.run]
    if len(runs) < 2:
        return list(entries)
    from kdedge.runs.answers import fresh_answers

    seen = [run.seen() for run in runs]
    shared = []
    for entry in entries:
        answers = list(entry.answers or ())
        for owner in runs if entry.run else ():
            known = {answer.hash for answer in answers}
            samples = [
                sample
                for sample in owner.split("test")
                if sample.pixel_hash not in known and not any(one.holds(sample.pixel_hash, sample.part) for one in seen)
            ]
            if entry.run and samples:
                answers += fresh_answers(entry.run, entry.run.best_role(), owner, samples)
        shared.append(entry._replace(answers=answers) if entry.run else entry)
    return shared


def _rates(scores: Scores) -> Dict[str, Any]:
    rates = {name: getattr(scores, name) and getattr(scores, name).observed for name in ("escape", "false_reject")}
    return {"images": scores.images, "accuracy": scores.accuracy, **rates}


def _report(report: Report, name: str) -> Contender:
    figures = {
        **{field: getattr(report, field) for field in ("verdict", "release_id", "backend", "precision")},
        "model": "{network}, {architecture}, {input}".format(**report.bundle._asdict()),
        "device": report.machine["device"],
        **_rates(report.scores),
        "fps": report.fps,
        "p99_ms": report.latency_ms and report.latency_ms.p99,
    }
    return Contender(name, figures, report.answers, report.scores.classes, report.scores.good, report=report)


def _run(folder: Path, name: str) -> Contender:
    try:
        from kdedge.runs.answers import stored_answers
        from kdedge.runs.run import Run
    except ImportError:
        raise KdedgeError(
            f"{name} is a folder. kdedge.pyz compares reports and logs; runs need the workstation."
        ) from None
    run = Run(folder)
    role, seen = run.best_role(), run.seen()
    answers = stored_answers(run, role, "test") if run.split("test") else []
    answers = [answer for answer in answers if not seen.holds(answer.hash, answer.part)]
    with blaming(folder):
        summary = run.summary().networks[role]
        figures = {
            "model": f"{role}, {summary.architecture}, {summary.input}",
            **_rates(score(answers, run.classes, run.good)),
            **{field: getattr(summary, field) for field in ("val_acc", "parameters", "size_mb", "latency_ms")},
        }
    return Contender(name, figures, answers, run.classes, run.good, run=run)


def _log(content: Any, name: str) -> Contender:
    """The best epoch of a list, by validation accuracy where there is one; or a single record."""
    records = content if isinstance(content, list) else [content]
    records = [{key(field): value for field, value in record.items()} for record in records if isinstance(record, dict)]
    val, test, train = ([_accuracy(r, keys, name) for r in records] for keys in (_VAL_KEYS, _TEST_KEYS, _TRAIN_KEYS))
    ranked = val if any(value is not None for value in val) else test
    scored = [(value, -at) for at, value in enumerate(ranked) if value is not None]
    if not scored:
        raise KdedgeError(f"{name} is not a run, a report or a result log: no record in it has val_acc or test_acc.")
    best = -max(scored)[1]
    fractions = max(value for value in val + test + train if value is not None) <= 1
    if fractions:
        log.info("%s: no accuracy is above 1, so they are read as fractions.", name)
    found = {"val_acc": val[best], "accuracy": test[best]}
    figures = {field: value * (100 if fractions else 1) for field, value in found.items() if value is not None}
    if isinstance(content, list):
        figures.update(epochs=len(records), best_epoch=records[best].get("epoch", best + 1))
    return Contender(name, figures)


def _accuracy(record: Dict[str, Any], keys: Sequence[str], name: str) -> Optional[float]:
    for field in keys:
        value = record.get(field)
        if value is not None:
            if isinstance(value, bool) or not isinstance(value, (int, float)) or not 0 <= value <= 100:
                raise KdedgeError(f"{name}: {field} is {value!r}, not an accuracy in percent or as a fraction.")
            return value
    return None
