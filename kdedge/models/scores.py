"""How high the scores of good parts go, where there is no defect to set a threshold by."""

import numpy as np
from scipy.special import stdtrit


def prediction_bound(scores: np.ndarray) -> float:
    """What a twentieth of new scores will pass, if they are normal. The highest of a few is passed far more often."""
    count = max(2, len(scores))
    return float(scores.mean() + stdtrit(count - 1, 0.95) * scores.std() * ((count + 1) / (count - 1)) ** 0.5)
