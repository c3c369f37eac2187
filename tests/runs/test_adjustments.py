"""Training for longer, schedules, and `run.set`."""

import json
import signal
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch

import trueppo
from tests.support import assert_same_run, rows, weights
from trueppo import Config, Run
from trueppo.cli import main

SHORT = {"num_envs": 2, "rollout_steps": 10, "steps": 200, "seed": 1, "eval_episodes": 0}
SHORT |= {"hidden_sizes": (8, 8), "epochs": 2}


class Level(gym.Env):
    """Each step pays the level, and a little for the action. It remembers its first level."""

    observation_space, action_space = gym.spaces.Box(0, 99, (2,)), gym.spaces.Box(-1, 1, (1,))
    level = 50.0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.first = 0, self.level
        return np.float32([self.level, self.np_random.random()]), {}

    def step(self, action):
        self.time += 1
        info = {"began": {"at": self.first}, "pair": np.array([1, 2]), "wide": np.ones(99) * 3}
        obs = np.float32([self.level, self.np_random.random()])
        return obs, self.level + 1e-3 * float(action[0]), False, self.time == 7, info


NAME = f"{Path(__file__)}:Level"


def column(path, name):
    return [float(row[name]) for row in rows(path / "progress.csv")]


def test_schedules_join_their_values_by_lines_and_are_logged(tmp_path):
    words = ["--schedules", "entropy-coef=[0.01,0]", "env.level=[0,1,1]", "epochs=[1,3]"]
    words += ["learning_rate=[1e-3,3e-3]", *(f"--{name}={value}" for name, value in SHORT.items())]
    assert main(["train", NAME, "--out", str(tmp_path), *words]) == 0
    tenths = np.arange(10) / 10
    assert column(tmp_path, "entropy_coef") == pytest.approx(0.01 * (1 - tenths))
    assert column(tmp_path, "learning_rate") == pytest.approx(1e-3 + 2e-3 * tenths)
    assert column(tmp_path, "policy_steps") == [4] * 3 + [8] * 5 + [12] * 2
    levels = [0, 0.2, 0.4, 0.6, 0.8, 1, 1, 1, 1, 1]
    assert column(tmp_path, "env.level") == pytest.approx(levels)
    assert column(tmp_path, "mean_step_reward") == pytest.approx(levels, abs=2e-3)
    first = rows(tmp_path / "episodes.csv")[0]
    logged = {name: float(first[name]) for name in ("began.at", "pair.0", "pair.1", "wide.mean")}
    assert logged == {"began.at": 0, "pair.0": 1, "pair.1": 2, "wide.mean": 3}


@pytest.mark.parametrize(
    "settings", [{"engine": "compiled"}, {"engine": "torch"}, {"optimizer": torch.optim.SGD}]
)
def test_set_changes_the_next_iteration(settings):
    with Run(Level, Config.from_preset("default", **SHORT, **settings)) as run:
        next(run)
        before = weights(run)
        run.set(learning_rate=0, gamma=0, **{"env.level": 3})
        rollout = next(run).rollout
        np.testing.assert_array_equal(weights(run), before)
        np.testing.assert_allclose(rollout.targets, rollout.rewards, atol=1e-5)
        assert rollout.raw_rewards.mean() == pytest.approx(3, abs=2e-3) and run.config.gamma == 0
        run.set(learning_rate=1e-3)
        assert next(run).metrics["learning_rate"] > 0 and (weights(run) != before).any()


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"num_envs": 4}, "num_envs cannot change while a run trains"),
        ({"ent_coef": 0.1}, "Ours is entropy_coef"),
        ({"clip": -1}, "must be above 0"),
        ({"env.levle": 1}, "Did you mean 'level'"),
        ({"value_learning_rate": 1e-3}, "its own optimiser"),
    ],
)
def test_what_cannot_change_is_refused_and_nothing_is_lost(settings, words):
    with Run(Level, Config(**SHORT)) as run:
        with pytest.raises(trueppo.Error, match=words):
            run.set(entropy_coef=0.5, **settings)
        assert run.config.entropy_coef == 0 and "entropy_coef" not in next(run).metrics
    with pytest.raises(trueppo.Error, match=words):
        trueppo.train(Level, schedules={name: [value] for name, value in settings.items()}, **SHORT)


def test_a_longer_run_ramps_its_rate_up_and_makes_up_for_its_early_fall(tmp_path):
    options = SHORT | {"steps": 800, "lr_schedule": "linear", "learning_rate": 1.0}
    trueppo.train(
        NAME,
        preset="sb3",
        out=tmp_path,
        num_minibatches=1,
        max_grad_norm=1e-12,
        schedules="env.level=[0,1]",
        **options,
    )
    with pytest.raises(trueppo.Error, match="has made 800 already"):
        trueppo.resume(tmp_path, steps=400)
    assert main(["resume", str(tmp_path), "--steps", "1.6k"]) == 0
    # From 1 to 0 twice over adds up to as much as from 1 to 0 once, at half the pace.
    rates, planned = np.array(column(tmp_path, "learning_rate")), 2 - np.arange(80) / 40
    # A tenth of the 40 iterations that are left is the ramp.
    assert rates[39:44] == pytest.approx([1 / 40, *(planned[40:44] * [0.25, 0.5, 0.75, 1])])
    assert rates[44:] == pytest.approx(planned[44:])
    assert column(tmp_path, "env.level")[39:] == pytest.approx([39 / 40] + [1] * 40)
    info = json.loads((tmp_path / "info.json").read_text())
    assert (info["status"], info["global_step"]) == ("done", 1600)
    assert {"step": 800, "name": "steps", "from": 800, "to": 1600} in info["changes"]
    assert trueppo.resume(tmp_path).global_step == 1600


def project(path, dies_at=()):
    """From wherever it stands: 200 steps with schedules and changes, and then 200 more."""
    schedules = {"entropy_coef": [0.1, 0], "env.level": [0, 1], "gamma": [0.5, 0.9]}
    config = Config.from_preset("default", **SHORT, schedules=schedules, checkpoint_every=40)
    for steps in (200, 400):
        if not (path / "info.json").exists():
            run = Run(NAME, config, path)
        elif json.loads((path / "info.json").read_text())["global_step"] < steps:
            run = Run.open(path, steps=steps)
        else:
            continue
        with run:
            for iteration in run:
                if iteration.index == 2:
                    run.set(clip=0.05, gamma=0.7)
                if iteration.index == 12:
                    run.set(**{"env.level": 9.0, "minibatch_size": 7})
                if iteration.index in dies_at:
                    signal.raise_signal(signal.SIGKILL)


def test_schedules_changes_and_an_extension_survive_kills_bit_for_bit(tmp_path):
    killed = tmp_path / "killed"
    for index in (4, 14):
        code = (
            f"from tests.runs.test_adjustments import *; project(Path({str(killed)!r}), [{index}])"
        )
        ended = subprocess.run([sys.executable, "-c", code], cwd=Path(__file__).parents[2])
        assert ended.returncode == -signal.SIGKILL
    project(killed)
    project(tmp_path / "whole")
    assert_same_run(tmp_path / "whole", killed)
    changes = [json.loads((p / "info.json").read_text())["changes"] for p in tmp_path.iterdir()]
    assert changes[0] == changes[1]
    assert [(c["step"], c["name"], c["to"]) for c in changes[0]] == [
        *[(60, "clip", 0.05), (60, "gamma", 0.7), (200, "steps", 400)],
        *[(260, "env.level", 9), (260, "minibatch_size", 7)],
    ]


class Elsewhere(Level):
    def __init__(self, level):
        self.level = level


def test_the_best_agent_is_chosen_in_another_environment(tmp_path):
    options = SHORT | {"eval_every": 100, "eval_episodes": 2}
    elsewhere = {"eval_env": f"{Path(__file__)}:Elsewhere", "eval_env_kwargs": "level=2"}
    trueppo.train(NAME, out=tmp_path, stop_at=100, **elsewhere, **options)
    assert trueppo.resume(tmp_path).evaluation.mean == pytest.approx(14, abs=0.01)
    assert [float(row["began.at"]) for row in rows(tmp_path / "evaluations.csv")] == [2, 2]
    assert (tmp_path / "best.safetensors").exists()
    assert main(["train", NAME, "--config", str(tmp_path / "config.toml")]) == 2  # it names code
    with pytest.raises(trueppo.Error, match="Name the environment that it was trained on"):
        Run(Level, Config(eval_env="CartPole-v1", **options))


def test_with_a_target_the_progress_line_shows_the_mean_that_stops_the_run(tmp_path, capsys):
    words = [f"--{name}={value}" for name, value in (SHORT | {"steps": 10_000}).items()]
    words += ["--schedules=env.level=[0,10]", "--target-score=7"]
    assert main(["train", NAME, "--out", str(tmp_path), *words]) == 0
    scores = [float(row["score"]) for row in rows(tmp_path / "episodes.csv")]
    line = capsys.readouterr().err.splitlines()[-1]
    assert f"last 20 scores {np.mean(scores[-20:]):.3g}, target 7" in line and "at most" in line
    with pytest.raises(trueppo.Error, match="reached its target_score"):
        trueppo.resume(tmp_path, steps=20_000)
