import contextlib
import itertools
import os

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorWrapper

import trueppo
from tests.probes import Anything, Chain, Faulty
from tests.support import weights
from trueppo import Config, Run

SHORT = Config(num_envs=2, rollout_steps=12, steps=48, epochs=1, seed=1, eval_episodes=0)
MAKERS = [lambda: Chain([1, 2, 3]), lambda: Chain([4, 5, 6, 7], "truncated")]


def ours():
    makers = itertools.cycle(MAKERS)
    return lambda: next(makers)()


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("form", [SyncVectorEnv, AsyncVectorEnv])
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_gymnasiums_vectors_give_our_transitions_in_every_mode(form, mode):
    config = SHORT.replace(normalize_obs=True, normalize_reward=True)
    with contextlib.closing(form(MAKERS, autoreset_mode=mode)) as theirs:
        runs = Run(ours(), config), Run(theirs, config)
        for first, second in zip(*runs, strict=True):
            np.testing.assert_equal(vars(first.rollout), vars(second.rollout))
            assert first.episodes == second.episodes


def test_filler_steps_reach_no_loss_statistic_or_count():
    class Poisoned(VectorWrapper):
        """A wrapped vector cannot be reset by rows, so it has fillers. Their rewards are wild."""

        def step(self, actions):
            obs, rewards, *rest = super().step(actions)
            return obs, np.where(rewards == 0, 1e9, rewards), *rest

    config = SHORT.replace(rollout_steps=20, learning_rate=0, num_minibatches=1, gae_lambda=0.5)
    with Run(ours(), config) as plain, Run(Poisoned(SyncVectorEnv(MAKERS)), config) as run:
        expected, iteration = next(plain).rollout, next(run)
    rollout, valid = iteration.rollout, iteration.rollout.valid
    assert valid.sum(axis=0).tolist() == [15, 16]  # 5 episodes of 3 + 1 steps, and 4 of 4 + 1
    assert iteration.global_step == 31
    for env, count in enumerate([15, 16]):
        for name in ("rewards", "terminated", "truncated", "advantages"):
            found = getattr(rollout, name)[valid[:, env], env]
            np.testing.assert_allclose(found, getattr(expected, name)[:count, env], atol=1e-5)
    errors = (rollout.values - rollout.targets)[valid]
    assert iteration.metrics["value_loss"] == pytest.approx(0.5 * np.mean(errors**2), rel=1e-5)


@pytest.mark.parametrize("memory", ["none", "lstm"])
def test_a_native_vector_environment_trains_and_evaluates(memory):
    run = trueppo.train(
        gym.make_vec("CartPole-v1", 4), steps=512, rollout_steps=64, epochs=1, memory=memory, seed=0
    )
    assert 400 < run.global_step < 512
    assert run.evaluation.returns == run.evaluation.lengths  # a point a step, and none for fillers


@pytest.mark.parametrize(
    ("env", "preset"),
    [(lambda: Anything(), "default"), ("Breakout", "atari")],
    ids=["lambda", "atari"],
)
def test_a_seed_repeats_bit_for_bit_with_any_workers(env, preset):
    def trained(seed, workers):
        short = {"num_envs": 3, "rollout_steps": 6, "steps": 36, "epochs": 1, "eval_episodes": 0}
        return weights(
            trueppo.train(env, preset=preset, seed=seed, workers=workers, threads=1, **short)
        )

    first = trained(1, 0)
    for workers in (0, 1, 2):
        np.testing.assert_array_equal(first, trained(1, workers))
    assert not np.array_equal(first, trained(2, 0))


@pytest.mark.parametrize("workers", [0, 2])
def test_environments_can_be_reached_from_the_loop(workers):
    class Local(Chain):
        def process(self, offset):
            return os.getpid() + offset

    with Run(Local, SHORT.replace(workers=workers, env_kwargs={"rewards": [1]})) as run:
        assert next(run).mean_reward == 1
        run.envs.set_attr("rewards", [5])
        assert run.envs.get_attr("rewards") == [[5], [5]]
        assert {episode.score for episode in next(run).episodes} == {5}
        assert (run.envs.call("process", offset=1) == [os.getpid() + 1] * 2) == (workers == 0)
        with pytest.raises(trueppo.Error, match="Did you mean 'rewards'"):
            run.envs.set_attr("reward", 1)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("nan_obs", "observation holds NaN"),
        ("nan_reward", "reward is NaN"),
        ("inf_reward", "reward is infinite"),
        ("shape", r"observation has shape \(3,\)"),
        ("old_api", "step returned 4 values, as in the old Gym API"),
    ],
)
def test_a_bad_value_stops_the_run_at_its_step(fault, message):
    envs = iter([Chain(), faulty := Faulty(fault, at=5)])
    with pytest.raises(trueppo.Error, match=f"Environment 1, step 2 of its episode 1: {message}"):
        next(Run(lambda: next(envs), SHORT))
    assert faulty.steps == 5


@pytest.mark.parametrize(("workers", "kind"), [(0, KeyError), (1, RuntimeError)])
def test_the_users_exception_keeps_their_traceback(workers, kind):
    with pytest.raises(kind, match="the user's own mistake") as caught:
        next(Run(lambda: Faulty("raises"), SHORT.replace(workers=workers)))
    assert "probes.py" in str(caught.getrepr(style="native"))


def test_a_reused_observation_buffer_is_copied():
    class Reusing(Chain):
        buffer = np.zeros(1, np.float32)

        def show(self, k):
            self.buffer[:] = k / 10
            return self.buffer

    first, second = (
        next(Run(lambda k=kind: k(ending="truncated"), SHORT)) for kind in (Chain, Reusing)
    )
    np.testing.assert_equal(vars(first.rollout), vars(second.rollout))


def test_rewards_may_be_of_any_numeric_type():
    rewards = [1, np.float32(2), np.array([3.0]), np.int8(4), True]
    assert next(Run(lambda: Chain(rewards), SHORT)).mean_reward == 11


@pytest.mark.parametrize("engine", ["torch", "compiled"])
@pytest.mark.parametrize("sizes", [{"rollout_steps": 1, "num_envs": 1}, {"minibatch_size": 23}])
def test_a_minibatch_of_one_trains(engine, sizes):
    with Run(Anything, SHORT.replace(engine=engine, **sizes)) as run:
        before = weights(run)
        assert np.isfinite(next(run).metrics["loss"])
    assert not np.array_equal(before, weights(run))
