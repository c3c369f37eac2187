"""Copies that start together would all be at the same point of the task in each rollout.

Isaac Lab and mjlab let us set each copy's clock, so one episode of each is cut at a random time, as
rsl_rl's `init_at_random_ep_len` does.
"""

import dataclasses

import numpy as np

from trueppo.envs.contract import VectorEnv
from trueppo.envs.recording import Endings


class Staggering:
    def __init__(self, envs: VectorEnv, seed: list[int]) -> None:
        self._adapter, self._random = envs.adapter, np.random.default_rng(seed)
        self._is_short: np.ndarray | None = None  # for each copy: its open episode
        self._has_set_clocks = False

    def begin(self) -> None:
        """Before each rollout. The simulator's own reset may have set clocks at random too."""
        if self._adapter is not None and self._is_short is None:
            self._is_short = self._adapter.began_late()

    def whole_episodes(self, endings: Endings) -> Endings:
        """After each rollout: those of its episodes that count."""
        if self._adapter is None or self._is_short is None:
            return endings
        rows, firsts = np.unique(endings.env_index, return_index=True)
        short = firsts[self._is_short[rows]]
        self._is_short[rows] = False
        if self._adapter.has_clocks and not self._has_set_clocks:
            self._adapter.scatter_clocks(self._random)
            self._is_short[:], self._has_set_clocks = True, True
        if not len(short):
            return endings

        whole = np.delete(np.arange(len(endings.score)), short)
        names = ("env_index", "score", "length", "terminated", "time")
        columns = {name: getattr(endings, name)[whole] for name in names}
        places = enumerate(whole.tolist())
        info = {new: endings.info[old] for new, old in places if old in endings.info}
        return dataclasses.replace(endings, info=info, **columns)
