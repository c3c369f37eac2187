"""What many tests share."""

import contextlib
import csv
import functools
import sys

import numpy as np
import safetensors.numpy

from trueppo.envs.build import build_envs
from trueppo.envs.description import Specimen
from trueppo.envs.settings import EnvSettings
from trueppo.envs.source import resolve
from trueppo.system.streams import episode_seed

COMMAND = [sys.executable, "-m", "trueppo"]


def vectorised(env, config):
    seeds = functools.partial(episode_seed, np.random.SeedSequence(0))
    workers = 0 if config.workers == "auto" else min(config.workers, config.num_envs)
    specimen = Specimen(resolve(env), config)
    return contextlib.closing(build_envs(specimen, EnvSettings.of(config), seeds, workers))


def discrete(choices):
    return {
        "discrete": np.array(choices, np.int64)[:, None],
        "continuous": np.zeros((len(choices), 0), np.float32),
    }


def weights(run):
    return run._trainer.learners[0].model.network.flat.numpy().copy()


def rows(path):
    """A log's rows, less the clock."""
    with path.open(newline="") as file:
        return [{k: v for k, v in row.items() if k != "elapsed_s"} for row in csv.DictReader(file)]


def assert_same_run(first, second):
    ours, theirs = (safetensors.numpy.load_file(p / "agent.safetensors") for p in (first, second))
    assert ours.keys() == theirs.keys()
    for name in ours:
        np.testing.assert_array_equal(ours[name], theirs[name], err_msg=name)
    logs = sorted(path.name for path in first.glob("*.csv"))
    assert logs == sorted(path.name for path in second.glob("*.csv"))
    for name in logs:
        assert rows(first / name) == rows(second / name), name
