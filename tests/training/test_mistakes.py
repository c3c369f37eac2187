"""Twelve mistakes that people have published. `benchmarks/mistakes.py` puts each one in."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from scipy import stats

import trueppo
from tests.probes import Anything, Chain, Cue
from tests.support import weights
from trueppo import Config, Run, maths

FROZEN = Config(num_envs=1, rollout_steps=4, learning_rate=0, epochs=1, seed=1, eval_episodes=0)


@pytest.fixture(params=["torch", "compiled"])
def config(request):
    return FROZEN.replace(engine=request.param)


def first_rollout(env, config):
    with Run(env, config) as run:
        return next(run).rollout, run.agent


def at(step):
    return Chain().show(step)


def test_1_a_column_is_not_broadcast_against_a_row():
    row, column = torch.zeros(4), torch.zeros(4, 1)
    with pytest.raises(trueppo.Error, match="values has shape"):
        maths.value_loss(values=column, old_values=row, targets=row)
    with pytest.raises(trueppo.Error, match="logp has shape"):
        maths.policy_loss(logp=column, old_logp=row, advantages=row, clip=0.2)


def test_2_a_rollout_starts_where_the_last_one_ended(config):
    with Run(lambda: Chain([0] * 10), config) as run:
        seen = [next(run).rollout.obs["vector"].ravel().tolist() for _ in range(2)]
    np.testing.assert_allclose(seen, [[0, 0.1, 0.2, 0.3], [0.4, 0.5, 0.6, 0.7]], atol=1e-6)


def test_3_a_reward_is_stored_with_the_action_that_earned_it(config):
    rollout, _ = first_rollout(Cue, config.replace(rollout_steps=32))
    earned = (rollout.obs["vector"] > 0) == rollout.actions["discrete"]
    np.testing.assert_array_equal(rollout.rewards, earned[..., 0])


def test_4_a_time_limit_is_bootstrapped_from_its_own_last_observation(config):
    rollout, agent = first_rollout(lambda: Chain([0, 0, 5], "truncated"), config)
    assert abs(agent.value(at(3)) - agent.value(at(0))) > 0.01  # or this could not tell them apart
    assert rollout.targets[2, 0] == pytest.approx(5 + 0.99 * agent.value(at(3)), abs=1e-5)
    as_death = config.replace(bootstrap_time_limit=False)
    rollout, _ = first_rollout(lambda: Chain([0, 0, 5], "truncated"), as_death)
    assert rollout.targets[2, 0] == pytest.approx(5)


def test_5_the_last_step_is_bootstrapped_from_the_state_after_it(config):
    rollout, agent = first_rollout(lambda: Chain([1] * 10), config)
    assert rollout.targets[3, 0] == pytest.approx(1 + 0.99 * agent.value(at(4)), abs=1e-5)


def test_6_the_critic_moves_to_the_true_values(config):
    learning = {"learning_rate": 3e-3, "epochs": 20, "rollout_steps": 24, "steps": 24 * 8}
    with Run(Chain, config.replace(gamma=0.5, num_minibatches=1, **learning)) as run:
        list(run)
    assert [run.agent.value(at(k)) for k in range(3)] == pytest.approx([0.25, 0.5, 1], abs=0.1)


def test_7_probabilities_too_small_for_float32_still_give_a_ratio(config):
    # 300 Gaussian numbers have a log-probability near -425, whose exponential is 0.
    wide = spaces.Box(-1, 1, (300,), np.float32)
    with Run(lambda: Anything(action_space=wide), config) as run:
        iteration = next(run)
    assert iteration.rollout.logp.max() < -300
    assert iteration.metrics["mean_ratio"] == pytest.approx(1, abs=1e-3)
    assert np.isfinite(iteration.metrics["policy_loss"])


def test_8_the_step_that_passes_the_kl_limit_is_not_taken(config):
    config = config.replace(learning_rate=0.01, rollout_steps=32, num_minibatches=1)
    with Run(Cue, config.replace(epochs=1)) as one_step:
        next(one_step)
    with Run(Cue, config.replace(epochs=5, target_kl=1e-6)) as stopped:
        assert next(stopped).metrics["policy_steps"] == 1
    np.testing.assert_array_equal(weights(stopped), weights(one_step))


def test_9_every_environment_is_seeded_and_each_differently(config):
    config = config.replace(num_envs=2, rollout_steps=60)
    first, again = (first_rollout("CartPole-v1", config)[0].obs["vector"] for _ in range(2))
    np.testing.assert_array_equal(first, again)
    assert not np.array_equal(first[0, 0], first[0, 1])


def test_10_the_score_is_the_raw_return_of_all_lives():
    settings = {"num_envs": 1, "rollout_steps": 256, "frame_skip": 16, "frame_size": 12}
    config = Config.from_preset("atari", **settings, encoder="grid", epochs=1, seed=1)
    with Run("Qbert", config) as run:
        iteration = next(run)
    game, rollout = iteration.episodes[0], iteration.rollout
    assert rollout.terminated[: game.length].sum() == 4  # Q*bert's lives
    assert set(rollout.rewards.ravel()) == {0, 1}
    assert game.score % 25 == 0  # a cube is worth 25 points
    assert game.score >= 25 * rollout.rewards[: game.length].sum() > 0


def test_11_a_frame_stack_never_reaches_into_the_episode_before(config):
    rollout, _ = first_rollout(Chain, config.replace(frame_stack=2, rollout_steps=5))
    expected = [[0, 0], [0, 0.1], [0.1, 0.2], [0, 0], [0, 0.1]]
    np.testing.assert_allclose(rollout.obs["vector"][:, 0], expected, atol=1e-6)


def test_12_the_stored_action_and_logp_are_the_sampled_ones(config):
    narrow, given = spaces.Box(-0.1, 0.1, (1,), np.float32), []

    def make():
        env = Cue(show=lambda cue: np.zeros(1, np.float32), action_space=narrow, pay=lambda *_: 0)
        return gym.wrappers.TransformAction(env, lambda a: given.append(a) or a, narrow)

    rollout, _ = first_rollout(make, config.replace(rollout_steps=16))
    sampled = rollout.actions["continuous"].ravel()
    assert abs(sampled).max() > 0.5
    np.testing.assert_allclose(np.ravel(given), sampled.clip(-0.1, 0.1))
    # On an observation of 0, a new policy is the standard normal.
    np.testing.assert_allclose(rollout.logp.ravel(), stats.norm.logpdf(sampled), atol=1e-5)
