"""Scores of logits against labels. Accuracies are in percent."""

from collections.abc import Sequence

import numpy as np
from scipy.special import log_softmax, softmax


def accuracy(logits: np.ndarray, labels: np.ndarray) -> float:
    return 100 * float(np.mean(logits.argmax(1) == labels))


def log_loss(logits: np.ndarray, labels: np.ndarray) -> float:
    return -float(log_softmax(logits, axis=1)[np.arange(len(labels)), labels].mean())


def by_class(values: np.ndarray, labels: np.ndarray) -> float:
    """The mean in which every class that is present counts the same."""
    counts = np.bincount(labels)
    return float(np.mean(np.bincount(labels, values)[counts > 0] / counts[counts > 0]))


def selection_error(logits: np.ndarray, labels: np.ndarray) -> float:
    """What epochs and trials are chosen by: the Brier score, half by image and half by class.

    Unlike accuracy it is smooth, so a lucky image or two does not decide; and the half by class
    keeps a model that calls every part good from winning where defects are rare.
    """
    errors = softmax(logits, axis=1)
    errors[np.arange(len(labels)), labels] -= 1
    squares = np.square(errors).sum(1)
    return (float(squares.mean()) + by_class(squares, labels)) / 2


def not_good(logits: np.ndarray, good: Sequence[int]) -> np.ndarray:
    return np.delete(softmax(logits.astype(np.float64), axis=1), list(good), axis=1).sum(1)


def auc(logits: np.ndarray, labels: np.ndarray, good: Sequence[int]) -> float | None:
    """How often a defective part gets a higher probability of not being good than a good part does."""
    is_good = np.isin(labels, good)
    if is_good.all() or not is_good.any():
        return None
    scores = not_good(logits, good)
    ranked = np.sort(scores[is_good])
    below = sum(np.searchsorted(ranked, scores[~is_good], side).mean() for side in ("left", "right")) / 2
    return 100 * float(below) / len(ranked)
