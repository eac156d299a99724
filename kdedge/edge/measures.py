"""A model's answers against the truth, for training, calibration, the gate and the page. Rates are in percent."""

from collections import defaultdict
from typing import Dict, List, NamedTuple, Optional, Sequence

import numpy as np

from kdedge.edge.decision import DecisionRule, Prediction
from kdedge.stats import Rate, rate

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


class ClassScores(NamedTuple):
    name: str
    images: int
    recall: Optional[float]
    escape: Optional[Rate]
    false_reject: Optional[Rate]


class OperatingPoint(NamedTuple):
    threshold: float
    escape: float
    false_reject: float


class Stress(NamedTuple):
    """The validation images after one change. A defect that is then unfamiliar is rejected, and so no escape."""

    change: str
    escape: Optional[float]
    false_reject: Optional[float]
    unfamiliar: float


class Scores(NamedTuple):
    classes: List[str]
    good: List[str]
    images: int
    accuracy: Optional[float]
    wrong_label: Rate
    escape: Optional[Rate]  # None for a model without good classes
    false_reject: Optional[Rate]
    per_class: List[ClassScores]
    confusion: List[List[int]]
    unfamiliar: int
    invalid: int
    trade: List[OperatingPoint]


def answer(path: str, pixel_hash: str, part: str, truth: str, prediction: Prediction) -> Answer:
    label, probabilities, accepted, not_good, reason = prediction[:5]
    probability = None if label is None else probabilities[label]
    return Answer(path, pixel_hash, part, truth, label, probability, not_good, accepted, reason)


def is_judged(entry: Answer) -> bool:
    """Whether the model decided. A defect that was rejected for its light or format is no evidence on escapes."""
    return entry.reason is None


def misjudged(entry: Answer, good: Sequence[str]) -> bool:
    """An escape or a false reject; for a model without good classes, a wrong label."""
    return entry.accepted != (entry.truth in good) if good else entry.label != entry.truth


def one_of_each_picture(answers: Sequence[Answer], pictures: Sequence[int], good: Sequence[str]) -> List[Answer]:
    """Copies count once, by their worst answer, so that no number of them can make a rate look better."""

    def badness(entry: Answer) -> tuple:
        return entry.label is None, misjudged(entry, good), not is_judged(entry), entry.label != entry.truth

    worst: Dict[tuple, Answer] = {}
    for entry, picture in sorted(zip(answers, pictures), key=lambda pair: pair[0].path):
        worst[picture, entry.truth] = max(worst.get((picture, entry.truth), entry), entry, key=badness)
    return list(worst.values())


def score(
    answers: Sequence[Answer],
    classes: Sequence[str],
    good: Sequence[str],
    confidence: float = 95.0,
    kinds: Sequence[str] = (),
) -> Scores:
    """A kind of defect outside `classes` is scored on accept or reject alone. `kinds` are listed even if absent."""
    index = {name: at for at, name in enumerate(classes)}
    known = [entry for entry in answers if entry.truth in index]
    defective = [entry for entry in answers if entry.truth not in good and is_judged(entry)]
    sound = [entry for entry in answers if entry.truth in good]
    by_class: Dict[str, List[Answer]] = defaultdict(list)
    confusion = [[0] * len(classes) for _ in classes]
    for entry in answers:
        by_class[entry.truth].append(entry)
        if entry.truth in index and entry.label is not None:
            confusion[index[entry.truth]][index[entry.label]] += 1

    def decisions(entries: Sequence[Answer]) -> Optional[Rate]:
        wrong = [misjudged(entry, good) for entry in entries]
        return rate(wrong, [entry.part for entry in entries], confidence) if good else None

    def figures(name: str) -> ClassScores:
        own = by_class[name]
        recall = 100 * confusion[index[name]][index[name]] / len(own) if own and name in index else None
        rates = (None, decisions(own)) if name in good else (decisions(list(filter(is_judged, own))), None)
        return ClassScores(name, len(own), recall, *rates)

    wrong = rate([entry.label != entry.truth for entry in known], [entry.part for entry in known], confidence)
    unfamiliar = [entry for entry in answers if entry.reason and entry.label is not None]
    return Scores(
        classes=list(classes),
        good=list(good),
        images=len(answers),
        accuracy=None if wrong.observed is None else round(100 - wrong.observed, 9),
        wrong_label=wrong,
        escape=decisions(defective),
        false_reject=decisions(sound),
        per_class=[figures(name) for name in [*classes, *sorted({*by_class, *kinds} - set(classes))]],
        confusion=confusion,
        unfamiliar=len(unfamiliar),
        invalid=sum(entry.label is None for entry in answers),
        trade=_trade(defective, sound) if defective and sound else [],
    )


def _trade(defective: Sequence[Answer], sound: Sequence[Answer]) -> List[OperatingPoint]:
    """Escapes and false rejects as the threshold goes from 0 to 1. An unfamiliar frame is rejected at any."""
    bad, good = (np.sort([e.not_good or 0.0 for e in entries if not e.reason]) for entries in (defective, sound))
    thresholds = np.unique(np.concatenate([[0.0, 1.0], _thinned(bad), _thinned(good)]))
    escapes = 100 * np.searchsorted(bad, thresholds, "right") / len(defective)
    rejects = 100 - 100 * np.searchsorted(good, thresholds, "right") / len(sound)
    return list(map(OperatingPoint, thresholds.tolist(), escapes.tolist(), rejects.tolist()))


def _thinned(scores: np.ndarray) -> np.ndarray:
    """Every score of a small set. Of a large one, all at either end, where a line works, and fewer between."""
    if len(scores) <= TRADE_POINTS:
        return scores
    ranks = np.geomspace(1, len(scores) / 2, TRADE_POINTS // 2).astype(int)
    return scores[np.concatenate([ranks - 1, -ranks])]


def accuracy(logits: np.ndarray, labels: np.ndarray) -> float:
    return 100 * float(np.mean(logits.argmax(1) == labels))


def log_probabilities(logits: np.ndarray) -> np.ndarray:
    centred = logits - logits.max(axis=1, keepdims=True)
    return centred - np.log(np.exp(centred).sum(axis=1, keepdims=True))


def log_loss(logits: np.ndarray, labels: np.ndarray) -> float:
    return -float(log_probabilities(logits)[np.arange(len(labels)), labels].mean())


def by_class(values: np.ndarray, labels: np.ndarray) -> float:
    """The mean in which every class that is present counts the same."""
    counts = np.bincount(labels)
    return float(np.mean(np.bincount(labels, values)[counts > 0] / counts[counts > 0]))


def selection_error(logits: np.ndarray, labels: np.ndarray) -> float:
    """What epochs, networks, precisions and candidates are chosen by:
    the Brier score, half by image and half by class.

    Unlike accuracy it is smooth, so a lucky image or two does not decide; and the half by class
    keeps a model that calls every part good from winning where defects are rare.
    """
    errors = np.exp(log_probabilities(logits))
    errors[np.arange(len(labels)), labels] -= 1
    squares = np.square(errors).sum(1)
    return (float(squares.mean()) + by_class(squares, labels)) / 2


def auc(logits: np.ndarray, labels: np.ndarray, rule: DecisionRule) -> Optional[float]:
    """How often a defective part gets a higher probability of not being good than a good part does."""
    defective = rule.defective(labels)
    if defective.all() or not defective.any():
        return None
    return auroc(rule.scores(logits), defective)


def auroc(not_good: np.ndarray, defective: np.ndarray) -> float:
    ranked = np.sort(not_good[~defective])
    below = np.searchsorted(ranked, not_good[defective], "left") + np.searchsorted(ranked, not_good[defective], "right")
    return 50 * float(below.mean()) / len(ranked)
