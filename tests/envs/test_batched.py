"""Batched simulators, each in its own habits, on a toy whose true value is known.

Every step pays 1 but an episode's first, and episodes are cut after 6 steps. So with gamma 0.8 any
later state is worth 5, provided that the cut is bootstrapped and not from the next first state.
"""

from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from stable_baselines3.common.vec_env import DummyVecEnv

import trueppo
from tests.support import rows

OBSERVED, ACTED = gym.spaces.Box(0, 1, (1,)), gym.spaces.Box(-1, 1, (2,))
SETTINGS = {"seed": 1, "gamma": 0.8, "rollout_steps": 32, "steps": 25_000, "eval_episodes": 0}
SETTINGS |= {"hidden_sizes": (32, 32)}


class Plain:
    """As Isaac Lab: groups of tensors, which it changes in place."""

    single_action_space, num_envs, final_key = ACTED, 16, None

    def reset(self, *, seed=None, options=None):
        self.time, self.state = torch.zeros(self.num_envs), torch.zeros(self.num_envs, 1)
        return self.look(self.state), {}

    def look(self, state):
        return {"policy": state, "critic": state}

    def step(self, actions):
        assert isinstance(actions, torch.Tensor) and actions.shape == (self.num_envs, 2)
        rewards = self.state[:, 0].clone()
        cut = self.time.add_(1) == 6
        info = {"log": {"mean": rewards.mean()}, self.final_key: self.look(self.state.fill_(1) + 0)}
        info.pop(None, None)
        self.state[cut], self.time[cut] = 0, 0
        return self.look(self.state), rewards, torch.zeros_like(cut), cut, info


class WithFinal(Plain):
    final_key = "final_obs"

    def get_observations(self):  # as in mjlab, which is no VecEnv of rsl_rl for all that
        return self.look(self.state)


class Tensors(Plain, gym.vector.VectorEnv):
    """As ManiSkill."""

    single_observation_space, final_key = OBSERVED, "final_observation"

    def look(self, state):
        return state


class RslRl:
    num_envs, num_actions = 16, 2

    def __init__(self):
        self.inner = Plain()
        self.obs = self.inner.reset()[0]

    def get_observations(self):
        return self.obs

    def step(self, actions):
        self.obs, rewards, _, cut, _ = self.inner.step(actions)
        return self.obs, rewards, cut.long(), {"time_outs": cut}


class Single(gym.Env):
    observation_space, action_space = OBSERVED, ACTED

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.time += 1
        return np.ones(1, np.float32), float(self.time > 1), False, self.time == 6, {"fuel": 3}


def sb3():
    return DummyVecEnv([Single] * 16)


@pytest.mark.parametrize("kind", [Plain, WithFinal, Tensors, RslRl, sb3])
def test_each_kind_learns_the_true_value(kind, caplog):
    with trueppo.Run(kind(), None) as run:
        has_groups = run.config.critic_only_keys == ("critic",)
        config = run.config.replace(**SETTINGS)
    assert has_groups == (kind in (Plain, WithFinal, RslRl))
    with trueppo.Run(kind(), config) as run:
        episodes = [episode for iteration in run for episode in iteration.episodes]
    assert {(e.score, e.length, e.terminated) for e in episodes} == {(5, 6, False)}
    assert episodes[0].info == ({"fuel": 3} if kind is sb3 else {})
    one = np.ones(1, np.float32)
    value = run.agent.value({"policy": one, "critic": one} if has_groups else one)
    assert value == pytest.approx(5, abs=0.15)
    assert run.agent.act({"policy": one} if has_groups else one).shape == (2,)
    assert caplog.text.count("no last observation") == (kind in (Plain, RslRl))


def test_copies_with_clocks_are_staggered_and_the_cut_episodes_get_no_score():
    class Clocked(Plain):
        max_episode_length, episode_length_buf = 6, property(lambda self: self.time)

    config = trueppo.Config(num_envs=16, rollout_steps=4, steps=16 * 24, seed=1, eval_episodes=3)
    with trueppo.Run(Clocked(), config) as run:
        iterations = [(it.rollout.truncated.sum(1), it.episodes) for it in run]
    assert np.count_nonzero(np.concatenate([cuts for cuts, _ in iterations])[-6:]) > 3
    episodes = [episode for _, ended in iterations for episode in ended]
    assert len(episodes) == sum(cuts.sum() for cuts, _ in iterations) - 16
    assert {episode.score for episode in episodes} == {5} == set(run.evaluation.returns)


def test_an_undeclared_reset_mode_is_never_guessed_in_silence(caplog):
    class Undeclared(Tensors):
        def reset(self, **options):
            return super().reset()[0].numpy(), {}

        def step(self, actions):
            obs, rewards, *endings, _ = super().step(torch.tensor(actions))
            return obs.numpy(), rewards + 1, *endings, {}

    with pytest.raises(trueppo.Error, match="resets in the same step"):
        trueppo.train(Undeclared(), **SETTINGS)
    assert "autoreset_mode" in caplog.text


def test_evaluating_cannot_disturb_training_and_defaults_follow_the_batch():
    simulator = Plain()
    simulator.num_envs = 2048
    with trueppo.Run(simulator) as run:
        assert (run.config.rollout_steps, run.config.iterations) == (16, 100)
        with pytest.raises(trueppo.Error, match="A run is training in this"):
            trueppo.evaluate(run.agent, episodes=2)
        assert trueppo.evaluate(run.agent, Plain(), episodes=2).returns == [5, 5]
    assert trueppo.evaluate(run.agent, episodes=2).returns == [5, 5]


def test_a_class_is_built_by_name_and_can_be_evaluated_while_it_trains(tmp_path):
    name = f"{Path(__file__).parents[2]}/examples/batched_simulator.py:Pucks"
    options = {"env_kwargs": {"num_envs": 8, "device": "cpu"}, "rollout_steps": 32, "steps": 768}
    trueppo.train(name, out=tmp_path, eval_every=256, stop_at=512, **options)
    assert {row["length"] for row in rows(tmp_path / "episodes.csv")} == {"48"}
    assert len(rows(tmp_path / "evaluations.csv")) == 2
    assert trueppo.resume(tmp_path).evaluation.lengths == [48] * 10
    result = trueppo.check(name, **options)
    assert result["findings"] == [] and result["episodes"] > 10


def test_a_factory_is_called_once_for_each_environment():
    made = []
    trueppo.train(lambda: made.append(None) or Single(), num_envs=3, steps=1, eval_episodes=0)
    assert len(made) == 3


class Twins(WithFinal):
    def reset(self, *, seed=None, options=None):
        super().reset()
        self.state += (seed or 0) % 1000 / 1000
        return self.look(self.state), {}


class LateNan(WithFinal):
    def step(self, actions):
        obs, rewards, *rest = super().step(actions)
        rewards[9] = torch.nan if self.time[9] == 3 else 0
        return obs, rewards, *rest


@pytest.mark.parametrize(
    ("kind", "code", "words"),
    [
        (Plain, "no-final-obs", "the one before it"),
        (Tensors, "reset-mode", "SameStep"),
        (Twins, "identical-copies", "All 16 copies"),
        (LateNan, "not-finite", "Environment 9, step 3"),
    ],
)
def test_check_finds_the_faults_of_a_batch(kind, code, words, monkeypatch):
    monkeypatch.setattr("trueppo.diagnosis.environment.random_play._MOST_STEPS", 200)
    messages = {f["code"]: f["message"] for f in trueppo.check(kind())["findings"]}
    assert words in messages[code]
    assert code not in [finding["code"] for finding in trueppo.check(sb3())["findings"]]
