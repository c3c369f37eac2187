"""Building a trainer, saving it, and returning it to where it was."""

import functools
import logging
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from trueppo.config import Config
from trueppo.engines.compiled.engine import CompiledEngine
from trueppo.envs.contract import VectorEnv
from trueppo.envs.vector.workers import WorkerEnvs
from trueppo.networks import pooled
from trueppo.networks.heads import draw_noise
from trueppo.networks.model import Model
from trueppo.ppo.rollout import Rollout
from trueppo.system.arrays import beside, on_host
from trueppo.system.storage import State
from trueppo.training import resident
from trueppo.training.collector import Collector
from trueppo.training.crew import Crew, Walker
from trueppo.training.learner import Learner
from trueppo.training.progress import Progress
from trueppo.training.specs import Streams
from trueppo.training.team import Team
from trueppo.training.trainer import Trainer

log = logging.getLogger(__name__)


def build_trainer(
    envs: VectorEnv, config: Config, earlier_choice: Mapping[str, Any], team: Team
) -> Trainer:
    """`earlier_choice` holds what `auto` machine settings became before a resume."""
    streams = Streams.of(config.seed)
    learner = Learner(envs, config, streams, earlier_choice, team)
    collector = _collector(envs, learner, config, np.random.default_rng(streams.actions), team)
    progress = Progress(config.iterations, config.target_score, team)
    return Trainer(config, collector, learner, progress)


def _collector(
    envs: VectorEnv, learner: Learner, config: Config, random: np.random.Generator, team: Team
) -> Collector:
    model, engine, size = learner.model, learner.engine, (config.rollout_steps, envs.num_envs)
    inputs: Any = model.obs_normalizer
    crew: Crew | Walker | None = None
    if isinstance(envs, WorkerEnvs) and isinstance(engine, CompiledEngine):
        room = Rollout.allocate(model, *size, envs.shared_zeros)
        crew = Crew(envs, engine.shape, engine.flat, inputs, room)
    elif _stays_on_device(envs, model):
        envs, device = resident.ResidentBatch(envs), model.network.flat.device

        def zeros(shape: tuple[int, ...], dtype: Any) -> Any:
            return torch.zeros(shape, dtype=resident.torch_dtype(dtype), device=device)

        room = Rollout.allocate(model, *size, zeros)
    else:
        room = Rollout.allocate(model, *size)
        if isinstance(engine, CompiledEngine) and inputs.is_active:
            crew = Walker(envs, inputs, engine.actor, room)
    placed = functools.partial(beside, room.logp)
    if team.size > 1 or isinstance(envs, resident.ResidentBatch):
        inputs = pooled.PooledInputs(inputs, team.pooled, room.logp)
        model.reward_normalizer.count_returns = functools.partial(pooled.count_returns, team.pooled)
        learner.algorithm.returns = placed(learner.algorithm.returns)
    everyones = functools.partial(draw_noise, random, model.actions, size[0], config.num_envs)
    share = team.share_of(config.num_envs)
    return Collector(
        envs,
        inputs,
        engine,
        random,
        everyones if inputs is model.obs_normalizer else lambda: placed(everyones()[:, share]),
        config.rollout_info_keys,
        room,
        crew,
        placed(model.blank_memory(envs.num_envs)),
        placed(np.ones(envs.num_envs, bool)),
    )


def _stays_on_device(envs: VectorEnv, model: Model) -> bool:
    if resident.simulator_device(envs) is None:
        return False
    if reason := resident.obstacle(envs, model):
        log.warning(f"Each of the simulator's steps is copied to the host, because {reason}.")
    return not reason


def state_of(trainer: Trainer) -> State:
    """Of the whole team, all of whom must ask."""
    collector, progress, state = trainer.collector, trainer.progress, trainer.learner.state_dict()
    # Format 1 keeps the returns with what the collector carries.
    carried = {"memory": collector.memory, "starts": collector.starts, "returns": state["returns"]}
    del state["returns"]
    shares = progress.team.gather((on_host(carried), collector.envs.state_dict(), state["parts"]))
    return state | {
        "index": progress.iterations,
        "scores": np.array(progress.scores, np.float64),
        "envs": [env for _, envs, _ in shares for env in envs],
        "others_parts": [parts for _, _, parts in shares[1:]],
        "collector": {
            "global_step": progress.global_step,
            "random": collector.random.bit_generator.state,
            **{name: np.concatenate([share[0][name] for share in shares]) for name in carried},
        },
    }


def restore_learning(trainer: Trainer, state: State) -> None:
    """Restore weights, optimiser and counters. `restore_episodes` restores the environments."""
    collector, progress, carried = trainer.collector, trainer.progress, state["collector"]
    share = progress.team.share_of(trainer.config.num_envs)
    # A part's state is its own process's. A process that is new takes the leader's.
    parts = [state.get("parts", {}), *state.get("others_parts", ())]
    own = parts[progress.team.rank if progress.team.rank < len(parts) else 0]
    trainer.learner.load_state_dict({**state, "parts": own, "returns": carried["returns"][share]})
    progress.iterations, progress.global_step = state["index"], carried["global_step"]
    progress.scores.extend(state["scores"].tolist())
    collector.random.bit_generator.state = carried["random"]
    for name, array in (("memory", collector.memory), ("starts", collector.starts)):
        array[...] = beside(array, carried[name][share])


def restore_episodes(trainer: Trainer, state: State, obstacle: str | None) -> list[str]:
    """Returns a reason for each environment that could not go on with its episode."""
    collector, team = trainer.collector, trainer.progress.team
    ours = state["envs"][team.share_of(trainer.config.num_envs)]
    restarted = collector.envs.load_state_dict(ours, obstacle)
    collector.memory[list(restarted)], collector.starts[list(restarted)] = 0, True
    return [reason for reasons in team.gather(restarted) for reason in reasons.values()]
