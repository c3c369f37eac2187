"""SuperSuit's vectors, in which each player of a game is a copy.

They return Gymnasium's five values, but reset in the step and keep infos as Stable-Baselines3 does.
SuperSuit's own wrapper for that library loses the seed, and cannot tell a cut from an ending.
"""

from typing import Any

import numpy as np

from trueppo.envs.adapters import base
from trueppo.envs.adapters.base import Infos, SeedOf
from trueppo.envs.adapters.sb3 import CUT, Sb3


class _AsSb3:
    """Takes the place of that wrapper."""

    def __init__(self, vector: Any) -> None:
        self._vector, self._seed = vector, None
        self.observation_space, self.reset_infos = vector.observation_space, list[Any]()

    def seed(self, seed: Any) -> None:
        self._seed = seed

    def reset(self) -> Any:
        obs, self.reset_infos = self._vector.reset(seed=self._seed)
        return obs

    def step_async(self, actions: Any) -> None:
        self._actions = actions

    def step_wait(self) -> Any:
        return self.step(self._actions)

    def step(self, actions: Any) -> Any:
        obs, rewards, dead, cut, self.reset_infos = self._vector.step(actions)
        dead, cut = np.asarray(dead, bool), np.asarray(cut, bool)
        both = zip(self.reset_infos, cut & ~dead, strict=True)
        return obs, rewards, dead | cut, [{**info, CUT: is_cut} for info, is_cut in both]


class SuperSuit(Sb3):
    @staticmethod
    def takes(env: Any) -> bool:
        innermost = base.layers(env, "venv")[-1]
        return base.is_of(innermost, "supersuit") and hasattr(innermost, "step_async")

    def __init__(self, simulator: Any) -> None:
        super().__init__(simulator)
        outer = [layer for layer in self.chain if not base.is_of(layer, "supersuit")]
        self.chain = [*outer, _AsSb3(self.chain[-1])]

    def reset(self, seed_of: SeedOf) -> tuple[Any, Infos]:
        return super().reset(lambda row: seed_of(row) % 2**31)  # it adds each copy's number
