from functools import cache

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats as scipy

from kdedge import stats
from kdedge.bench.checks import judge
from kdedge.bench.histogram import Histogram

confidences = st.sampled_from([50, 90, 95, 99, 99.9])


@given(st.integers(1, 10**7), st.floats(1e-6, 1 - 1e-6), st.floats(-20, 20))
def test_the_binomial_distribution_is_scipys(trials, chance, deviations):
    count = round(trials * chance + deviations * (trials * chance * (1 - chance)) ** 0.5)
    expected = scipy.binom.cdf(count, trials, chance)
    assert stats.binomial_cdf(count, trials, chance) == pytest.approx(expected, abs=1e-6)


@given(st.integers(1, 100_000), st.floats(0, 1), confidences)
def test_the_bound_is_scipys_exact_one(trials, share, confidence):
    errors = int(share * trials)
    expected = scipy.binomtest(errors, trials, alternative="less").proportion_ci(confidence / 100).high
    assert stats.upper_bound(errors, trials, confidence) == pytest.approx(100 * expected, abs=1e-6)


@given(st.integers(1, 5000), st.floats(0.01, 60), confidences)
def test_errors_allowed_is_the_last_count_that_proves_the_limit(trials, limit, confidence):
    allowed = stats.errors_allowed(trials, limit, confidence)
    below, above = scipy.binom.cdf([allowed, allowed + 1], trials, limit / 100)
    assert below - 1e-9 <= 1 - confidence / 100 < above + 1e-9


@given(st.integers(0, 20), st.integers(100, 500), st.floats(1.05, 2))
def test_the_trials_that_are_asked_for_settle_the_limit(errors, trials, room):
    limit = room * 100 * max(errors, 0.5) / trials
    total = stats.trials_to_settle(errors, trials, limit)
    then = -(-errors * total // trials)
    assert total > trials and 100 * scipy.beta.ppf(0.95, then + 1, total - then) <= limit + 1e-6


def test_known_sample_sizes():
    assert [stats.trials_to_prove(limit) for limit in (10, 5, 1, 0.5, 0.1)] == [29, 59, 299, 598, 2995]
    assert stats.trials_to_settle(0, 30, 1) == 299
    assert stats.trials_to_settle(0, 30, 0) is stats.trials_to_settle(1, 100, 1) is None
    assert (stats.timings_to_bound(99), stats.timings_to_bound(99, 99)) == (473, 662)


@given(st.lists(st.tuples(st.booleans(), st.integers(0, 9)), min_size=1, max_size=60), st.integers(2, 6))
def test_more_photos_of_the_same_parts_prove_nothing_more(images, copies):
    wrong, parts = zip(*images)
    once, repeated = stats.rate(wrong, parts), stats.rate(wrong * copies, parts * copies)
    assert once.bound == repeated.bound >= once.observed == repeated.observed


@pytest.mark.parametrize("photos, spread", [(1, 0), (6, 0), (6, 0.1), (6, 3)])
def test_a_model_just_over_the_limit_passes_at_most_one_time_in_twenty(photos, spread, monkeypatch):
    monkeypatch.setattr(stats, "upper_bound", cache(stats.upper_bound))
    random, count, rounds = np.random.default_rng(1), 200, 1500
    edge = scipy.norm.ppf(0.0505) * np.hypot(1, spread)  # 5.05% of photos escape
    parts = np.repeat(np.arange(count), photos).tolist()

    def passes(wrong, parts):
        rate = stats.rate(wrong, parts)
        return judge("", "", "%", 5, rate.observed, rate.bound).verdict == "PASS"

    draws = random.normal(size=(rounds, count, 1)) + spread * random.normal(size=(rounds, count, photos))
    escapes = (draws < edge).reshape(rounds, -1).tolist()
    assert np.mean([passes(wrong, parts) for wrong in escapes]) <= 0.05
    if photos > 1 and spread < 1:  # and counting photos as parts would have broken that promise
        assert np.mean([passes(wrong, range(len(wrong))) for wrong in escapes[:300]]) > 0.1


@pytest.mark.parametrize("count, worse, better", [(60, 0.051, 0), (200, 0.071, 0.02), (400, 0.201, 0.15)])
def test_a_new_model_just_over_the_margin_passes_at_most_one_time_in_twenty(count, worse, better):
    """Summed exactly over every outcome, not simulated."""
    chance = 0.0
    for down in range(int(scipy.binom.ppf(1 - 1e-6, count, better)) + 1):
        for up in range(max(0, down - 10), count - down):
            old, new = [0] * up + [1] * down + [0] * (count - up - down), [1] * up + [0] * (count - up)
            if 100 * (up - down) / count > 5 or stats.paired_bound(old, new, range(count)) > 5:
                break
        chance += scipy.binom.pmf(down, count, better) * scipy.binom.cdf(up - 1, count - down, worse / (1 - better))
    assert 0.005 < chance <= 0.05


def test_where_nothing_got_better_the_paired_bound_is_the_exact_one():
    bound = stats.paired_bound([False] * 100, [True] * 3 + [False] * 97, range(100))
    assert bound == pytest.approx(100 * scipy.beta.ppf(0.95, 4, 97))


def test_the_paired_interval_is_near_the_normal_one_on_many_images():
    differences = [1] * 120 + [-1] * 60 + [0] * 1820
    mean, low, high = stats.paired_interval(differences)
    assert mean == pytest.approx(3)
    assert (low, high) == pytest.approx(scipy.norm.interval(0.95, 3, 100 * scipy.sem(differences)), abs=0.15)


@given(st.integers(1, 4000), st.integers(0, 99))
def test_the_histogram_is_never_below_the_sorted_timings_nor_far_above(count, seed):
    times = np.random.default_rng(seed).lognormal(1, 2, count)
    histogram = Histogram()
    for chunk in np.array_split(times, min(count, 3)):
        histogram.add(chunk)
    for percent in (50, 90, 99, 100):
        assert (
            1 - 1e-12 <= histogram.percentile(percent) / np.percentile(times, percent, method="inverted_cdf") <= 1.0051
        )
    slowest = int((scipy.binom.cdf(np.arange(count), count, 0.01) < 0.05).sum()) - 1
    if slowest < 1:
        assert histogram.bound(99, 95) is None
    else:
        assert 1 - 1e-12 <= histogram.bound(99, 95) / np.sort(times)[-slowest] <= 1.0051
