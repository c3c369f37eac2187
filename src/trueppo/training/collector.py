"""Stepping the environments to make a rollout."""

import dataclasses
from typing import Any

import numpy as np

from trueppo.engines.protocol import Engine
from trueppo.envs.contract import Tape, VectorEnv
from trueppo.envs.spaces.observations import Arrays
from trueppo.networks.heads import draw_noise
from trueppo.networks.model import Model
from trueppo.ppo.rollout import Rollout


@dataclasses.dataclass
class Collector:
    envs: VectorEnv
    model: Model
    engine: Engine
    random: np.random.Generator
    info_keys: tuple[str, ...]
    room: Rollout  # whose arrays are filled anew by each rollout
    # What each open episode carries from one rollout to the next.
    memory: np.ndarray
    starts: np.ndarray

    def collect(self) -> tuple[Rollout, Tape]:
        room, step, tape, tails = self.room, self.envs.latest, Tape(self.envs.latest), []
        noise = draw_noise(self.random, self.model.actions, *room.logp.shape)
        with self.engine.acting():
            for t in range(len(noise)):
                obs = self.model.observe(step.obs, step.valid, room.obs, room.raw_vectors, t)
                actions, room.logp[t], values, memory = self.engine.act(obs, self.memory, noise[t])
                for key, array in room.actions.items():
                    array[t] = actions[key]
                if values is not None:
                    room.values[t], room.memory[t] = values, self.memory
                step, self.memory = self.envs.step(actions), memory
                tape.record()
                if step.endings and step.truncated.any():
                    tails.append(self._tail(t, step.final_obs, step.truncated))
                if memory.size:
                    self.memory = np.where((step.terminated | step.truncated)[:, None], 0, memory)
        tails.append(self._tail(t, step.obs, ~step.truncated))
        if values is None:
            room.values[:] = self.engine.values(room.obs, room.memory)

        outcomes = tape.outcomes()
        ended = outcomes["terminated"] | outcomes["truncated"]
        starts, self.starts = np.vstack([self.starts, ended[:-1]]), ended[-1]
        flags: Any = {name: outcomes[name].copy() for name in ("terminated", "truncated", "valid")}
        info = {key: outcomes["info"][..., i] for i, key in enumerate(self.info_keys)}
        made: Any = {"starts": starts, "noise": noise, "raw_rewards": outcomes["rewards"].copy()}
        return dataclasses.replace(room, **made, **flags, info=info, tails=tails), tape

    def _tail(self, t: int, obs: Arrays, rows: np.ndarray) -> tuple[np.ndarray, Arrays, np.ndarray]:
        normalized = self.model.normalized({key: obs[key][rows] for key in self.room.obs})
        return t * len(rows) + np.flatnonzero(rows), normalized, self.memory[rows]
