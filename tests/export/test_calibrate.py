import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

from kdedge import KdedgeError
from kdedge.edge.decision import DecisionRule, Output
from kdedge.export.bundling.calibrate import calibrate
from kdedge.export.bundling.threshold import Targets

RULE = DecisionRule(["defect", "good"], ["good"])


def sample(count, seed=0, scale=1.0):
    """Logits that are calibrated at a temperature of `scale`."""
    random = np.random.default_rng(seed)
    lead = random.normal(0, 3, count)
    return scale * np.stack([lead, 0 * lead], 1), (random.random(count) > special.expit(lead)).astype(int)


def calibrated(logits, labels, parts=None, rule=RULE, **targets):
    return calibrate(Output(np.array(logits)), np.array(labels), parts or range(len(labels)), rule, Targets(**targets))


def edge(result):
    """The lead of `defect` over `good` above which a part is rejected."""
    return special.logit(result.threshold) * result.temperature


@pytest.mark.parametrize("scale", [0.5, 1, 4])
def test_the_temperature_undoes_overconfidence(scale):
    logits, labels = sample(4000, scale=scale)
    result = calibrated(logits, labels, threshold=0.5)
    assert result.temperature == pytest.approx(scale, rel=0.08) and result.threshold == 0.5
    assert result.val.escapes == ((logits[:, 0] <= 0) & (labels == 0)).sum()
    assert result.val.false_rejects == ((logits[:, 0] > 0) & (labels == 1)).sum()


def test_four_right_answers_do_not_make_a_model_certain():
    result = calibrated([[3.0, 0], [3, 0], [0, 3], [0, 3]], [0, 0, 1, 1], rule=DecisionRule("ab", []))
    assert special.expit(3 / result.temperature) == pytest.approx(5 / 6, abs=1e-3)
    assert result.val[:2] == (4, 100)


def test_with_few_defects_the_default_stays_close_to_the_good_parts():
    """The good parts score far below a half, and so do a third of the defects."""
    random, escapes, rejects = np.random.default_rng(0), [], []
    for _ in range(40):
        lead = np.append(random.normal(-8, 1, 25), random.normal(1, 2.5, 2))
        result = calibrated(np.stack([lead, 0 * lead], 1), [1] * 25 + [0] * 2)
        escapes.append(stats.norm.cdf(edge(result), 1, 2.5))
        rejects.append(stats.norm.sf(edge(result), -8, 1))
    assert np.mean(escapes) < 0.02 and np.mean(rejects) < 0.04


@given(st.integers(0, 999), st.integers(20, 300))
def test_the_default_is_never_looser_than_a_half_and_gives_up_few_good_parts_for_it(seed, count):
    logits, labels = sample(count, seed)
    default, half = calibrated(logits, labels), calibrated(logits, labels, threshold=0.5)
    assert default.threshold <= 0.5 and default.val.false_rejects <= max(half.val.false_rejects, default.val.good / 10)


@settings(max_examples=15)
@given(st.integers(0, 99), st.floats(2, 30))
def test_the_threshold_is_the_loosest_whose_bound_meets_the_target(seed, target):
    logits, labels = sample(500, seed)
    result = calibrated(logits, labels, escape=target)
    defects = logits[labels == 0, 0]
    escapes = int((defects <= edge(result)).sum())
    bound, with_one_more = (100 * stats.beta.ppf(0.95, k + 1, len(defects) - k) for k in (escapes, escapes + 1))
    assert bound <= target < with_one_more
    assert result.val.escapes == escapes and result.val.target_proven


def test_a_target_for_false_rejects_keeps_its_promise_as_often_as_its_confidence_says():
    random, rates = np.random.default_rng(0), []
    for _ in range(200):
        lead = np.append(random.normal(-1, 1, 270), random.normal(1, 1, 60))
        result = calibrated(np.stack([lead, 0 * lead], 1), [1] * 270 + [0] * 60, false_reject=5)
        rates.append(100 * stats.norm.sf(edge(result), -1, 1))
    assert np.mean(np.array(rates) <= 5) >= 0.95 and np.mean(rates) > 2.2


def test_two_targets_are_both_met_or_the_nearest_points_are_shown():
    logits, labels = sample(2000)
    result = calibrated(logits, labels, escape=25, false_reject=20)
    assert result.val.target_proven and result.val.escapes < 0.25 * result.val.defective
    with pytest.raises(
        KdedgeError, match=r"(?s)No threshold.*3.8% escapes \(bound 5.0%\).*3.8% false rejects \(bound 4.9%\)"
    ):
        calibrated(logits, labels, escape=5, false_reject=5)
    nearest = calibrated(logits, labels, escape=5, false_reject=5, nearest=True).val
    assert not nearest.target_proven and nearest.escapes == pytest.approx(nearest.false_rejects, rel=0.1)


def test_too_few_defective_parts_are_said_and_all_rejected():
    logits, labels = sample(900)
    result = calibrated(logits, labels, [f"{label}-{at % 30}" for at, label in enumerate(labels)], escape=1)
    assert result.val.escapes == 0 and not result.val.target_proven and result.threshold <= 0.5
    assert all(figure in result.val.warning for figure in ("30 ", "9.5%", "299"))


@pytest.mark.parametrize(
    "logit, label, good, targets, cause",
    [
        (1, 0, [], {"escape": 1}, "--good"),
        (1, 0, ["good"], {"false_reject": 0}, "above 0"),
        (1, 0, ["good"], {"threshold": 50}, "probability"),
        (1, 0, ["good"], {"threshold": 0.5, "escape": 1}, "one of them"),
        (1, 1, ["good"], {"escape": 1}, "none"),
        (1, 0, ["good"], {"false_reject": 1}, "none"),
        (np.nan, 0, ["good"], {}, "NaN"),
    ],
)
def test_what_cannot_be_calibrated_is_refused(logit, label, good, targets, cause):
    with pytest.raises(KdedgeError, match=cause):
        calibrated([[logit, 0.0]], [label], rule=DecisionRule(RULE.classes, good), **targets)


@pytest.mark.parametrize("most", [0, 3, 1000])
def test_a_lower_precision_gets_a_threshold_at_which_no_more_defects_escape(most):
    logits, labels = sample(300)
    free, capped = calibrated(logits, labels), calibrated(logits, labels, most_escapes=most)
    assert capped.val.escapes == min(most, free.val.escapes) and capped.threshold <= free.threshold
    assert calibrated(logits, labels, threshold=0.4, most_escapes=most).threshold == 0.4
