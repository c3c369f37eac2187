"""Kill runs with SIGKILL at random moments, and compare each with a run left alone.

    python -m benchmarks.kills [TASK...]

Each start has 0, 1 or 2 workers at random, which under `default` collect whole rollouts. It
saves a checkpoint at every iteration, so that kills land in writes too. Processes are forked from
this one to spare them the imports.
"""

import multiprocessing
import random
import sys
import tempfile
import time
from pathlib import Path

import torch

import trueppo
from benchmarks import results
from tests.support import assert_same_run

SEED = 0
COMMON = {"seed": 1, "threads": 1, "num_envs": 2, "eval_episodes": 0, "checkpoint_every": 1}
MLP = {"rollout_steps": 32, "epochs": 2, "num_minibatches": 2}
PIXELS = {"rollout_steps": 16, "steps": 960, "epochs": 1, "num_minibatches": 1, "frame_skip": 8}
PIXELS |= {"encoder": "nature-small", "sticky_actions": 0.25}
TASKS = {  # the environment, the kills, and the settings
    "CartPole, compiled": ("CartPole-v1", 16, {**MLP, "steps": 12_800, "engine": "compiled"}),
    "CartPole, torch": ("CartPole-v1", 14, {**MLP, "steps": 3_840, "engine": "torch"}),
    "HalfCheetah, compiled": ("HalfCheetah-v5", 14, {**MLP, "steps": 6_400, "engine": "compiled"}),
    "HalfCheetah, torch": ("HalfCheetah-v5", 14, {**MLP, "steps": 3_200, "engine": "torch"}),
    "Breakout": ("Breakout", 14, PIXELS),
    "Qbert": ("Qbert", 14, PIXELS),
    "masked recall, LSTM": ("tests.probes:Recall", 14, {**MLP, "steps": 1_920, "memory": "lstm"}),
}


def go_on(env: str, path: Path, settings: dict, workers: int, ready) -> None:
    if (path / "info.json").exists():
        run = trueppo.Run.open(path, workers=workers)
    else:
        preset = "atari" if "frame_skip" in settings else "default"
        run = trueppo.Run(
            env, trueppo.Config.from_preset(preset, **settings, workers=workers), path
        )
    ready.set()
    with run:
        for _ in run:
            pass


def torture(name: str, folder: Path, chance: random.Random) -> dict:
    env, wanted, settings = TASKS[name]
    settings, context = COMMON | settings, multiprocessing.get_context("fork")
    started = time.monotonic()
    go_on(env, folder / "whole", settings, 0, context.Event())
    duration_s, kills, runs = time.monotonic() - started, 0, 0
    while kills < wanted:
        path = folder / str(runs)
        while True:
            ready, workers = context.Event(), chance.choice([0, 0, 1, 2])
            process = context.Process(target=go_on, args=(env, path, settings, workers, ready))
            process.start()
            if chance.random() < 0.8:  # the other kills may land in the start itself
                ready.wait(60)
            process.join(chance.uniform(0, duration_s / 6) if kills < wanted else None)
            process.kill()
            process.join()
            if process.exitcode != -9:
                break
            kills += 1
        assert process.exitcode == 0, f"{name} failed"
        assert_same_run(folder / "whole", path)
        runs += 1
    return {"kills": kills, "runs_identical_to_one_left_alone": runs}


def checkpoint_cost(env: str, folder: Path) -> dict:
    preset = {"CartPole-v1": "classic", "HalfCheetah-v5": "mujoco", "Pong": "atari"}[env]
    with trueppo.Run(env, trueppo.Config.from_preset(preset, seed=1), folder) as run:
        seconds = []
        for _ in range(3):
            next(run)
            started = time.monotonic()
            run._save("running")
            seconds.append(time.monotonic() - started)
    return {"seconds": round(max(seconds), 3), "percent_of_a_minute": round(max(seconds) / 0.6, 2)}


if __name__ == "__main__":
    torch.set_num_threads(1)  # OpenMP's threads would hang a forked process
    chance = random.Random(SEED)
    for name in sys.argv[1:] or TASKS:
        with tempfile.TemporaryDirectory() as folder:
            results.keep("kills", name, torture(name, Path(folder), chance))
    for env in ("CartPole-v1", "HalfCheetah-v5", "Pong"):
        with tempfile.TemporaryDirectory() as folder:
            results.keep("kills", f"checkpoint, {env}", checkpoint_cost(env, Path(folder)))
