import copy

import gymnasium as gym
import numpy as np
import onnxruntime
import pytest
import torch
from pettingzoo import ParallelEnv

import trueppo
from trueppo.runs.reading.readers import read_progress

SHORT = {"seed": 1, "num_envs": 8, "rollout_steps": 32, "steps": 256, "hidden_sizes": (16,)}
SHORT |= {"eval_episodes": 0, "live_diagnosis": False}
SEEN = np.zeros(1, np.float32)


class OneMove(ParallelEnv):
    """Everyone sees the same, moves once, and is paid `pay(actions)`."""

    moves = 0

    def __init__(self, names=("left", "right"), pay=lambda actions: actions == [0, 1], choices=2):
        self.possible_agents, self.pay, self.choices = (
            list(names),
            pay,
            gym.spaces.Discrete(choices),
        )

    def observation_space(self, agent):
        return gym.spaces.Box(0, 1, (1,))

    def action_space(self, agent):
        return self.choices

    def each(self, value):
        return dict.fromkeys(self.possible_agents, value)

    def reset(self, seed=None, options=None):
        self.agents = list(self.possible_agents)
        return self.each(SEEN), self.each({})

    def step(self, actions):
        self.agents, OneMove.moves = [], OneMove.moves + len(actions)
        paid = self.pay(np.array([actions[name] for name in self.possible_agents]))
        rewards = dict(zip(self.possible_agents, map(float, paid), strict=True))
        return self.each(SEEN), rewards, self.each(True), self.each(False), self.each({})


def higher(players=2):
    return lambda: OneMove([f"p_{i}" for i in range(players)], lambda a: a - a.mean(), 10)


@pytest.fixture(scope="module")
def told():
    return trueppo.train(OneMove, **SHORT | {"steps": 12_000, "frame_stack": 1}).agent


def test_players_of_one_policy_learn_their_own_roles_and_keep_them_in_every_file(told, tmp_path):
    assert told.policies == {"left": ["left", "right"]}
    told.save(tmp_path / "both")
    for wanted, player in enumerate(told):
        told[player].save(tmp_path / "one")
        agents = (
            told[player],
            trueppo.load(tmp_path / "both")[player],
            trueppo.load(tmp_path / "one"),
        )
        assert [agent.act(SEEN, deterministic=True) for agent in agents] == [wanted] * 3
    told["right"].export_onnx(tmp_path / "right.onnx")
    assert onnxruntime.InferenceSession(tmp_path / "right.onnx").run(None, {"obs": SEEN[None]}) == [
        1
    ]


@pytest.mark.parametrize(
    "extra",
    [
        {},
        {"env_kwargs": {"names": ["right", "left"]}},
        {"policies": "separate"},
        {"opponents": {"left": "random"}},
    ],
)
def test_a_run_that_starts_from_them_acts_as_they_did(told, extra):
    config = trueppo.Config.from_preset("games", **SHORT, **extra)
    with trueppo.Run(OneMove, config, init_from=told) as run:
        for player, agent in run.agent.items():
            before, after = (one.outputs(SEEN[None]) for one in (told[player], agent))
            torch.testing.assert_close((after.logits, after.values), (before.logits, before.values))


@pytest.mark.parametrize(
    ("names", "paid", "wins"),
    [
        (["a", "b", "c", "d"], [1, 1, -1, -1], [1, 1, 0, 0]),
        (["red_0", "red_1", "blue_0", "blue_1"], [3, 0, 1, 1], [1, 1, 0, 0]),
        (["p_0", "p_1", "p_2"], [2, 1, 0], [1, 0, 0]),
        (["p_0", "p_1"], [1, 1], [0, 0]),
    ],
)
def test_a_win_is_a_teams(names, paid, wins):
    agents = trueppo.train(lambda: OneMove(names, lambda _: paid), **SHORT).agent
    assert [row["wins"] for row in trueppo.evaluate(agents, episodes=1).players.values()] == wins


def test_the_target_the_report_and_a_trial_follow_the_score_against_random_play(tmp_path):
    """Always the highest of ten gains (9 - 4.5) / 2 on a random player, and 0 on itself."""
    settings = SHORT | {"steps": 200_000, "target_score": 1.0, "entropy_coef": 0.01, "num_envs": 32}
    (trial,) = trueppo.experiment(higher(), trials=1, jobs=1, out=tmp_path, **settings)
    assert trial.global_step < 100_000 and trial.mean_reward >= 1
    assert read_progress(trial.path / "progress.csv").score == trial.mean_reward
    assert trueppo.resume(trial.path, env=higher()).global_step == trial.global_step


@pytest.mark.parametrize("players", [2, 100])
def test_measuring_stays_under_a_tenth_of_the_run(players):
    with trueppo.Run(
        higher(players),
        trueppo.Config.from_preset("games", **SHORT | {"steps": 8_192, "epochs": 1}),
    ) as run:
        OneMove.moves = 0
        assert np.isfinite([iteration.metrics.get("rating", np.nan) for iteration in run][-1])
    assert run.global_step < OneMove.moves < 1.1 * run.global_step


@pytest.mark.parametrize("spoils", [True, False])
def test_the_mean_is_kept_only_where_it_is_no_weaker(spoils, notes):
    """The body sets the policy: to the best move at the end, and perhaps the worst before."""
    settings = SHORT | {"steps": 8_192, "learning_rate": 1e-9, "epochs": 1, "num_envs": 32}
    config = trueppo.Config.from_preset("games", **settings)
    with trueppo.Run(higher(), config) as run:
        bias = run.agent["p_0"]._model.network.policy.linear.bias.data
        for iteration in run:
            if (left := config.iterations - 1 - iteration.index) > 0:
                bias[:] = torch.arange(10.0) * (9 if left == 1 else -9 if spoils else 20)
                last = copy.deepcopy(bias)
    assert run.agent["p_0"].act(SEEN, deterministic=True) == 9
    assert torch.allclose(bias, last, atol=1e-4) == spoils == ("keeps its last weights" in notes())


class WithAll(OneMove):
    def step(self, actions):
        obs, rewards, dead, cut, infos = super().step(actions)
        return obs, rewards, dead | {"__all__": True}, cut | {"__all__": False}, infos


class NestedState(OneMove):
    def state(self):
        return {"clock": 1, "ball": np.ones((2, 2))}


@pytest.mark.parametrize(
    ("game", "extra", "state_width"),
    [
        (WithAll, {}, 0),
        (lambda: OneMove((0, 1)), {"opponents": {1: "random"}}, 0),
        (NestedState, {"central_critic": True}, 5),
        ("pettingzoo.classic.rps.rps:env", {"central_critic": True}, 8),
    ],
)
def test_a_games_own_habits_are_read(game, extra, state_width):
    agents = trueppo.train(game, **SHORT, **extra).agent
    assert next(iter(agents.values()))._model.observations.state_width == state_width
