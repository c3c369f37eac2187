"""Building a trainer, saving it, and returning it to where it was."""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np

from trueppo.config import Config
from trueppo.engines.compiled.engine import CompiledEngine
from trueppo.envs.contract import VectorEnv
from trueppo.envs.vector.workers import WorkerEnvs
from trueppo.networks.heads import draw_noise
from trueppo.ppo.rollout import Rollout
from trueppo.system.storage import State
from trueppo.training.collector import Collector
from trueppo.training.crew import Crew, Walker
from trueppo.training.learner import Learner
from trueppo.training.progress import Progress
from trueppo.training.specs import Streams
from trueppo.training.trainer import Trainer


def build_trainer(envs: VectorEnv, config: Config, earlier_choice: Mapping[str, Any]) -> Trainer:
    """`earlier_choice` holds what `auto` machine settings became before a resume."""
    streams, count = Streams.of(config.seed), config.num_envs
    learner = Learner(envs, config, streams, earlier_choice)
    model, engine, size = learner.model, learner.engine, (config.rollout_steps, count)
    random = np.random.default_rng(streams.actions)
    crew: Crew | Walker | None = None
    if isinstance(envs, WorkerEnvs) and isinstance(engine, CompiledEngine):
        room = Rollout.allocate(model, *size, envs.shared_zeros)
        crew = Crew(envs, engine.shape, engine.flat, model.obs_normalizer, room)
    else:
        room = Rollout.allocate(model, *size)
        if isinstance(engine, CompiledEngine) and model.obs_normalizer.is_active:
            crew = Walker(envs, model.obs_normalizer, engine.actor, room)
    collector = Collector(
        envs,
        model.obs_normalizer,
        engine,
        random,
        functools.partial(draw_noise, random, model.actions, *size),
        config.rollout_info_keys,
        room,
        crew,
        model.blank_memory(count),
        np.ones(count, bool),
    )
    return Trainer(config, collector, learner, Progress(config.iterations, config.target_score))


def state_of(trainer: Trainer) -> State:
    collector, progress, state = trainer.collector, trainer.progress, trainer.learner.state_dict()
    returns = state.pop("returns")  # format 1 keeps them with what the collector carries
    return state | {
        "index": progress.iterations,
        "scores": np.array(progress.scores, np.float64),
        "envs": collector.envs.state_dict(),
        "collector": {
            "global_step": progress.global_step,
            "random": collector.random.bit_generator.state,
            "memory": collector.memory.copy(),
            "starts": collector.starts.copy(),
            "returns": returns,
        },
    }


def restore_learning(trainer: Trainer, state: State) -> None:
    """Restore weights, optimiser and counters. `restore_episodes` restores the environments."""
    collector, progress, carried = trainer.collector, trainer.progress, state["collector"]
    trainer.learner.load_state_dict({"parts": {}, **state, "returns": carried["returns"]})
    progress.iterations, progress.global_step = state["index"], carried["global_step"]
    progress.scores.extend(state["scores"].tolist())
    collector.random.bit_generator.state = carried["random"]
    collector.memory[...], collector.starts[...] = carried["memory"], carried["starts"]


def restore_episodes(trainer: Trainer, state: State, obstacle: str | None) -> dict[int, str]:
    """Returns the environments that could not go on with their episode, with the reasons."""
    collector = trainer.collector
    restarted = collector.envs.load_state_dict(state["envs"], obstacle)
    collector.memory[list(restarted)], collector.starts[list(restarted)] = 0, True
    return restarted
