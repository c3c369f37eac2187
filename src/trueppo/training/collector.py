"""Stepping the environments to make a rollout. It needs no torch, since workers do it too."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from trueppo.envs.contract import VectorEnv
from trueppo.envs.tape import Steps
from trueppo.networks.normalizers import ObservationNormalizer as Inputs

if TYPE_CHECKING:
    from trueppo.engines.protocol import Engine
    from trueppo.ppo.rollout import Rollout, Tail, Walk


def walk(
    envs: VectorEnv, inputs: Inputs, act: Any, room: "Rollout", memory: Any, bound: Any = None
) -> "Walk":
    """Fill the room, by acting on its noise. A `bound` actor stores its own steps."""
    step, tape, tails = envs.latest, envs.latest.tape(), []

    def tail(obs: dict[str, np.ndarray], rows: np.ndarray) -> "Tail":
        normalized = inputs.normalized({key: obs[key][rows] for key in room.obs})
        return t * envs.num_envs + rows, normalized, memory[rows]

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
        if len(cut := step.cut_rows()):
            tails.append(tail(step.final_obs, cut))
        if memory.shape[1]:
            memory = memory * ~(step.terminated | step.truncated)[:, None]
    return tape.steps(), [*tails, tail(step.obs, step.other_rows())], memory


@dataclass
class Collector:
    envs: VectorEnv
    inputs: Any  # the normaliser of observations, or what stands in for it
    engine: "Engine"
    random: np.random.Generator
    draw_noise: Callable[[], np.ndarray]  # with that generator
    info_keys: tuple[str, ...]
    room: "Rollout"  # whose arrays are filled anew by each rollout
    crew: Callable[[], "Walk"] | None  # walks faster, while the statistics hold still
    memory: np.ndarray  # this and `starts` are what open episodes carry to the next rollout
    starts: np.ndarray

    def collect(self) -> tuple[list["Rollout"], Steps]:
        room, inputs, act = self.room, self.inputs, self.engine.act
        room.noise[:] = self.draw_noise()
        with self.engine.acting():
            if self.crew and (inputs.holds_still or not inputs.is_active):
                steps, tails, self.memory = self.crew()
            else:
                steps, tails, self.memory = walk(self.envs, inputs, act, room, self.memory)
        if self.engine.defers_values:
            room.values[:] = self.engine.values(room.obs, room.memory)
        rollout = replace(room, **steps.fields(self.starts, self.info_keys), tails=tails)
        self.starts = rollout.terminated[-1] | rollout.truncated[-1]
        return [rollout], steps

    def conclude(self, iteration: object, resets: bool) -> None:
        if resets:
            self.envs.reset()
            self.memory[:], self.starts[:] = 0, True
