"""Copies that start together would all be at the same point of the task in each rollout.

Isaac Lab and mjlab let us set each copy's clock, so one episode of each is cut at a random time, as
rsl_rl's `init_at_random_ep_len` does.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from trueppo.envs.contract import VectorEnv
from trueppo.envs.tape import Endings
from trueppo.envs.vector.foreign import innermost


def counter_of(envs: VectorEnv, seed: Any) -> Callable[[Endings], Endings]:
    """What keeps the episodes that count, after each rollout."""
    simulator = innermost(getattr(getattr(envs, "simulator", None), "vector", None))
    has_clocks = all(hasattr(simulator, n) for n in ("episode_length_buf", "max_episode_length"))
    return _Staggering(simulator, np.random.default_rng(seed)) if has_clocks else lambda all_: all_


@dataclasses.dataclass
class _Staggering:
    simulator: Any
    random: np.random.Generator
    _is_cut: np.ndarray | None = None  # for each copy: its open episode has the wrong length

    def __call__(self, endings: Endings) -> Endings:
        if self._is_cut is None:  # only now, since a resume resets the simulator as it loads
            clocks = self.simulator.episode_length_buf
            times = self.random.integers(int(self.simulator.max_episode_length), size=len(clocks))
            clocks.copy_(torch.as_tensor(times))
            self._is_cut = np.ones(len(clocks), bool)
            return endings
        rows, firsts = np.unique(endings.env_index, return_index=True)
        kept = np.delete(np.arange(len(endings.score)), firsts[self._is_cut[rows]])
        self._is_cut[rows] = False
        names = ("env_index", "score", "length", "terminated", "time")
        info = {
            new: endings.info[old] for new, old in enumerate(kept.tolist()) if old in endings.info
        }
        columns = {name: getattr(endings, name)[kept] for name in names}
        return dataclasses.replace(endings, info=info, **columns)
