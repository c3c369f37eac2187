"""Batched simulators that are no Gymnasium vector environments, made to look like one.

All of them reset a finished copy in the same step.
"""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode

from trueppo.envs import gymnasium_api as api


def innermost(env: Any) -> Any:
    """Below our adapter and the user's wrappers."""
    inner = env.simulator if isinstance(env, Adapter) else env
    return getattr(inner, "unwrapped", inner)


def is_batched(env: Any) -> bool:
    if isinstance(env, gym.vector.VectorEnv):
        return True
    if isinstance(env, type) or not hasattr(innermost(env), "num_envs"):
        return False
    is_of_rsl_rl = hasattr(env, "get_observations") and hasattr(env, "num_actions")
    return (
        is_of_rsl_rl or hasattr(env, "step_async") or hasattr(innermost(env), "single_action_space")
    )


def clock_keeper(vector: Any) -> Any:
    """The simulator, if it shows each copy's clock, as Isaac Lab and mjlab do."""
    simulator = innermost(vector)
    has_clocks = all(hasattr(simulator, n) for n in ("episode_length_buf", "max_episode_length"))
    return simulator if has_clocks else None


def as_vector(env: Any) -> Any:
    """A batched simulator as a Gymnasium vector environment."""
    inner = innermost(env)
    if isinstance(env, gym.vector.VectorEnv):
        return env
    if hasattr(env, "step_async"):
        return _OfSb3(env, env.observation_space, env.action_space)
    if hasattr(env, "get_observations") and hasattr(env, "num_actions"):
        return _OfRslRl(env, _space_of(env.get_observations()), _unbounded(env.num_actions))
    observed, acted = getattr(inner, "single_observation_space", None), inner.single_action_space
    return Adapter(
        env,
        observed if isinstance(observed, gym.Space) else _space_of(env.reset()[0]),
        acted if isinstance(acted, gym.Space) else _unbounded(*acted.shape),
    )


def _unbounded(*shape: int) -> gym.spaces.Box:
    return gym.spaces.Box(-np.inf, np.inf, shape)


def _space_of(batch: Any) -> gym.Space[Any]:
    if hasattr(batch, "items"):
        return gym.spaces.Dict({key: _space_of(group) for key, group in batch.items()})
    return _unbounded(*batch.shape[1:])


class Adapter(gym.vector.VectorEnv[Any, Any, Any]):
    """Of a class with `num_envs` and Gymnasium's five values, as in Isaac Lab and mjlab."""

    def __init__(self, simulator: Any, observed: gym.Space[Any], acted: gym.Space[Any]) -> None:
        self.simulator, self.metadata = simulator, {"autoreset_mode": AutoresetMode.SAME_STEP}
        self.num_envs = innermost(simulator).num_envs
        self.single_observation_space, self.single_action_space = observed, acted

    def reset(self, *, seed: Any = None, options: Any = None) -> Any:
        return self.simulator.reset(seed=seed)

    def step(self, actions: Any) -> Any:
        return self.simulator.step(actions)


class _OfRslRl(Adapter):
    def reset(self, *, seed: Any = None, options: Any = None) -> Any:
        if hasattr(self.simulator, "reset"):  # its interface does not require one
            self.simulator.reset()
        return self.simulator.get_observations(), {}

    def step(self, actions: Any) -> Any:
        obs, rewards, dones, extras = self.simulator.step(actions)
        ended = dones != 0
        cut = ended & (extras.get("time_outs", False) != 0)
        return obs, rewards, ended & ~cut, cut, {}


class _OfSb3(Adapter):
    def reset(self, *, seed: Any = None, options: Any = None) -> Any:
        self.simulator.seed(seed)
        return self.simulator.reset(), {}

    def step(self, actions: Any) -> Any:
        obs, rewards, ended, infos = self.simulator.step(actions)
        cut, final_obs = np.zeros(self.num_envs, bool), np.empty(self.num_envs, object)
        for row in np.flatnonzero(ended):
            cut[row] = infos[row].get("TimeLimit.truncated", False)
            final_obs[row] = infos[row].pop("terminal_observation")
        numbers = self._columns([api.numbers_in(info) for info in infos])
        return (
            obs,
            rewards,
            ended & ~cut,
            cut,
            numbers | {"final_obs": final_obs, "final_info": numbers},
        )

    @staticmethod
    def _columns(rows: list[dict[str, float]]) -> dict[str, Any]:
        columns: dict[str, Any] = {}
        for key in {key: None for row in rows for key in row if key != "TimeLimit.truncated"}:
            columns[key] = [row.get(key) for row in rows]
            columns[f"_{key}"] = [key in row for row in rows]
        return columns
