"""Stepping the environments to make a rollout. It needs no torch, since workers do it too."""

import dataclasses
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from trueppo.envs.contract import VectorEnv
from trueppo.envs.tape import Steps, Tape
from trueppo.networks.normalizers import ObservationNormalizer as Inputs

if TYPE_CHECKING:
    from trueppo.engines.protocol import Engine
    from trueppo.ppo.rollout import Rollout, Tail, Walk


def walk(
    envs: VectorEnv, inputs: Inputs, act: Any, room: "Rollout", memory: Any, bound: Any = None
) -> "Walk":
    """Fill the room, by acting on its noise. A `bound` actor stores its own steps."""
    step, tape, tails = envs.latest, Tape(envs.latest), []

    def tail(obs: dict[str, np.ndarray], rows: np.ndarray) -> "Tail":
        normalized = inputs.normalized({key: obs[key][rows] for key in room.obs})
        return t * len(rows) + np.flatnonzero(rows), normalized, memory[rows]

    for t in range(len(room.noise)):
        if bound:
            actions = bound(t)
        else:
            obs = inputs.observe(step.obs, step.valid, room.obs, room.raw_vectors, t)
            actions, room.logp[t], values, after = act(obs, memory, room.noise[t])
            for key, array in room.actions.items():
                array[t] = actions[key]
            if values is not None:
                room.values[t], room.memory[t], memory = values, memory, after
        step = envs.step(actions)
        tape.record()
        if step.endings and step.truncated.any():
            tails.append(tail(step.final_obs, step.truncated))
        if memory.size:
            memory = np.where((step.terminated | step.truncated)[:, None], 0, memory)
    return tape.steps(), [*tails, tail(step.obs, ~step.truncated)], memory


@dataclasses.dataclass
class Collector:
    envs: VectorEnv
    inputs: Inputs
    engine: "Engine"
    random: np.random.Generator
    draw_noise: Callable[[], np.ndarray]  # with that generator
    info_keys: tuple[str, ...]
    room: "Rollout"  # whose arrays are filled anew by each rollout
    crew: Callable[[], "Walk"] | None  # walks faster, while the statistics hold still
    memory: np.ndarray  # this and `starts` are what open episodes carry to the next rollout
    starts: np.ndarray

    def collect(self) -> tuple["Rollout", Steps]:
        room, inputs, act = self.room, self.inputs, self.engine.act
        room.noise[:], room.values[:] = self.draw_noise(), np.nan
        with self.engine.acting():
            if self.crew and (inputs.holds_still or not inputs.is_active):
                steps, tails, self.memory = self.crew()
            else:
                steps, tails, self.memory = walk(self.envs, inputs, act, room, self.memory)
        if np.isnan(room.values[0, 0]):  # the engine prefers one large batch
            room.values[:] = self.engine.values(room.obs, room.memory)
        made: Any = {k: steps.outcomes[k].copy() for k in ("terminated", "truncated", "valid")}
        ended, rewards = made["terminated"] | made["truncated"], steps.outcomes["rewards"].copy()
        made["starts"], self.starts = np.vstack([self.starts, ended[:-1]]), ended[-1]
        info = {key: steps.outcomes["info"][..., i] for i, key in enumerate(self.info_keys)}
        return dataclasses.replace(room, **made, raw_rewards=rewards, info=info, tails=tails), steps
