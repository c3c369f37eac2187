"""Endings are clean and true, what is written can be read, and odd inputs are not misread."""

import json
import shutil
import subprocess
import sys
import tracemalloc
from pathlib import Path

import gymnasium as gym
import numpy as np
import psutil
import pytest
import torch
from gymnasium.envs.classic_control import CartPoleEnv

import trueppo
from tests.support import COMMAND
from trueppo.cli import main
from trueppo.envs.atari import games
from trueppo.system import storage

SHORT = {"seed": 1, "num_envs": 2, "rollout_steps": 32, "steps": 128, "eval_episodes": 0}


def env_file(place, step):
    imports = "import os, sys, time\nfrom gymnasium.envs.classic_control import CartPoleEnv\n"
    (place / "e.py").write_text(f"{imports}class E(CartPoleEnv):\n    def step(self, a): {step}\n")
    return f"{place / 'e.py'}:E"


@pytest.mark.parametrize("command", ["train", "train --workers 1", "experiment --trials 1"])
def test_an_environment_that_exits_is_a_failure(command, tmp_path):
    env = env_file(tmp_path, "sys.exit()")
    assert main([*command.split(), env, "--out", str(tmp_path / "out")]) == 1


def test_a_hung_trial_is_ended(tmp_path):
    env = env_file(
        tmp_path, f"open(r'{tmp_path}/pid', 'w').write(str(os.getpid())); time.sleep(200)"
    )
    (state,) = trueppo.experiment(env, trials=1, worker_timeout_s=1, out=tmp_path / "out")
    assert state.status == "failed" and "worker_timeout_s" in state.error
    assert not psutil.pid_exists(int((tmp_path / "pid").read_text()))


def test_commands_started_together_get_a_folder_each(tmp_path):
    line = [*COMMAND, "train", "CartPole-v1", "--steps", "1024", "--eval-episodes", "0"]
    assert [p.wait() for p in [subprocess.Popen(line, cwd=tmp_path) for _ in range(2)]] == [0, 0]
    assert len(list((tmp_path / "runs").iterdir())) == 2


def test_a_moved_folder_leaves_no_ghost(tmp_path):
    with (
        pytest.raises(trueppo.Error, match="moved or deleted"),
        trueppo.Run("CartPole-v1", trueppo.Config(**SHORT), tmp_path / "run") as run,
    ):
        for iteration in run:
            if iteration.index == 0:
                (tmp_path / "run").rename(tmp_path / "moved")
    assert not (tmp_path / "run").exists()


def test_an_id_registered_here_works_in_an_experiment(tmp_path):
    gym.register("Mine-v0", "gymnasium.envs.classic_control:CartPoleEnv", max_episode_steps=5)
    trueppo.experiment("Mine-v0", trials=1, steps=1024, eval_episodes=0, out=tmp_path)
    assert trueppo.report(tmp_path)["methods"]["ppo"]["scores"] == {"Mine-v0": [5]}


def test_a_long_log_resumes_in_little_memory(tmp_path):
    trueppo.train("CartPole-v1", out=tmp_path, stop_at=64, **SHORT)
    with (tmp_path / "episodes.csv").open("a") as file:
        file.write("64,1.0,1,1\n" * 2_000_000)  # 22 MB, and over 100 MB as lines
    state, _ = storage.read_state(checkpoint := tmp_path / "checkpoint.safetensors", "checkpoint")
    state["logs"]["episodes"]["rows"] += 2_000_000
    checkpoint.write_bytes(storage.encode_state("checkpoint", state))
    tracemalloc.start()
    assert trueppo.resume(tmp_path).status == "done"
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 40e6


def test_a_state_too_large_for_a_header_resumes(tmp_path):
    class Wordy(CartPoleEnv):
        def state_dict(self):
            return {"state": self.state, "world": "x" * 51_000_000}

        def load_state_dict(self, state):
            assert len(state["world"]) == 51_000_000
            self.state = state["state"]

    trueppo.train(Wordy, out=tmp_path, stop_at=64, **SHORT)
    assert trueppo.resume(tmp_path, env=Wordy).status == "done"


@pytest.mark.parametrize(
    ("inputs", "actions", "settings", "cure"),
    [
        (10**6, 2, {"hidden_sizes": (16384,), "num_envs": 1}, "hidden_sizes"),
        (4, 10**9, {}, "action"),
        (4, 2, {"num_envs": 16384, "rollout_steps": 10**6}, "rollout_steps"),
    ],
)
def test_what_cannot_fit_is_refused(inputs, actions, settings, cure):
    class Large(gym.Env):
        observation_space, action_space = (
            gym.spaces.Box(-1, 1, (inputs,)),
            gym.spaces.Discrete(actions),
        )

        def reset(self, *, seed=None, options=None):
            return np.zeros(inputs, np.float32), {}

    with pytest.raises(trueppo.Error, match=cure):
        trueppo.train(Large, **settings)


def test_a_reward_with_a_gradient_is_a_number():
    class Judged(CartPoleEnv):
        def step(self, action):
            return super().step(action)[0], torch.ones(1, requires_grad=True) * 3, True, False, {}

    with trueppo.Run(Judged, trueppo.Config(**SHORT)) as run:
        assert {episode.score for iteration in run for episode in iteration.episodes} == {3}


def test_a_reused_array_under_same_step_autoreset_is_named(caplog):
    class Reuser(gym.Env):
        observation_space, action_space = gym.spaces.Box(0, 1, (1,)), gym.spaces.Discrete(2)

        def __init__(self):
            self.buffer = np.zeros(1, np.float32)

        def reset(self, *, seed=None, options=None):
            self.buffer[0] = 0
            return self.buffer, {}

        def step(self, action):
            self.buffer[0] += 0.25
            return self.buffer, 0.0, False, self.buffer[0] == 1, {}

    mode = gym.vector.AutoresetMode.SAME_STEP
    trueppo.train(gym.vector.SyncVectorEnv([Reuser] * 2, autoreset_mode=mode), **SHORT)
    assert "reuse" in caplog.text


def test_a_long_rollout_stays_on_the_compiled_engine(tmp_path):
    config = trueppo.Config.from_preset("default", rollout_steps=8192)
    with trueppo.Run("CartPole-v1", config, tmp_path):
        assert json.loads((tmp_path / "info.json").read_text())["engine"] == "compiled"


def test_the_grid_encoder_reads_a_game():
    settings = {"steps": 4, "num_envs": 1, "rollout_steps": 4, "num_minibatches": 1}
    assert trueppo.train("Pong", encoder="grid", eval_episodes=0, **settings).status == "done"


def test_every_listed_game_plays_or_says_why_not():
    assert [games.rom_id(games.find_game(n)) for n in ("TicTacToe3D", "VideoChess")] == [
        "tic_tac_toe_3d",
        "video_chess",
    ]
    for name in ("Combat", "Joust", "MazeCraze", "Warlords"):
        with pytest.raises(trueppo.Error, match="cannot run it for one player"):
            games.find_game(name)


def test_spinning_ups_limit_only_caps():
    config = trueppo.Config.from_preset("spinningup", rollout_steps=400, num_envs=1, stop_at=400)
    with trueppo.Run("Pendulum-v1", config) as run:
        assert [episode.length for episode in next(iter(run)).episodes] == [200, 200]


def test_an_edited_constant_reaches_a_cached_kernel(tmp_path):
    package = tmp_path / "trueppo"
    shutil.copytree(
        Path(trueppo.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__")
    )
    (package / "doubling.py").write_text(
        "from trueppo.factor import FACTOR\nfrom trueppo.system.jit import kernel\n"
        "@kernel\ndef scaled(x): return FACTOR * x\n"
    )
    line = [sys.executable, "-B", "-c", "from trueppo.doubling import scaled; print(scaled(10))"]
    for factor in (2, 3):
        (package / "factor.py").write_text(f"FACTOR = {factor}\n")
        assert subprocess.check_output(line, cwd=tmp_path, text=True) == f"{factor}0\n"
