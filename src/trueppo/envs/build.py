"""Choosing how a source's environments are run."""

import functools
import os

import numpy as np

from trueppo.config import Config
from trueppo.envs.contract import VectorEnv
from trueppo.envs.source import EnvSource
from trueppo.envs.vector.foreign import ForeignEnvs
from trueppo.envs.vector.local import LocalEnvs
from trueppo.envs.vector.workers import WorkerEnvs, without_torch
from trueppo.system import machine

_WORTH_A_PROCESS = ("gymnasium.envs.mujoco", "gymnasium.envs.box2d")


def build_envs(source: EnvSource, config: Config, seeds: np.random.SeedSequence) -> VectorEnv:
    """A vector environment, reset and ready to step."""
    factory = functools.partial(source.make, without_torch(config))
    envs: VectorEnv
    if source.vector is not None:
        envs = ForeignEnvs(source.vector, config, seeds)
    elif workers := _workers(source, config):
        envs = WorkerEnvs(factory, config, seeds, workers)
    else:
        envs = LocalEnvs(factory, config, seeds, range(config.num_envs))
    try:
        envs.reset()
    except BaseException:
        envs.close()
        raise
    return envs


def _workers(source: EnvSource, config: Config) -> int:
    if config.workers != "auto":
        return min(config.workers, config.num_envs)
    cores = machine.cores() if config.threads == "auto" else config.threads
    workers = 0
    if source.game:
        workers = min(cores, config.num_envs)
    elif source.entry_point.startswith(_WORTH_A_PROCESS):
        workers = min(cores, config.num_envs // 4)  # fewer steps do not repay a message
    return workers if workers > 1 and os.name == "posix" else 0
