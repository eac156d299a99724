import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

from kdedge import KdedgeError
from kdedge.export.bundling.calibrate import calibrate

CLASSES, GOOD = ["defect", "good"], ["good"]


def sample(count, seed=0, scale=1.0):
    """Logits that are calibrated at a temperature of `scale`."""
    random = np.random.default_rng(seed)
    lead = random.normal(0, 3, count)
    return scale * np.stack([lead, 0 * lead], 1), (random.random(count) > special.expit(lead)).astype(int)


@pytest.mark.parametrize("scale", [0.5, 1, 4])
def test_the_temperature_undoes_overconfidence(scale):
    logits, labels = sample(4000, scale=scale)
    result = calibrate(logits, labels, range(4000), CLASSES, GOOD, None)
    assert result.temperature == pytest.approx(scale, rel=0.08) and result.threshold == 0.5
    assert result.val.escapes == ((logits[:, 0] <= 0) & (labels == 0)).sum()
    assert result.val.false_rejects == ((logits[:, 0] > 0) & (labels == 1)).sum()


def test_four_right_answers_do_not_make_a_model_certain():
    result = calibrate(
        np.array([[3.0, 0], [3, 0], [0, 3], [0, 3]]), np.array([0, 0, 1, 1]), range(4), CLASSES, [], None
    )
    assert special.expit(3 / result.temperature) == pytest.approx(5 / 6, abs=1e-3)
    assert result.val[:2] == (4, 100)


@settings(max_examples=15)
@given(st.integers(0, 99), st.floats(2, 30))
def test_the_threshold_is_the_loosest_whose_bound_meets_the_target(seed, target):
    logits, labels = sample(500, seed)
    result = calibrate(logits, labels, range(500), CLASSES, GOOD, target)
    defects = special.expit(logits[labels == 0, 0] / result.temperature)
    escapes = int((defects <= result.threshold).sum())
    bound, with_one_more = (100 * stats.beta.ppf(0.95, k + 1, len(defects) - k) for k in (escapes, escapes + 1))
    assert bound <= target < with_one_more
    assert result.val.escapes == escapes and result.val.target_proven


def test_too_few_defective_parts_are_said_and_all_rejected(monkeypatch):
    said = []
    monkeypatch.setattr("kdedge.export.bundling.calibrate.log.warning", lambda _, text: said.append(text))
    logits, labels = sample(900)
    parts = [f"{label}-{at % 30}" for at, label in enumerate(labels)]
    result = calibrate(logits, labels, parts, CLASSES, GOOD, 1)
    assert result.val.escapes == 0 and not result.val.target_proven and result.threshold <= 0.5
    assert said == [result.val.warning] and all(figure in said[0] for figure in ("30 ", "9.5%", "299"))


@pytest.mark.parametrize(
    "logit, label, good, target, cause",
    [(1, 0, [], 1, "--good"), (1, 0, GOOD, 0, "above 0"), (1, 1, GOOD, 1, "none"), (np.nan, 0, GOOD, None, "NaN")],
)
def test_what_cannot_be_calibrated_is_refused(logit, label, good, target, cause):
    with pytest.raises(KdedgeError, match=cause):
        calibrate(np.array([[logit, 0.0]]), np.array([label]), [None], CLASSES, good, target)
