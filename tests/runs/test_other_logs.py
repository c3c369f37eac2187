"""Other libraries' logs keep their identity.

Stable-Baselines3 writes its own here. `logs/` holds what Tianshou 2.1 and RLlib 2.61 wrote on
CartPole-v1, less RLlib's timers and host. Baselines and Spinning Up need TensorFlow 1 and an old
Gym, so their files are made to the format of their source.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import EvalCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.logger import configure
from torch.utils.tensorboard import SummaryWriter

import trueppo
from trueppo.cli import main
from trueppo.diagnosis import published
from trueppo.runs.reading.history import History

LOGS = Path(__file__).parent / "logs"


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def monitor(path, rows, env="CartPole-v1", mark="#"):
    """Rows of score and length, and perhaps seconds."""
    lines = (",".join(map(str, (*row, k + 1)[:3])) for k, row in enumerate(rows))
    header = mark + json.dumps({"t_start": 1000.0, "env_id": env})
    return write(path, "\n".join([header, "r,l,t", *lines]) + "\n")


def scores(*paths, **options):
    return {k: m["scores"] for k, m in trueppo.report(*paths, **options)["methods"].items()}


def only(path, **options):
    """The score and steps, on which `report` and `diagnose` must agree."""
    (method,) = trueppo.report(path, **options)["methods"].values()
    ((score,),), (steps,) = method["scores"].values(), method["steps"].values()
    diagnosed = trueppo.diagnose(path, **options)
    assert (diagnosed["score"], diagnosed["steps"]) == (score, steps)
    return score, steps


def test_each_log_of_a_real_sb3_run_gives_what_sb3_logged(tmp_path):
    envs = make_vec_env("CartPole-v1", 1, seed=1, monitor_dir=str(tmp_path))
    model = PPO("MlpPolicy", envs, n_steps=256, n_epochs=1, seed=1)
    model.set_logger(configure(str(tmp_path), ["csv", "tensorboard"]))
    evaluations = EvalCallback(
        make_vec_env("CartPole-v1", 1), eval_freq=256, log_path=str(tmp_path / "eval"), verbose=0
    )
    model.learn(768, callback=evaluations)
    logged = np.mean([episode["r"] for episode in model.ep_info_buffer])
    assert only(tmp_path)[0] == pytest.approx(logged)
    assert only(tmp_path / "progress.csv") == pytest.approx((logged, 768))
    assert only(next(tmp_path.glob("events*"))) == pytest.approx((logged, 768))
    assert only(tmp_path / "eval") == pytest.approx((evaluations.last_mean_reward, 768))


def test_evaluations_are_never_unpickled(tmp_path):
    ragged = np.array([[1.0], [1.0, 2.0]], object)
    np.savez(tmp_path / "evaluations.npz", timesteps=[1, 2], results=ragged)
    with pytest.raises(trueppo.Error, match="pickle is never opened"):
        trueppo.report(tmp_path)


def test_tianshou_and_rllib_give_the_score_that_they_printed(tmp_path):
    for name, place in {
        "tianshou-2.1.tfevents": "a/CartPole-v1/ppo/0/261229-020000/events.out.tfevents.1",
        "rllib-2.61.json": "b/PPO_CartPole-v1_a2dc2_00000_0/result.json",
    }.items():
        shutil.copy(LOGS / name, write(tmp_path / place, ""))
    assert only(tmp_path / "a") == pytest.approx((26.08, 4000), abs=0.005)
    assert only(tmp_path / "b") == (20.857142857142858, 600)
    assert {k: list(envs) for k, envs in scores(tmp_path).items()} == {
        "ppo": ["CartPole-v1"],
        "rllib-ppo": ["CartPole-v1"],
    }


def test_baselines_and_spinning_up(tmp_path):
    header = "eplenmean,eprewmean,fps,misc/time_elapsed,misc/total_timesteps\n"
    write(tmp_path / "a/progress.csv", header + "nan,nan,9,1,2048\n30,31.5,9,2,4096\n")
    assert only(tmp_path / "a") == (31.5, 4096)
    for seed, gamma, score in ((0, 0.99, 5), (10, 0.99, 6), (20, 0.9, 7)):
        place = tmp_path / f"b/mine/mine_s{seed}"
        header = "Epoch\tAverageEpRet\tStdEpRet\tTotalEnvInteracts\tTime\n"
        write(place / "progress.txt", header + f"0\t1\t1\t4000\t3\n1\t{score}\t1\t8000\t6\n")
        write(place / "config.json", json.dumps({"exp_name": "mine", "seed": seed, "gamma": gamma}))
    assert "--env-name" in trueppo.report(tmp_path / "b")["notes"][-2]
    assert scores(tmp_path / "b", env_name="Hopper-v2") == {
        "mine[gamma=0.99]": {"Hopper-v2": [5, 6]},
        "mine[gamma=0.9]": {"Hopper-v2": [7]},
    }


@pytest.mark.parametrize(
    ("layout", "methods"),
    [
        ("{method}/CartPole-v1_{seed}/0.monitor.csv", ["a2c", "ppo"]),
        ("{method}/CartPole-v1/{seed}/monitor.csv", ["a2c", "ppo"]),
        ("CartPole-v1/{method}/{seed}/monitor.csv", ["a2c", "ppo"]),
        ("{method}/{seed}/monitor.csv", ["sb3[a2c]", "sb3[ppo]"]),
        ("{method}_seed{seed}/monitor.csv", ["sb3[a2c]", "sb3[ppo]"]),
        ("{method}-run{seed}.monitor.csv", ["sb3[a2c]", "sb3[ppo]"]),
    ],
)
def test_methods_are_not_pooled_and_seeds_are(layout, methods, tmp_path):
    for method, score in (("a2c", 100), ("ppo", 400)):
        for seed in (1, 2):
            monitor(tmp_path / layout.format(method=method, seed=seed), [(score + seed, 9)])
    expected = [{"CartPole-v1": [101, 102]}, {"CartPole-v1": [401, 402]}]
    assert scores(tmp_path) == dict(zip(methods, expected, strict=True))


def test_what_may_differ_is_pooled_only_when_asked(tmp_path, capsys):
    monitor(tmp_path / "monday/monitor.csv", [(1, 9)])
    monitor(tmp_path / "friday/monitor.csv", [(2, 9)])
    monitor(tmp_path / "friday/eval.monitor.csv", [(500, 500)])
    assert main(["report", str(tmp_path)]) == 0
    assert "--pool" in capsys.readouterr().out
    assert scores(tmp_path, pool=True) == {"sb3": {"CartPole-v1": [2, 1]}}


def test_cleanrls_runs_are_told_apart_by_their_hyperparameters(tmp_path):
    for seed, rate in ((1, 0.1), (2, 0.1), (3, 0.5)):
        with SummaryWriter(tmp_path / f"Hopper-v4__ppo__{seed}__170000000{seed}") as writer:
            table = f"|param|value|\n|-|-|\n|seed|{seed}|\n|learning_rate|{rate}|"
            writer.add_text("hyperparameters", table)
            writer.add_scalar("charts/episodic_return", seed, 10)
    assert scores(tmp_path) == {
        "cleanrl-ppo[learning_rate=0.1]": {"Hopper-v4": [1, 2]},
        "cleanrl-ppo[learning_rate=0.5]": {"Hopper-v4": [3]},
    }


def test_a_job_that_appended_comes_last_and_a_sorted_file_is_put_back(tmp_path):
    first, second = [(0, 10, t + 1) for t in range(300)], [(10, 10, t + 1.5) for t in range(150)]
    assert only(monitor(tmp_path / "a/monitor.csv", first + second)) == (10, 4500)
    backwards = [(t, 10, t + 1) for t in reversed(range(150))]
    assert only(monitor(tmp_path / "b/monitor.csv", backwards)) == (99.5, 1500)


@pytest.mark.parametrize(
    ("length", "mark", "unit", "steps"),
    [
        (3301, "#", None, 2475),
        (810, "#", None, 2430),
        (3301, "# ", None, 9903),
        (810, "#", "frames", 607),
    ],
)
def test_an_atari_monitor_counts_frames_or_steps(length, mark, unit, steps, tmp_path):
    file = monitor(tmp_path / "0.monitor.csv", [(-21, length)] * 3, "PongNoFrameskip-v4", mark)
    assert only(file, step_unit=unit) == (-21, steps)
    is_said = any("--step-unit" in note for note in trueppo.diagnose(file, step_unit=unit)["notes"])
    assert is_said == (mark == "#" and unit is None)


def test_a_german_length_has_thousands(tmp_path):
    text = "r;l;t\n21,5;21;0,51\n1.120,5;1.120;12,75\n200,5;200;1.013,5\n"
    assert only(write(tmp_path / "monitor.csv", text)) == (447.5, 1341)


def test_our_own_runs_keep_their_identity(tmp_path):
    code = "from gymnasium.envs.classic_control import CartPoleEnv\nclass Pong(CartPoleEnv): pass\n"
    game = f"{write(tmp_path / 'game.py', code)}:Pong"
    for name, gamma in (("a", 0.9), ("b", 0.8)):
        trueppo.train(game, out=tmp_path / name, steps=1024, gamma=gamma, eval_episodes=0)
    summary = trueppo.report(tmp_path)
    assert list(summary["methods"]) == ["ppo[gamma=0.8]", "ppo[gamma=0.9]"]
    assert summary["environments"] == ["<Pong>"] and summary["scales"]["<Pong>"]["zero"] > 0


def test_games_cut_at_108000_frames_are_not_judged_below_longer_ones(tmp_path):
    table = write(tmp_path / "a.csv", "method,env,trial,score,steps\na,Atlantis,1,850000,1e7\n")
    verdict = trueppo.report(table)["methods"]["a"]["published"]["Atlantis"]["verdict"]
    assert "400,000 frames" in verdict
    assert published.compare("Atlantis", 1e7, 20_000)["verdict"].startswith("below")
    for length, frames, is_cut in (
        (27_000, 108_000, True),
        (9000, 108_000, False),
        (100_000, 400_000, False),
    ):
        episodes, config = {"length": np.full(8, length)}, trueppo.Config(max_episode_frames=frames)
        assert History("Breakout", {}, episodes, config=config).cuts_games_short == is_cut
