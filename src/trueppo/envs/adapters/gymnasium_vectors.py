"""Gymnasium's vector environments. They reset on the next step unless they declare otherwise."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode
from gymnasium.wrappers import vector as wrappers

from trueppo.envs.adapters import base
from trueppo.envs.adapters.base import MASKS, Infos, SeedOf, Stepped
from trueppo.errors import ConfigError

_LISTS = (gym.vector.SyncVectorEnv, gym.vector.AsyncVectorEnv)
_HARMLESS = ("RecordEpisodeStatistics", "DictInfoToList", "NumpyToTorch", "RecordVideo")
_SKIPPED = {
    wrappers.NormalizeObservation: "normalize_obs",
    wrappers.NormalizeReward: "normalize_reward",
}


class GymnasiumVector(base.Adapter):
    @staticmethod
    def takes(env: Any) -> bool:
        return isinstance(env, gym.vector.VectorEnv)

    def __init__(self, simulator: Any) -> None:
        super().__init__(simulator)
        _require_true_atari_scores(self.unwrapped)
        chain = base.layers(simulator, "env")
        chain = chain[: next((i for i, x in enumerate(chain) if x is self.unwrapped), 0) + 1]
        skipped = [layer for layer in chain if type(layer) in _SKIPPED]
        self.normalizes = {_SKIPPED[type(layer)]: True for layer in skipped}
        self._chain = self.without(chain, skipped, _HARMLESS)
        self.observation_space = self._chain[0].single_observation_space
        self.action_space = simulator.single_action_space
        self._is_list = isinstance(self.unwrapped, _LISTS)

        # The two lists share one metadata dict between instances, so their attribute wins.
        declared = getattr(self.unwrapped, "autoreset_mode", None)
        declared = declared or simulator.metadata.get("autoreset_mode")
        self.mode, self.is_guess = AutoresetMode(declared or AutoresetMode.NEXT_STEP), not declared
        if type(self._chain[0]) in _LISTS and self.mode == AutoresetMode.NEXT_STEP:
            self.mode = AutoresetMode.DISABLED  # they can reset single rows, and waste no step
        self.records_scores = (self._is_list and self.has("episode_returns")) or any(
            isinstance(layer, wrappers.RecordEpisodeStatistics) for layer in self._chain[1:]
        )

    def reset(self, seed_of: SeedOf) -> tuple[Any, Infos]:
        seed = list(map(seed_of, range(self.num_envs))) if self._is_list else seed_of(0)
        return self._call("reset", seed=seed)  # type: ignore[no-any-return]

    def restart(self, ended: np.ndarray, seed_of: SeedOf | None) -> tuple[Any, Infos]:
        seeds = None
        if self._is_list and seed_of:
            seeds = [seed_of(row) if has_ended else None for row, has_ended in enumerate(ended)]
        return self._call("reset", seed=seeds, options={"reset_mask": ended})  # type: ignore[no-any-return]

    def step(self, actions: Any) -> Stepped:
        return base.from_five(self._call("step", actions))

    def _call(self, method: str, *args: Any, **kwargs: Any) -> Any:
        if not self.normalizes:
            return getattr(self.simulator, method)(*args, **kwargs)
        with base.linked(self._chain, "env") as outermost:
            return getattr(outermost, method)(*args, **kwargs)

    def has(self, name: str) -> bool:
        if self._is_list:
            return all(self.unwrapped.call("has_wrapper_attr", name))
        return super().has(name)

    def masks(self) -> Any:
        return self.unwrapped.call(MASKS) if self._is_list else super().masks()

    def reach(self, method: str, name: str, /, *args: Any, **kwargs: Any) -> list[Any]:
        if self._is_list:
            self.require(name)
        elif not hasattr(self.unwrapped, method):
            return super().reach(method, name, *args, **kwargs)
        args = ([args[0]] * self.num_envs,) if method == "set_attr" else args
        return list(getattr(self.unwrapped, method)(name, *args, **kwargs) or ())


def _require_true_atari_scores(vector: Any) -> None:
    """ALE's own vector clips rewards by default, and keeps neither the raw ones nor that choice."""
    made_with = getattr(vector.spec, "kwargs", {}) if base.is_of(vector, "ale_py") else None
    if made_with is not None and (
        made_with.get("reward_clipping", True) or made_with.get("episodic_life")
    ):
        raise ConfigError(
            "ALE's vector environment hides the true scores. Name the game itself, such as "
            "'Breakout', or build it with gym.make_vec(..., reward_clipping=False) and without "
            "episodic_life."
        )
