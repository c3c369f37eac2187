"""Choosing how a source's environments are run."""

import functools

import numpy as np

from trueppo.envs.contract import VectorEnv
from trueppo.envs.settings import EnvSettings
from trueppo.envs.source import EnvSource
from trueppo.envs.spaces.layouts import require_rollout_memory
from trueppo.envs.vector.batch import Batch
from trueppo.envs.vector.foreign import ForeignVector
from trueppo.envs.vector.listed import EnvList
from trueppo.envs.vector.replay import ReplayableBatch
from trueppo.envs.vector.staffing import worker_count
from trueppo.envs.vector.workers import WorkerEnvs
from trueppo.errors import ConfigError
from trueppo.system import machine


def build_envs(
    source: EnvSource, settings: EnvSettings, seeds: np.random.SeedSequence, rendered: bool = False
) -> VectorEnv:
    """A vector environment, reset and ready to step."""
    require_rollout_memory(settings.num_envs, settings.rollout_steps)
    factory = functools.partial(source.make, settings, rendered)
    envs: VectorEnv
    if source.vector is not None:
        if settings.env_kwargs and source.made_with is None:
            raise ConfigError(
                "env_kwargs cannot reach inside a ready vector environment. Give them where you "
                "build it, or hand in its class."
            )
        envs = Batch(ForeignVector(source.vector, settings), settings, seeds)
    elif workers := worker_count(source, settings):
        source.drop_first_made()
        envs = WorkerEnvs(factory, settings, seeds, workers)
    else:
        simulator = EnvList(factory, settings, range(settings.num_envs))
        envs = ReplayableBatch(simulator, settings, seeds)
    try:
        envs.reset()
    except BaseException:
        envs.close()
        raise
    machine.end_start_up()
    return envs
