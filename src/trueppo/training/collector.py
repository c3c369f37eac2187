"""Stepping the environments to make a rollout."""

import dataclasses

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
    obs: Arrays  # room for a rollout's observations, which are too large to make anew
    # What each open episode carries from one rollout to the next.
    memory: np.ndarray
    starts: np.ndarray

    def collect(self, steps: int) -> tuple[Rollout, Tape]:
        envs, step, tape = self.envs, self.envs.latest, Tape(self.envs.latest)
        noise = draw_noise(self.random, self.model.actions, steps, envs.num_envs)
        memories, decisions, tails = [], [], []
        with self.engine.acting():
            for t in range(steps):
                obs = {key: array[t] for key, array in self.obs.items()}
                self.model.observe(step.obs, step.valid, out=obs)
                memories.append(self.memory)
                decisions.append(decision := self.engine.act(obs, self.memory, noise[t]))
                step, self.memory = envs.step(decision.actions), decision.memory
                tape.record()
                if np.count_nonzero(step.truncated):
                    tails.append(self._tail(t, step.final_obs, step.truncated))
                if self.memory.size:
                    self.memory = np.where(
                        (step.terminated | step.truncated)[:, None], 0, self.memory
                    )
        tails.append(self._tail(steps - 1, step.obs, ~step.truncated))

        (actions, logp, values, _), outcomes = zip(*decisions, strict=True), tape.outcomes()
        memory, ended = np.array(memories), outcomes["terminated"] | outcomes["truncated"]
        starts, self.starts = np.array([self.starts, *ended[:-1]]), ended[-1].copy()
        later = ("next_values", "rewards", "advantages", "targets")
        return Rollout(
            obs=self.obs,
            actions={key: np.array([taken[key] for taken in actions]) for key in actions[0]},
            memory=memory,
            starts=starts,
            noise=noise,
            logp=np.array(logp),
            values=self.engine.values(self.obs, memory) if values[0] is None else np.array(values),
            raw_rewards=outcomes["rewards"].copy(),
            info={key: outcomes["info"][..., i] for i, key in enumerate(self.info_keys)},
            tails=tails,
            **{name: outcomes[name].copy() for name in ("terminated", "truncated", "valid")},
            **dict.fromkeys(later, np.full(ended.shape, np.nan)),
        ), tape

    def _tail(self, t: int, obs: Arrays, rows: np.ndarray) -> tuple[np.ndarray, Arrays, np.ndarray]:
        normalized = self.model.normalized({key: obs[key][rows] for key in self.obs})
        return t * len(rows) + np.flatnonzero(rows), normalized, self.memory[rows]
