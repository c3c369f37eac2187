import itertools
import math

import gymnasium as gym
import numpy as np
import pytest

import trueppo
from tests.probes import Anything, Chain, Cue
from tests.support import rows, weights
from trueppo import Config, Run
from trueppo.agents.results import Evaluation
from trueppo.cli import main

GAMES = "pettingzoo.classic."


@pytest.fixture(scope="module")
def agent():
    return trueppo.train(Chain, steps=1, rollout_steps=2, eval_episodes=0, eval_max_steps=7).agent


def test_short_episodes_are_not_favoured(agent):
    lengths = itertools.cycle([1, 6])
    result = trueppo.evaluate(agent, lambda: Chain([1] * next(lengths)), episodes=20)
    assert sorted(result.returns) == [1] * 10 + [6] * 10
    assert (result.mean, result.std) == (3.5, 2.5)


def test_endless_episodes_train_and_their_evaluation_ends(agent):
    def endless():
        return Chain([1] * 1000, ending=None)

    assert math.isnan(next(Run(endless, Config(rollout_steps=4))).mean_reward)
    result = trueppo.evaluate(agent, endless, episodes=13)
    assert (result.returns, result.unfinished) == ([7] * 13, 13)


def test_a_seed_repeats_and_success_is_a_rate(agent):
    first, again, other = (trueppo.evaluate(agent, Cue, episodes=40, seed=s) for s in (0, 0, 1))
    assert first.returns == again.returns != other.returns
    assert 0 < first.success_rate == first.mean < 1


def test_another_environments_spaces_are_refused(agent):
    with pytest.raises(trueppo.Error, match="Name the environment that it was trained on"):
        trueppo.evaluate(agent, "CartPole-v1")


SHORT = {"seed": 1, "rollout_steps": 8, "steps": 64, "epochs": 1, "hidden_sizes": (4,)}


class Luck(Chain):
    """The score depends on the episode alone. One in three never ends."""

    def reset(self, *, seed=None, options=None):
        first = super().reset(seed=seed)
        self.rewards = [float(self.np_random.integers(100))] * (99 if seed % 3 == 0 else 2)
        return first


def test_every_agent_and_rule_meets_the_same_episodes_also_where_some_are_cut(agent, notes):
    alone = trueppo.train(Luck, num_envs=1, eval_episodes=0, eval_max_steps=7, **SHORT).agent
    results = [trueppo.evaluate(player, Luck, 23, seed=0) for player in (agent, alone)]
    assert results[0] == results[1] and 0 < results[0].unfinished < 23
    assert f"{results[0].unfinished} of 23 evaluation episodes were cut at 7 steps" in notes()
    rule = trueppo.evaluate(lambda obs: 0, Luck, 23, seed=0)
    per_step = [np.divide(result.returns, result.lengths).tolist() for result in (rule, results[0])]
    assert per_step[0] == per_step[1]


def test_a_time_limit_can_be_given_to_a_rule_and_taken_from_an_agent(notes):
    agent = trueppo.train(Chain, max_episode_steps=2, eval_episodes=0, **SHORT).agent
    assert trueppo.evaluate(agent, episodes=1).lengths == [2] and "cut at 2 steps" in notes()
    assert trueppo.evaluate(agent, episodes=1, max_episode_steps="off").lengths == [3]
    assert trueppo.evaluate(lambda obs: 0, Chain, 1, max_episode_steps=2).lengths == [2]


def test_a_rule_is_held_to_the_space_and_the_mask():
    from tests.envs.simulators import One

    with pytest.raises(trueppo.Error, match=r"chose 7, which is not in Discrete\(2\)"):
        trueppo.evaluate(lambda obs: 7, Chain, 1)
    with pytest.raises(trueppo.Error, match="not allowed by the action_mask"):
        trueppo.evaluate(lambda obs: 0, One, 1)
    steered = Cue(action_space=gym.spaces.Box(-2, 2, (1,)), pay=lambda cue, push: float(push[0]))
    assert trueppo.evaluate(lambda obs: np.float32([9]), steered, 1).returns == [2]


def test_a_score_is_printed_with_its_interval_and_its_cuts(tmp_path, capsys):
    # The mean 2 and the standard error 1 / sqrt(3). Student's t at 2 degrees of freedom is 4.303.
    low, high = Evaluation([1, 2, 3], [1] * 3, {}, 0).interval
    assert (low, high) == pytest.approx((2 - 4.303 / 3**0.5, 2 + 4.303 / 3**0.5), abs=1e-3)
    words = ["--eval-max-steps=2", "--eval-episodes=3", f"--out={tmp_path}", "--steps=1"]
    assert main(["train", "tests.probes:Chain", *words]) == 0
    said = "score 0 (95% interval 0 to 0; std 0) in 3 episodes, of which 3 cut at eval_max_steps"
    assert said in capsys.readouterr().out


class Rig(Anything):
    is_open = False

    def __init__(self, gain=1):
        assert not Rig.is_open, "the rig is in use"
        super().__init__()
        Rig.is_open = True

    def close(self):
        Rig.is_open = False


@pytest.mark.parametrize(
    "extra",
    [
        {"eval_every": 16},
        {"eval_every": 16, "eval_env_kwargs": {"gain": 2}, "replay_on_resume": False},
        {"imitate": lambda obs: obs, "imitation_steps": 8, "eval_env": lambda: Rig()},
    ],
)
def test_one_rig_is_never_open_twice_and_training_goes_on_undisturbed(extra, monkeypatch):
    monkeypatch.setattr("trueppo.training.imitation.student._UPDATES", 12)
    with Run(Rig, Config(num_envs=1, **SHORT, **extra)) as run:
        for _ in run:
            trueppo.evaluate(run.agent, episodes=1)
    assert run.status == "done" and not Rig.is_open
    if list(extra) == ["eval_every"]:
        with Run(Rig, Config(num_envs=1, **SHORT)) as undisturbed:
            list(undisturbed)
        np.testing.assert_array_equal(weights(run), weights(undisturbed))


class Market:
    """Each episode has 5 steps, and each pays what the file says. `reset` sets clocks at random."""

    num_envs, max_episode_length, single_action_space = 4, 5, gym.spaces.Discrete(2)
    open, level = 0, 1

    def __init__(self, data):
        self.pay, Market.open = float(data.read_text()), Market.open + 1

    def reset(self, *, seed=None, options=None):
        self.episode_length_buf = np.random.default_rng(seed).integers(1, 5, 4)
        return np.zeros((4, 1), np.float32), {}

    def step(self, actions):
        self.episode_length_buf = (self.episode_length_buf + 1) % 5
        rewards, is_over = np.full(4, self.pay * self.level), self.episode_length_buf == 0
        return np.zeros((4, 1), np.float32), rewards, np.zeros(4, bool), is_over, {}

    def close(self):
        Market.open -= 1


@pytest.mark.parametrize(
    ("extra", "score"),
    [({}, 5), ({"eval_every": 32}, 5), ({"schedules": {"env.level": [9, 9]}}, 5), (None, -5)],
)
def test_a_simulator_is_scored_on_whole_episodes_as_asked_for_and_closed(extra, score, tmp_path):
    (train := tmp_path / "train").write_text("1"), (test := tmp_path / "test").write_text("-1")
    extra = {"eval_env_kwargs": {"data": test}} if extra is None else extra
    with Run(Market, Config(env_kwargs={"data": train}, **SHORT, **extra)) as run:
        assert {episode.length for iteration in run for episode in iteration.episodes} == {5}
    assert run.evaluation.returns == [score] * 10
    assert trueppo.evaluate(lambda obs: 0, Market, 6, env_kwargs={"data": test}).returns == [-5] * 6
    assert Market.open == 0


@pytest.mark.parametrize(
    ("env", "extra"),
    [
        ("Pendulum-v1", {"eval_env_kwargs": {"gravity": 5}}),
        (Chain, {"eval_env_kwargs": {"pixels": True}}),
        (GAMES + "tictactoe.tictactoe:env", {"eval_env": GAMES + "connect_four.connect_four:env"}),
        (GAMES + "tictactoe.tictactoe:env", {"eval_env": "CartPole-v1"}),
    ],
)
def test_a_misfit_of_the_evaluations_environment_is_refused_at_the_start(env, extra):
    with pytest.raises(trueppo.Error):
        Run(env, Config(**SHORT, **extra))


def test_the_last_evaluation_competes_and_a_changed_one_starts_the_contest_again(tmp_path):
    def scores(**arguments):
        return trueppo.evaluate(
            tmp_path / "best.safetensors", episodes=10, seed=1, **arguments
        ).mean

    run = trueppo.train("CartPole-v1", seed=1, steps=4000, eval_every=2000, out=tmp_path)
    logged = {
        int(r["global_step"]): float(r["mean_reward"]) for r in rows(tmp_path / "evaluations.csv")
    }
    assert (
        list(logged) == [2048, 3072]
        and logged[2048] < logged[3072] == scores() == run.evaluation.mean
    )

    # Every episode now scores -1, so the best agent can be equalled and not beaten.
    best = (tmp_path / "best.safetensors").read_bytes()
    run = trueppo.resume(tmp_path, steps=5000, eval_env_kwargs={"sutton_barto_reward": True})
    assert (run._evaluations._best, (tmp_path / "best.safetensors").read_bytes()) == (-1, best)
