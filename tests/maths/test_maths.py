import math

import numpy as np
import pytest
import torch

from trueppo import Error, maths


def test_truncation_bootstraps_and_termination_does_not():
    # At step 0, one environment goes on, one terminates, and one is truncated.
    advantages = maths.gae(
        rewards=np.array([[1.0, 1, 1], [2, 2, 2]]),
        values=np.array([[3.0, 3, 3], [4, 4, 4]]),
        next_values=np.array([[4.0, 10, 10], [12, 12, 12]]),
        terminated=np.array([[0, 1, 0], [0, 0, 0]], bool),
        truncated=np.array([[0, 0, 1], [0, 0, 0]], bool),
        gamma=0.5,
        gae_lambda=0.5,
    )
    # step 1:     2 + 0.5*12 - 4 = 4
    # goes on:    1 + 0.5*4 - 3 + 0.25*4 = 1
    # terminated: 1 - 3 = -2
    # truncated:  1 + 0.5*10 - 3 = 3
    np.testing.assert_allclose(advantages, [[1, -2, 3], [4, 4, 4]])


def test_rewards_to_go_are_the_advantages_at_lambda_one_plus_the_values():
    random = np.random.default_rng(0)
    values = random.normal(size=(21, 3))
    steps = {
        "rewards": random.normal(size=(20, 3)),
        "next_values": values[1:],
        "terminated": random.random((20, 3)) < 0.2,
        "truncated": random.random((20, 3)) < 0.2,
        "gamma": 0.9,
    }
    expected = maths.gae(**steps, values=values[:-1], gae_lambda=1) + values[:-1]
    np.testing.assert_allclose(maths.rewards_to_go(**steps), expected)


def test_the_clip_bites_only_where_it_would_help_and_the_dual_clip_bounds_the_rest():
    batch = {
        "logp": torch.tensor([1.5, 0.5, 0.5, 5.0]).log(),
        "old_logp": torch.zeros(4),
        "advantages": torch.tensor([2.0, 2, -2, -2]),
        "clip": 0.2,
    }
    # 1.2*2, 0.5*2, 0.8*-2, 5*-2; with a dual clip of 3 the last is 3*-2.
    assert maths.clipped_objective(**batch).tolist() == pytest.approx([2.4, 1, -1.6, -10])
    assert maths.policy_loss(**batch, dual_clip=3) == pytest.approx(-(2.4 + 1 - 1.6 - 6) / 4)


@pytest.mark.parametrize(
    ("options", "squares"),
    # Both values are 3, clipped to 1. The targets are 4 and 0.
    [
        ({}, 1 + 9),
        ({"value_clip": 1}, 9 + 9),
        ({"value_clip": 1, "value_clip_mode": "clipped"}, 9 + 1),
    ],
)
def test_value_loss_is_half_the_mean_square(options, squares):
    values, targets = torch.tensor([3.0, 3]), torch.tensor([4.0, 0])
    loss = maths.value_loss(values=values, old_values=torch.zeros(2), targets=targets, **options)
    assert loss == pytest.approx(0.5 * squares / 2)


@pytest.mark.parametrize("array", [np.array, torch.tensor])
def test_measures(array):
    pair = {"logp": array([math.log(2), 0.0]), "old_logp": array([0.0, 0.0])}
    assert maths.approx_kl(**pair, estimator="k1") == pytest.approx(-math.log(2) / 2)
    assert maths.approx_kl(**pair, estimator="k2") == pytest.approx(math.log(2) ** 2 / 4)
    assert maths.approx_kl(**pair) == pytest.approx((1 - math.log(2)) / 2)
    assert maths.clip_fraction(**pair, clip=0.2) == 0.5
    # The errors 0 and 2 vary a quarter as much as the targets 0 and 4.
    assert maths.explained_variance(values=array([0.0, 2]), targets=array([0.0, 4])) == 0.75
    assert math.isnan(maths.explained_variance(values=array([0.0, 2]), targets=array([1.0, 1])))


def test_advantages_are_standardised_by_either_std():
    advantages = np.array([1.0, 3.0])
    assert maths.normalize_advantages(advantages=advantages)[1] == pytest.approx(2**-0.5)
    assert maths.normalize_advantages(advantages=advantages, unbiased=False)[1] == pytest.approx(1)
    assert maths.normalize_advantages(advantages=np.array([5.0])) == [5]


def test_a_linear_schedule_starts_whole_and_ends_above_zero():
    found = [maths.schedule(start=8, kind="linear", iteration=k, iterations=4) for k in range(4)]
    assert found == [8, 6, 4, 2]


def test_unequal_lengths_name_the_odd_one():
    with pytest.raises(Error, match=r"targets has shape \(1,\)"):
        maths.value_loss(values=torch.ones(3), old_values=torch.ones(3), targets=torch.ones(1))
