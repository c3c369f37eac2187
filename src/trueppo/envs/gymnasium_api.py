"""Reading what one Gymnasium environment returns. Training and `check` hold it to these rules."""

import numbers
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import gymnasium as gym
import numpy as np

from trueppo.envs.contract import MASK_NAME, PreparedEnv
from trueppo.envs.spaces import tree
from trueppo.envs.spaces.observations import BadValue, as_array
from trueppo.errors import suggest

FindMask = Callable[[Any, Any], Any]  # of an observation and its info
NEW_API = (
    "Use the Gymnasium API: reset(seed=None, options=None) returns (observation, info), and "
    "step returns (observation, reward, terminated, truncated, info)."
)


def reset(env: gym.Env[Any, Any], seed: int) -> tuple[Any, dict[str, Any]]:
    try:
        result: Any = env.reset(seed=seed)
    except TypeError as error:
        if "reset() got an unexpected keyword argument" not in str(error):
            raise
        raise BadValue(f"{error}, as in the old Gym API", cure=NEW_API) from None
    if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
        raise BadValue("reset returned no info dict, as in the old Gym API", cure=NEW_API)
    return result


def step(env: gym.Env[Any, Any], action: Any) -> Any:
    result: Any = env.step(action)
    if type(result) is tuple and len(result) == 5:
        return result
    if (count := len(result) if isinstance(result, (tuple, list)) else 1) != 5:
        old = ", as in the old Gym API" if count == 4 else ""
        raise BadValue(f"step returned {count} values{old}", cure=NEW_API)
    return result


def as_number(value: Any, name: str = "reward") -> float:
    """An int, a NumPy scalar, or an array or tensor of one, as a float."""
    array = as_array(value)
    if array.size != 1 or array.dtype.kind not in "biuf":
        raise BadValue(f"{name} is {value!r:.60}, not one number")
    return float(array.item())


def numbers_in(info: Mapping[Any, Any]) -> dict[str, float]:
    return {str(k): float(v) for k, v in info.items() if isinstance(v, numbers.Real | np.bool_)}


def info_number(info: Mapping[str, Any], key: str) -> float:
    """One of rollout_info_keys. Dots in it lead into nested dicts."""
    try:
        value = info[key] if key in info else tree.pick(info, tuple(key.split(".")))
    except (KeyError, TypeError, IndexError):
        cure = (
            f"{suggest(key, map(str, info or ()))} Each of rollout_info_keys must be in every info."
        )
        raise BadValue(f"info has no {key!r}", cure=cure) from None
    return as_number(value, f"info {key!r}")


def mask_sources(env: gym.Env[Any, Any], obs: Any, info: dict[str, Any]) -> dict[str, FindMask]:
    """Each place where `env` offers a mask. The first counts."""
    sources: dict[str, FindMask] = {}
    if MASK_NAME in info:
        sources["info"] = lambda obs, info: info.get(MASK_NAME)
    if isinstance(obs, dict) and MASK_NAME in obs:
        sources["the observation"] = lambda obs, info: obs.get(MASK_NAME)
    if env.has_wrapper_attr("action_masks"):
        method = env.get_wrapper_attr("action_masks")
        sources["action_masks()"] = lambda obs, info: method()
    return sources


def required_mask(mask: Any, had_one: bool = True) -> Any:
    """For an environment that had a mask at its first reset, or shows one now."""
    if not had_one:
        raise BadValue(f"info has an {MASK_NAME}, but had none at the first reset")
    if mask is None:
        raise BadValue(f"{MASK_NAME} is missing, but was there at the first reset")
    return mask


def wrappers(env: gym.Env[Any, Any]) -> Iterator[gym.Wrapper[Any, Any, Any, Any]]:
    while isinstance(env, gym.Wrapper):
        yield env
        env = env.env


def has_time_limit(env: gym.Env[Any, Any]) -> bool:
    limits = (isinstance(wrapper, gym.wrappers.TimeLimit) for wrapper in wrappers(env))
    return isinstance(env, PreparedEnv) or any(limits)
