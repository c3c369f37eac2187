"""What memory costs: steps a second beside an MLP's and beside the floor, and time at first use.

    python -m benchmarks.memory_speed steps first-use

Run nothing else meanwhile. `speed.py` compares with sb3-contrib.
"""

import argparse
import contextlib
import os
import statistics
import subprocess
import sys
import tempfile
import time

import numpy as np

import trueppo
from benchmarks import results, speed, tasks

ROUNDS, TURN_S = 5, 1.0
EQUAL = {"preset": "sb3", **speed.RECURRENT}
SIDES = {"default": {"preset": "default"}, "equal": EQUAL}


def _rate(run) -> float:
    began, first = time.perf_counter(), run.global_step
    while time.perf_counter() - began < TURN_S:
        next(run)
    return (run.global_step - first) / (time.perf_counter() - began)


def _floor(run) -> float:
    """The environment alone, and the network's products at the best of BLAS, on all cores."""
    env, square = tasks.cartpole_without_velocity(), np.ones((1024, 1024), np.float32)
    env.reset(seed=1)
    began = time.perf_counter()
    for step in range(10_000):
        if any(env.step(step % 2)[2:4]):
            env.reset()
    step_s, began = (time.perf_counter() - began) / 10_000 / os.cpu_count(), time.perf_counter()
    for _ in range(20):
        square @ square
    product_s = (time.perf_counter() - began) / (20 * 1024**3)
    weights = sum(parameter.numel() for parameter in run.agent.parameters())
    return 1 / (step_s + product_s * weights * (1 + 3 * run.config.epochs))


def steps() -> dict:
    figures = {}
    for name, settings in SIDES.items():
        with contextlib.ExitStack() as stack:
            runs = {}
            for memory in ("none", "gru"):
                given = dict(settings, memory=memory, seed=1, steps=10**8, eval_episodes=0)
                config = trueppo.Config.from_preset(given.pop("preset"), **given)
                runs[memory] = stack.enter_context(trueppo.Run(speed.ENVS["recurrent"], config))
                next(runs[memory]), next(runs[memory])
            rounds = [[_rate(run) for run in runs.values()] for _ in range(ROUNDS)]
            mlp, gru = (round(statistics.median(column)) for column in zip(*rounds, strict=True))
            ratios = sorted(round(ours / plain, 2) for plain, ours in rounds)
            figures[name] = {"mlp": mlp, "gru": gru, "ratios": ratios}
            figures[name]["floor_of_gru"] = round(_floor(runs["gru"]))
    return figures


def first_use() -> dict:
    """Seconds of a short command with no compiled kernel."""
    command = [sys.executable, "-m", "trueppo", "train", "CartPole-v1", "--steps=4096", "--seed=1"]
    sides = {"ours": [], "ours with memory": ["--memory=gru"]}
    seconds = {name: [] for name in sides}
    for name in [*sides] * 2:
        with tempfile.TemporaryDirectory() as place:
            variables, began = os.environ | {"NUMBA_CACHE_DIR": place}, time.perf_counter()
            subprocess.run(
                command + sides[name], cwd=place, env=variables, check=True, capture_output=True
            )
            seconds[name].append(round(time.perf_counter() - began, 1))
    return seconds


if __name__ == "__main__":
    parts = {"steps": steps, "first-use": first_use}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="+", choices=parts)
    arguments = parser.parse_args()
    for name in arguments.names:
        results.keep("memory_speed", name, parts[name]())
