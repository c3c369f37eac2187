"""The user's own Gymnasium vector environment, in any autoreset mode, behind our contract."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import iterate

from trueppo.config import Config
from trueppo.envs.contract import (
    MASK_NAME,
    Buffers,
    Episode,
    VectorEnv,
    as_reward,
    episode_seed,
    numbers_in,
)
from trueppo.envs.spaces.actions import ActionLayout
from trueppo.envs.spaces.observations import MASK, Arrays, BadValue, ObservationLayout
from trueppo.errors import ConfigError, EnvError
from trueppo.system.storage import State


class ForeignEnvs(VectorEnv):
    """It stays the user's to close."""

    def __init__(self, venv: Any, config: Config, seeds: np.random.SeedSequence) -> None:
        if config.max_episode_steps or config.env_kwargs:
            raise ConfigError(
                "max_episode_steps and env_kwargs cannot reach inside a ready vector environment. "
                "Set them where you build it, and turn them off here."
            )
        self._venv, self._seeds = venv, seeds
        self.num_envs = venv.num_envs
        self.observations = ObservationLayout(venv.single_observation_space, config, False)
        self.actions = ActionLayout(venv.single_action_space, config)
        self.buffers = Buffers(self.observations, self.actions, self.num_envs)
        self._rows = [{k: v[i] for k, v in self.buffers.obs.items()} for i in range(self.num_envs)]
        self._scores = np.zeros(self.num_envs)
        self._lengths = np.zeros(self.num_envs, int)
        self._episodes = np.full(self.num_envs, -1)

        # Gymnasium's two plain forms share one metadata dict between instances: ask them instead.
        self._plain = type(venv) in (gym.vector.SyncVectorEnv, gym.vector.AsyncVectorEnv)
        declared = venv.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
        self._mode = AutoresetMode(getattr(venv.unwrapped, "autoreset_mode", declared))
        if self._plain and self._mode == AutoresetMode.NEXT_STEP:
            self._mode = (
                AutoresetMode.DISABLED
            )  # they can reset single rows, so no filler is needed
        self._mask_method = False

    def reset(self) -> None:
        self._episodes += 1
        seeds = self._current_seeds()
        obs, info = self._venv.reset(seed=seeds if self._takes_seed_lists() else seeds[0])
        self._scores[:], self._lengths[:], self.buffers.valid[:] = 0, 0, True
        if self.actions.options:
            given = MASK_NAME in info or (isinstance(obs, dict) and MASK_NAME in obs)
            self._mask_method = not given and self._has_mask_method()
            self.masked = given or self._mask_method
        self._begin(np.ones(self.num_envs, bool), obs, info)

    def step(self, actions: Arrays) -> list[Episode]:
        obs, rewards, terminated, truncated, info = self._venv.step(
            self.actions.decode_batch(actions)
        )
        buffers, real = self.buffers, self.buffers.valid.copy()
        ended = real & np.logical_or(terminated, truncated)
        buffers.terminated[:] = np.logical_or(terminated, ~real)  # nothing flows through a filler
        buffers.truncated[:] = ended & ~buffers.terminated
        buffers.reward[:] = 0
        same_step = self._mode == AutoresetMode.SAME_STEP
        rows, episodes = self._split(obs), []
        for i in np.flatnonzero(real).tolist():
            last = ended[i] and same_step
            try:
                buffers.reward[i] = as_reward(rewards[i])
                row = info["final_obs"][i] if last else rows[i]
                self.observations.write(row, self._rows[i], False)
            except BadValue as problem:
                raise _error(i, problem) from None
            self._scores[i] += buffers.reward[i]
            self._lengths[i] += 1
            if ended[i]:
                episodes.append(self._finish(i, info.get("final_info", {}) if last else info))
        self._write_masks(real & ~ended, rows, info)

        self._episodes += ended
        if self._mode == AutoresetMode.NEXT_STEP:
            buffers.valid[:] = ~ended
            self._begin(~real, obs, info)
        elif ended.any():
            if not same_step:
                seeds = self._current_seeds() if self._takes_seed_lists() else None
                obs, info = self._venv.reset(seed=seeds, options={"reset_mask": ended.copy()})
            self._begin(ended, obs, info)
        return episodes

    def _finish(self, i: int, info: dict[str, Any]) -> Episode:
        for key, array in self._rows[i].items():
            self.buffers.final_obs[key][i] = array
        score, length = float(self._scores[i]), int(self._lengths[i])
        self._scores[i], self._lengths[i] = 0, 0
        terminated = bool(self.buffers.terminated[i])
        return Episode(i, score, length, terminated, numbers_in(_info_of(info, i)))

    def _begin(self, which: np.ndarray, obs: Any, info: dict[str, Any]) -> None:
        rows = self._split(obs)
        for i in np.flatnonzero(which).tolist():
            try:
                self.observations.write(rows[i], self._rows[i], True)
            except BadValue as problem:
                raise _error(i, problem) from None
        self._write_masks(which, rows, info)

    def _write_masks(self, which: np.ndarray, rows: list[Any], info: dict[str, Any]) -> None:
        if not self.masked or not which.any():
            return
        masks = self._call_mask_method() if self._mask_method else None
        for i in np.flatnonzero(which).tolist():
            mask = masks[i] if masks is not None else _info_of(info, i).get(MASK_NAME)
            if mask is None and isinstance(rows[i], dict):
                mask = rows[i].get(MASK_NAME)
            try:
                self.actions.write_mask(mask, self._rows[i][MASK])
            except BadValue as problem:
                raise _error(i, problem) from None

    def _has_mask_method(self) -> bool:
        inner = self._venv.unwrapped
        if self._takes_seed_lists():
            return all(inner.call("has_wrapper_attr", "action_masks"))
        return hasattr(inner, "action_masks")

    def _call_mask_method(self) -> Any:
        inner = self._venv.unwrapped
        return inner.call("action_masks") if self._takes_seed_lists() else inner.action_masks()

    def _takes_seed_lists(self) -> bool:
        return isinstance(
            self._venv.unwrapped, gym.vector.SyncVectorEnv | gym.vector.AsyncVectorEnv
        )

    def _current_seeds(self) -> list[int]:
        return [episode_seed(self._seeds, i, int(n)) for i, n in enumerate(self._episodes)]

    def _split(self, obs: Any) -> list[Any]:
        return list(iterate(self._venv.observation_space, obs))

    def _delegate(self, method: str) -> Any:
        if not hasattr(self._venv.unwrapped, method):
            raise ConfigError(f"Your vector environment has no {method}. Use its own interface.")
        return getattr(self._venv.unwrapped, method)

    def call(self, name: str, *args: Any, **kwargs: Any) -> list[Any]:
        return list(self._delegate("call")(name, *args, **kwargs))

    def get_attr(self, name: str) -> list[Any]:
        return list(self._delegate("get_attr")(name))

    def set_attr(self, name: str, value: Any) -> None:
        self._delegate("set_attr")(name, [value] * self.num_envs)

    def state_dict(self) -> list[State]:
        obstacle = "it was your own vector environment"
        return [{"episode": int(n), "changes": [], "obstacle": obstacle} for n in self._episodes]

    def load_state_dict(self, states: list[State], obstacle: str | None) -> dict[int, str]:
        self._episodes[:] = [state["episode"] for state in states]
        self.reset()
        return dict.fromkeys(range(self.num_envs), "it is your own vector environment")

    def close(self) -> None:
        pass


def _info_of(info: dict[str, Any], i: int) -> dict[str, Any]:
    """One environment's share of a vector `info`, where `_key` says who reported `key`."""
    return {
        key: _info_of(value, i) if isinstance(value, dict) else value[i]
        for key, value in info.items()
        if not str(key).startswith("_")
        and isinstance(value, dict | list | tuple | np.ndarray)
        and (f"_{key}" not in info or info[f"_{key}"][i])
    }


def _error(index: int, problem: BadValue) -> EnvError:
    return EnvError(f"Environment {index}: {problem}. Correct what the vector environment returns.")
