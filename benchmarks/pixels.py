"""Where a step of Pong goes, and the floor that the emulator and bare convolutions set.

    python -m benchmarks.pixels

The shares are of one core, with no workers. `idle` is the share of all cores that goes unused
during a rollout, and during an update, with the machine settings left at auto.
"""

import collections
import contextlib
import time
from unittest import mock

import psutil
import torch

import trueppo
from benchmarks import results
from trueppo.engines.compiled.pixels import PixelActor
from trueppo.envs.atari.env import AtariEnv
from trueppo.envs.atari.screen import Screen
from trueppo.ppo.algorithm import Algorithm
from trueppo.system import machine
from trueppo.training.collect.collector import EnvCollector

ITERATIONS = {"atari": 2, "atari-fast": 4}
TIMED = [
    (AtariEnv, "_frame"),
    (AtariEnv, "_skip"),
    (Screen, "small"),
    (PixelActor, "act"),
    (EnvCollector, "collect"),
    (Algorithm, "learn"),
]


@contextlib.contextmanager
def timing(methods, clock):
    """Sums what `clock` advances by within each method."""
    totals = collections.Counter()

    def timed(name, method):
        def wrapper(*arguments):
            started = clock()
            result = method(*arguments)
            totals[name] += clock() - started
            return result

        return wrapper

    with contextlib.ExitStack() as patches:
        for owner, name in methods:
            patches.enter_context(mock.patch.object(owner, name, timed(name, getattr(owner, name))))
        yield totals


def shares(preset: str) -> dict:
    config = trueppo.Config.from_preset(preset, seed=101, threads=1, workers=0)
    # A run takes hold of its actor's method when it is built, so the timing must start first.
    with timing(TIMED, time.perf_counter) as spent, trueppo.Run("Pong", config) as run:
        next(run)
        spent.clear()
        for _ in range(ITERATIONS[preset]):
            next(run)
        floor = floor_us(run)
    parts = {
        "emulator": spent["_frame"],
        "screen and resize": spent["_skip"] - spent["_frame"] + spent["small"],
        "copies": spent["collect"] - spent["_skip"] - spent["small"] - spent["act"],
        "acting": spent["act"],
        "update": spent["learn"],
    }
    total = sum(parts.values())
    return {
        "us_per_step": round(1e6 * total / ITERATIONS[preset] / config.batch_size),
        "shares": {name: round(seconds / total, 3) for name, seconds in parts.items()},
        "floor_us_per_step": floor,
    }


def floor_us(run: trueppo.Run) -> dict:
    """The emulator with no screen read, and the dense convolutions on ready floats."""
    config, game = run.config, run.agent.make_env()
    game.reset(seed=101)
    started = time.perf_counter()
    for _ in range(500 * config.frame_skip):
        game.ale.act(0)
    emulator = (time.perf_counter() - started) / 500

    layers = run._trainer.learners[0].model.network.actor.encoder.images[0].convolutions
    shape = (config.batch_size // config.num_minibatches, *game.observation_space.shape)
    images, times = torch.rand(shape).permute(0, 3, 1, 2), []
    with run._trainer.learners[0].engine.running():
        for _ in range(3):
            started, x = time.perf_counter(), images
            for layer in layers:
                x = layer(x)
            middle = time.perf_counter()
            torch.autograd.grad(x.sum(), list(layers.parameters()))
            times.append(middle - started + config.epochs * (time.perf_counter() - started))
    return {"emulator": round(1e6 * emulator), "convolutions": round(1e6 * min(times) / shape[0])}


def idle(preset: str) -> dict:
    with trueppo.Run("Pong", trueppo.Config.from_preset(preset, seed=101)) as run:
        next(run)
        family = [psutil.Process(), *psutil.Process().children()]

        def busy() -> float:
            return sum(sum(process.cpu_times()[:2]) for process in family) / machine.cores()

        with timing(TIMED[-2:], time.perf_counter) as wall, timing(TIMED[-2:], busy) as used:
            for _ in range(ITERATIONS[preset]):
                next(run)
    names = {"collect": "rollout", "learn": "update"}
    return {names[name]: round(1 - used[name] / wall[name], 2) for name in wall}


if __name__ == "__main__":
    machine.tune_process()
    for preset in ITERATIONS:
        results.keep("pixels", preset, shares(preset) | {"idle": idle(preset)})
