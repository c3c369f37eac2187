"""One environment in its row of the vector: stepped, checked, scored and reset."""

import functools
import struct
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np

from trueppo.envs.atari.env import AtariEnv
from trueppo.envs.contract import (
    MASK_NAME,
    Buffers,
    Episode,
    as_reward,
    episode_seed,
    numbers_in,
)
from trueppo.envs.spaces.actions import ActionLayout
from trueppo.envs.spaces.observations import MASK, BadValue, ObservationLayout
from trueppo.errors import EnvError

_FLOATS = (float, np.float64)
NEW_API = (
    "Use the Gymnasium API: reset(seed=None, options=None) returns (observation, info), and "
    "step returns (observation, reward, terminated, truncated, info)."
)


def mask_sources(
    env: gym.Env[Any, Any], obs: Any, info: dict[str, Any]
) -> dict[str, Callable[[Any, Any], Any]]:
    """Each place where `env` offers a mask, as a function of (obs, info). The first counts."""
    found: dict[str, Callable[[Any, Any], Any]] = {}
    if MASK_NAME in info:
        found["info"] = lambda obs, info: info.get(MASK_NAME)
    if isinstance(obs, dict) and MASK_NAME in obs:
        found["the observation"] = lambda obs, info: obs.get(MASK_NAME)
    if env.has_wrapper_attr("action_masks"):
        method = env.get_wrapper_attr("action_masks")
        found["action_masks()"] = lambda obs, info: method()
    return found


class Slot:
    def __init__(
        self,
        env: gym.Env[Any, Any],
        index: int,
        layouts: tuple[ObservationLayout, ActionLayout],
        buffers: Buffers,
        seeds: np.random.SeedSequence,
        time_limit: int | None,
    ) -> None:
        self.env = env
        self.index = index
        self.observations, self.actions = layouts
        self.buffers = buffers
        self.seeds = seeds
        self.time_limit = time_limit
        self.row = {key: array[index] for key, array in buffers.obs.items()}
        outcome = buffers.outcome[index : index + 1].view(np.uint8).data
        self._write_outcome = functools.partial(struct.Struct("d??").pack_into, outcome, 0)
        self.has_lives = isinstance(env, AtariEnv)
        self.find_mask: Callable[[Any, Any], Any] | None = None
        self.episode = -1
        self.score = 0.0
        self.length = 0
        # What `set_attr` changed, as (episode, step, name, value), so that a replay can too.
        self.changes: list[tuple[int, int, str, Any]] = []

    def reset(self) -> None:
        self.episode += 1
        self.score, self.length = 0.0, 0
        try:
            result: Any = self.env.reset(seed=episode_seed(self.seeds, self.index, self.episode))
        except TypeError as error:
            if "reset() got an unexpected keyword argument" not in str(error):
                raise
            raise self._error(f"{error}, as in the old Gym API", NEW_API) from None
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
            raise self._error("reset returned no info dict, as in the old Gym API", NEW_API)
        obs, info = result
        if self.episode == 0 and self.actions.options:
            self.find_mask = next(iter(mask_sources(self.env, obs, info).values()), None)
        try:
            self.observations.write(obs, self.row, True)
            self._write_mask(obs, info)
        except BadValue as problem:
            raise self._error(str(problem), "Correct what its reset returns.") from None

    def step(self, action: Any) -> Episode | None:
        result: Any = self.env.step(action)
        self.length += 1
        try:
            obs, reward, terminated, truncated, info = result
        except (ValueError, TypeError):
            count = len(result) if isinstance(result, tuple | list) else 1
            old = ", as in the old Gym API" if count == 4 else ""
            raise self._error(f"step returned {count} values{old}", NEW_API) from None
        truncated = not terminated and (truncated or self.length == self.time_limit)
        ended = terminated or truncated
        try:
            reward = float(reward) if type(reward) in _FLOATS else as_reward(reward)
            if reward - reward:  # NaN or infinite
                as_reward(reward)
            self.observations.write(obs, self.row, False)
            if not ended and (self.find_mask or (info and MASK_NAME in info)):
                self._write_mask(obs, info)
        except BadValue as problem:
            raise self._error(str(problem), "Correct what its step returns.") from None

        self.score += reward
        if self.has_lives:
            lost = info["life_lost"]
            self._write_outcome(info["action_reward"], terminated or lost, truncated and not lost)
        else:
            self._write_outcome(reward, terminated, truncated)
        if not ended:
            return None
        if truncated:
            for key, array in self.row.items():
                self.buffers.final_obs[key][self.index] = array
        logged = {} if self.has_lives else numbers_in(info or {})
        episode = Episode(self.index, self.score, self.length, bool(terminated), logged)
        self.reset()
        return episode

    def set_attr(self, name: str, value: Any) -> None:
        self.env.set_wrapper_attr(name, value)
        now = (self.episode, self.length)
        # Of the changes before this episode, a replay needs each attribute's last one only.
        earlier = {change[2]: change for change in self.changes if change[0] < self.episode}
        current = [change for change in self.changes if change[0] == self.episode]
        self.changes = [*earlier.values(), *current, (*now, name, value)]

    def _write_mask(self, obs: Any, info: dict[str, Any]) -> None:
        if self.find_mask is None:
            if self.actions.options and MASK_NAME in info:
                raise BadValue(f"info has an {MASK_NAME}, but had none at the first reset")
        elif (mask := self.find_mask(obs, info)) is None:
            raise BadValue(f"{MASK_NAME} is missing, but was there at the first reset")
        else:
            self.actions.write_mask(mask, self.row[MASK])

    def _error(self, problem: str, cure: str) -> EnvError:
        return EnvError(
            f"Environment {self.index}, step {self.length} of its episode {self.episode}: "
            f"{problem}. {cure}"
        )
