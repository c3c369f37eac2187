"""Environments stepped in a loop, in this process. Each worker holds one of these too."""

from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np

from trueppo.config import Config
from trueppo.envs.atari.env import AtariEnv
from trueppo.envs.contract import Allocate, Buffers, Episode, VectorEnv
from trueppo.envs.spaces import tree
from trueppo.envs.spaces.actions import ActionLayout
from trueppo.envs.spaces.observations import Arrays, ObservationLayout
from trueppo.envs.vector import replay
from trueppo.envs.vector.slot import Slot
from trueppo.errors import ConfigError, Error, suggest
from trueppo.system.storage import State


class LocalEnvs(VectorEnv):
    """Environments `indices` of the `config.num_envs` that share the buffers."""

    def __init__(
        self,
        factory: Callable[[], gym.Env[Any, Any]],
        config: Config,
        seeds: np.random.SeedSequence,
        indices: range,
        allocate: Allocate = np.zeros,
    ) -> None:
        self.num_envs = len(indices)
        self._envs: list[gym.Env[Any, Any]] = []
        try:
            self._envs.extend(factory() for _ in indices)
            self._check_alike(indices)
            first = self._envs[0]
            is_atari = isinstance(first, AtariEnv)
            self.observations = ObservationLayout(first.observation_space, config, is_atari)
            self.actions = ActionLayout(first.action_space, config)
        except BaseException:
            self.close()
            raise
        self.buffers = Buffers(self.observations, self.actions, config.num_envs, allocate)
        declared = config.max_episode_frames if is_atari else declared_limit(first)
        self.time_limit = config.max_episode_steps or declared
        layouts = (self.observations, self.actions)
        self._slots = [
            Slot(env, index, layouts, self.buffers, seeds, config.max_episode_steps)
            for env, index in zip(self._envs, indices, strict=True)
        ]
        replays = config.replay_on_resume and not replay.has_hooks(first)
        self._history = replay.History(self._slots) if replays else None

    def _check_alike(self, indices: range) -> None:
        if len({id(env.unwrapped) for env in self._envs}) < len(self._envs):
            raise ConfigError(
                "The factory returned the same environment twice. Make it build a new one on "
                "each call, or set num_envs to 1."
            )
        for index, env in zip(indices, self._envs, strict=True):
            for name in ("observation_space", "action_space"):
                if not hasattr(env, name):
                    raise ConfigError(f"Environment {index} has no {name}. Set it in __init__.")
                if tree.to_json(getattr(env, name)) != tree.to_json(getattr(self._envs[0], name)):
                    raise ConfigError(
                        f"Environment {index} has another {name} than environment {indices[0]}. "
                        "Give them all the same."
                    )

    def reset(self) -> None:
        for slot in self._slots:
            slot.reset()
        self.masked = any(slot.find_mask for slot in self._slots)

    def step(self, actions: Arrays) -> list[Episode]:
        if self._history:
            self._history.record(actions)
        episodes = []
        for slot, action in zip(self._slots, self.actions.decode(actions), strict=False):
            try:
                episode = slot.step(action)
            except Exception as error:
                if not isinstance(error, Error):
                    error.add_note(f"Raised by environment {slot.index}.")
                raise
            if episode is not None:
                episodes.append(episode)
        return episodes

    def call(self, name: str, *args: Any, **kwargs: Any) -> list[Any]:
        return [method(*args, **kwargs) for method in self.get_attr(name)]

    def get_attr(self, name: str) -> list[Any]:
        self._check_attribute(name)
        return [env.get_wrapper_attr(name) for env in self._envs]

    def set_attr(self, name: str, value: Any) -> None:
        self._check_attribute(name)
        for slot in self._slots:
            slot.set_attr(name, value)

    def _check_attribute(self, name: str) -> None:
        if not self._envs[0].has_wrapper_attr(name):
            known = [key for key in dir(self._envs[0].unwrapped) if not key.startswith("_")]
            raise ConfigError(f"The environment has no attribute {name!r}. {suggest(name, known)}")

    def state_dict(self) -> list[State]:
        episodes = self._history.episodes() if self._history else None
        return [
            replay.save(slot, episodes[row] if episodes else None)
            for row, slot in enumerate(self._slots)
        ]

    def load_state_dict(self, states: list[State], obstacle: str | None) -> dict[int, str]:
        pairs = list(zip(self._slots, states, strict=True))
        if self._history is None and not replay.has_hooks(self._envs[0]):
            obstacle = replay.TURNED_OFF
        reasons = {slot.index: replay.restore(slot, state, obstacle) for slot, state in pairs}
        if self._history:
            self._history.restart(
                [None if reasons[slot.index] else state.get("actions") for slot, state in pairs]
            )
        return {index: reason for index, reason in reasons.items() if reason}

    def close(self) -> None:
        while self._envs:
            self._envs.pop().close()


def declared_limit(env: gym.Env[Any, Any]) -> int | None:
    while isinstance(env, gym.Wrapper):
        if isinstance(env, gym.wrappers.TimeLimit):
            return env._max_episode_steps
        env = env.env
    return None
