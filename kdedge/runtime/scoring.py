"""A model's answers against the truth: the figures that calibration, the gate, `compare` and the page all use."""

from collections import defaultdict
from typing import Any, Dict, List, NamedTuple, Optional, Sequence

import numpy as np

from kdedge.errors import KdedgeError
from kdedge.files import PathLike, as_text, read_versioned
from kdedge.runtime.decision import Prediction
from kdedge.stats import rate

REPORT_FORMAT = 1
PAGE_MARK = '<meta name="generator" content="kdedge gate">'  # by which the gate knows an earlier report's page
TRADE_POINTS = 200


class Answer(NamedTuple):
    path: str
    hash: str  # of the pixels
    part: str  # shared by the photos of one part, and by exact copies
    truth: str  # may be a kind of defect that the model does not know
    label: Optional[str]
    probability: Optional[float]  # of the label
    not_good: Optional[float]
    accepted: Optional[bool]
    reason: Optional[str]


def answer(path: str, pixel_hash: str, part: Optional[str], truth: str, prediction: Prediction) -> Answer:
    """Without a `part`, the picture is a part of its own."""
    label, probabilities, accepted, not_good, reason = prediction
    probability = None if label is None else probabilities[label]
    return Answer(path, pixel_hash, part or pixel_hash[:16], truth, label, probability, not_good, accepted, reason)


def read_report(path: PathLike) -> Dict[str, Any]:
    report = read_versioned(path, REPORT_FORMAT)
    if "answers" not in report:
        raise KdedgeError(f"{as_text(path)} is not a report. `kdedge bench --report FILE` writes one.")
    return report


def misjudged(entry: Answer, good: Sequence[str]) -> bool:
    """An escape or a false reject; for a model without good classes, a wrong label."""
    return entry.accepted != (entry.truth in good) if good else entry.label != entry.truth


def score(
    answers: Sequence[Answer],
    classes: Sequence[str],
    good: Sequence[str],
    confidence: float = 95.0,
    kinds: Sequence[str] = (),
) -> Dict[str, Any]:
    """The accuracy half of a report.

    A kind of defect outside `classes` is scored on accept or reject alone. `kinds` are listed even without an image.
    """
    index = {name: at for at, name in enumerate(classes)}
    known = [entry for entry in answers if entry.truth in index]
    defective = [entry for entry in answers if entry.truth not in good]
    sound = [entry for entry in answers if entry.truth in good]
    by_class: Dict[str, List[Answer]] = defaultdict(list)
    confusion = [[0] * len(classes) for _ in classes]
    for entry in answers:
        by_class[entry.truth].append(entry)
        if entry.truth in index and entry.label is not None:
            confusion[index[entry.truth]][index[entry.label]] += 1

    def decisions(entries: Sequence[Answer]) -> Optional[Dict[str, Any]]:
        wrong = [misjudged(entry, good) for entry in entries]
        return rate(wrong, [entry.part for entry in entries], confidence)._asdict() if good else None

    def figures(name: str) -> Dict[str, Any]:
        own = by_class[name]
        return {
            "name": name,
            "images": len(own),
            "recall": 100 * confusion[index[name]][index[name]] / len(own) if own and name in index else None,
            "escape": None if name in good else decisions(own),
            "false_reject": decisions(own) if name in good else None,
        }

    wrong = rate([entry.label != entry.truth for entry in known], [entry.part for entry in known], confidence)
    unfamiliar = [entry for entry in answers if entry.reason and entry.label is not None]
    return {
        "classes": list(classes),
        "good": list(good),
        "images": len(answers),
        "accuracy": None if wrong.observed is None else round(100 - wrong.observed, 9),
        "wrong_label": wrong._asdict(),
        "escape": decisions(defective),
        "false_reject": decisions(sound),
        "per_class": [figures(name) for name in [*classes, *sorted({*by_class, *kinds} - set(classes))]],
        "confusion": confusion,
        "unfamiliar": len(unfamiliar),
        "invalid": sum(entry.label is None for entry in answers),
        "trade": _trade(defective, sound) if defective and sound else [],
    }


def _trade(defective: Sequence[Answer], sound: Sequence[Answer]) -> List[Dict[str, float]]:
    """Escapes and false rejects as the threshold goes from 0 to 1. An unfamiliar frame is rejected at any."""
    bad, good = (np.sort([e.not_good or 0.0 for e in entries if not e.reason]) for entries in (defective, sound))
    thresholds = np.unique(np.concatenate([[0.0, 1.0], _thinned(bad), _thinned(good)]))
    escapes = 100 * np.searchsorted(bad, thresholds, "right") / len(defective)
    rejects = 100 - 100 * np.searchsorted(good, thresholds, "right") / len(sound)
    return [
        {"threshold": threshold, "escape": escape, "false_reject": reject}
        for threshold, escape, reject in zip(thresholds.tolist(), escapes.tolist(), rejects.tolist())
    ]


def _thinned(scores: np.ndarray) -> np.ndarray:
    """Every score of a small set. Of a large one, all at either end, where a line works, and fewer between."""
    if len(scores) <= TRADE_POINTS:
        return scores
    ranks = np.geomspace(1, len(scores) / 2, TRADE_POINTS // 2).astype(int)
    return scores[np.concatenate([ranks - 1, -ranks])]
