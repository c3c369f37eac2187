"""`habit_std`: finding a first reward that uniform play never meets."""

import gymnasium as gym
import numpy as np
import pytest

import trueppo
from tests.probes import Chain
from tests.support import assert_same_run, weights

SHORT = {"num_envs": 2, "rollout_steps": 128, "seed": 1, "eval_episodes": 0, "habit_std": 3}
SHORT |= {"preset": "classic", "epochs": 2, "learning_rate": 3e-3}


class Runway(gym.Env):
    """One of three actions drives, and 28 of an episode's 32 steps must. Uniform play does so
    once in 3,000,000,000 episodes."""

    observation_space, action_space = gym.spaces.Box(0, 1, (1,)), gym.spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        self.time = self.driven = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.time, self.driven = self.time + 1, self.driven + (action == 2)
        is_over = self.time == 32
        seen = np.float32([self.time / 32])
        return seen, float(is_over and self.driven >= 28), is_over, False, {}


def unrewarded():
    return Chain(rewards=(0, 0, 0))


@pytest.mark.parametrize("engine", ["compiled", "torch"])
def test_it_finds_a_reward_that_uniform_play_does_not_and_keeps_it(engine):
    settings = SHORT | {"steps": 16_384, "engine": engine}
    for habit_std, (least, most) in {3: (0.9, 1), 0: (0, 0)}.items():
        run = trueppo.train(Runway, **settings | {"habit_std": habit_std})
        assert least <= trueppo.evaluate(run.agent, Runway, 20, seed=1).mean <= most


@pytest.mark.parametrize("start", ["rewarded", "inherited", "imitated"])
def test_it_leaves_alone_a_policy_that_has_something_to_lose(start, monkeypatch):
    env, settings = Chain if start == "rewarded" else unrewarded, SHORT | {"steps": 1024}
    if start == "inherited":
        settings["init_from"] = trueppo.train(Chain, **settings).agent
    if start == "imitated":
        monkeypatch.setattr("trueppo.training.imitation.student._UPDATES", 8)
        settings |= {"imitate": lambda obs: 1, "imitation_steps": 64}
    with_it, without = (trueppo.train(env, **settings | {"habit_std": std}) for std in (3, 0))
    np.testing.assert_array_equal(weights(with_it), weights(without))


@pytest.mark.parametrize("stop_at", [768, 12_288], ids=["searching", "after the first reward"])
def test_a_resumed_run_goes_on_as_an_unbroken_one(tmp_path, stop_at):
    settings = SHORT | {"steps": 16_384}
    trueppo.train(Runway, out=tmp_path / "whole", **settings)
    trueppo.train(Runway, out=tmp_path / "paused", stop_at=stop_at, **settings)
    trueppo.resume(tmp_path / "paused", env=Runway)
    assert_same_run(tmp_path / "whole", tmp_path / "paused")
