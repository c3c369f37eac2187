import numpy as np
import pytest
from scipy import stats

from trueppo.analysis import intervals, statistics
from trueppo.diagnosis import published


def test_aggregates_by_hand():
    scores = [np.array([0.0, 0.2]), np.array([0.4, 1.0]), np.array([2.0, 6.0]), np.array([1.0, 1])]
    assert statistics.iqm(scores) == pytest.approx((0.4 + 1 + 1 + 1) / 4)
    assert statistics.median(scores) == pytest.approx((0.7 + 1) / 2)  # of 0.1, 0.7, 4 and 1
    assert statistics.mean(scores) == pytest.approx(5.8 / 4)
    assert statistics.optimality_gap(scores) == pytest.approx((1 + 0.8 + 0.6) / 8)
    assert statistics.profile(scores, np.array([0.3, 1])).tolist() == [6 / 8, 2 / 8]


def test_intervals_and_improvement_agree_with_scipy():
    random = np.random.default_rng(1)
    ours, theirs = random.lognormal(size=(2, 9, 5))
    ours[0, 0] = theirs[0, 0]  # a tie

    def pooled_iqm(*envs, axis):
        return stats.trim_mean(np.concatenate(envs, axis=axis), 0.25, axis=axis)

    expected = stats.bootstrap(tuple(ours), pooled_iqm, method="percentile", rng=random)
    found = statistics.bootstrapped(statistics.iqm, list(ours))
    assert found["value"] == pytest.approx(stats.trim_mean(ours.ravel(), 0.25))
    assert (found["low"], found["high"]) == pytest.approx(expected.confidence_interval, rel=0.03)
    wins = stats.mannwhitneyu(ours, theirs, axis=1).statistic / 25
    assert statistics.improvement(list(ours), list(theirs)) == pytest.approx(wins.mean())


@pytest.mark.parametrize(
    ("env", "steps", "score", "verdict"),
    [
        ("Hopper-v4", 999_424, 2200, "within"),  # CleanRL: 2383 +/- 272
        ("Hopper-v4", 999_424, 2000, "below"),
        ("Hopper-v4", 500_000, 2200, "no reference"),
        ("Hopper-v5", 1_000_000, 2200, "no reference"),
        ("Pong", 1_000_000, 15, "above"),  # the curve is at 10.2 at 1.5M
        ("Pong", 10_000, -21, "no reference"),
    ],
)
def test_published_scores_are_compared_at_the_same_length_only(env, steps, score, verdict):
    assert published.compare(env, steps, score)["verdict"].startswith(verdict)


def test_a_band_allows_for_a_seed_that_never_learns():
    low, high = intervals.band(np.full((4, 2), [10.0, 110.0]), untrained=10)
    assert (list(low), list(high)) == ([10, 110 - 100 * 1.6 / 4], [10, 110])
