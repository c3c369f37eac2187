"""The user's own Gymnasium vector environment, in any autoreset mode. Its builder closes it."""

import contextlib
import logging
import math
import sys
import weakref
from collections.abc import Iterable, Iterator
from typing import Any

import gymnasium as gym
import numpy as np
import optree
from gymnasium.vector import AutoresetMode

from trueppo.envs import gymnasium_api as api
from trueppo.envs.adapters.batched import clock_keeper, innermost
from trueppo.envs.contract import MASK_NAME, Step
from trueppo.envs.settings import EnvSettings
from trueppo.envs.spaces import tree
from trueppo.envs.spaces.layouts import Layouts
from trueppo.envs.spaces.observations import Arrays, BadValue, as_array
from trueppo.envs.vector.batch import SeedOf, Simulator
from trueppo.errors import ConfigError, suggest

log = logging.getLogger(__name__)

_SUSPICIOUS, _NO_ROWS = 8, np.zeros(0, np.int64)
_LISTS = (gym.vector.SyncVectorEnv, gym.vector.AsyncVectorEnv)


_DECLARE = 'Say how it resets, in its metadata["autoreset_mode"].'
_OPEN: weakref.WeakValueDictionary[int, "ForeignVector"] = weakref.WeakValueDictionary()


def is_in_use(vector: Any) -> bool:
    return id(innermost(vector)) in _OPEN


def final_obs_in(info: dict[str, Any]) -> Any:
    return info.get("final_obs", info.get("final_observation"))


def _as_tensors(actions: Any, device: Any) -> Any:
    torch = sys.modules["torch"]  # the simulator imported it
    return optree.tree_map(lambda array: torch.as_tensor(array, device=device), actions)


class ForeignVector(Simulator):
    def __init__(self, vector: Any, settings: EnvSettings) -> None:
        if settings.time_limit:
            raise ConfigError(
                "max_episode_steps and episode_cap cannot reach inside a ready vector "
                "environment. Set them where you build it, and turn them off here."
            )
        spaces = vector.single_observation_space, vector.single_action_space
        self.allocate(vector.num_envs, Layouts.of(*spaces, settings, False), settings)
        self.vector, self._is_list = vector, isinstance(vector.unwrapped, _LISTS)
        # Gymnasium's two lists share one metadata dict between instances, so their attribute wins.
        declared = getattr(
            vector.unwrapped, "autoreset_mode", vector.metadata.get("autoreset_mode")
        )
        self.mode, self.is_guess = (
            AutoresetMode(declared or AutoresetMode.NEXT_STEP),
            not declared,
        )
        if type(vector) in _LISTS and self.mode == AutoresetMode.NEXT_STEP:
            self.mode = AutoresetMode.DISABLED  # they can reset single rows, and waste no step
        self._has_mask_method, self.clock_keeper = False, clock_keeper(vector)
        self.has_time_limit = self.clock_keeper is not None
        self._overwritten_in_a_row, self.has_lacked_final_obs = 0.0, False
        _OPEN[id(innermost(vector))] = self

    @property
    def resets_in_step(self) -> bool:
        return self.mode == AutoresetMode.SAME_STEP

    def observation_of(self, row: int) -> Any:
        """The latest of one copy, as the simulator gave it."""
        space = self.layouts.observations.space
        return tree.nest(space, (tree.pick(self._obs, path)[row] for path, _ in tree.leaves(space)))

    def reset(self, seed_of: SeedOf) -> None:
        rows, inner = range(self.num_envs), self.vector.unwrapped
        seed = [seed_of(row) for row in rows] if self._is_list else seed_of(0)
        self._obs, self._info = obs, info = self.vector.reset(seed=seed)
        first = tree.pick(obs, self.layouts.observations.fields[0].path)
        self.device = first.device if hasattr(first, "detach") else None
        if self.is_guess:
            self.mode = self.mode if self.device is None else AutoresetMode.SAME_STEP
            log.warning(f"The vector environment is taken to reset as {self.mode}. {_DECLARE}")
        if self.layouts.actions.options:
            is_given = MASK_NAME in info or (isinstance(obs, dict) and MASK_NAME in obs)
            self._has_mask_method = not is_given and (
                all(inner.call("has_wrapper_attr", "action_masks"))
                if self._is_list
                else hasattr(inner, "action_masks")
            )
            self.layouts.masked = is_given or self._has_mask_method
        self._copy_latest(rows)

    def step(self, actions: Arrays, out: Step) -> None:
        given = self.layouts.actions.decode_batch(actions)
        given = given if self.device is None else _as_tensors(given, self.device)
        self._obs, rewards, dead, cut, self._info = self.vector.step(given)
        if (rewards := as_array(rewards)).size != self.num_envs or rewards.dtype.kind not in "biuf":
            raise BadValue(f"the rewards are {rewards!r:.60}, not a number for each environment")
        out.terminated[:], out.truncated[:] = as_array(dead), as_array(cut)
        out.rewards[:], ended = np.ravel(rewards), out.terminated | out.truncated
        if self.is_guess and (wrong := ~out.valid & (ended | (out.rewards != 0))).any():
            problem = "the step after an ending was played, so it resets in the same step"
            raise BadValue(problem, int(wrong.argmax()), _DECLARE)
        rows = np.flatnonzero(ended) if self.resets_in_step else _NO_ROWS
        earlier = [raw[rows] for raw in self.raw_obs]
        self._copy_latest(np.flatnonzero(~ended) if self.layouts.masked else ())
        if len(rows):
            self._copy_final(rows, earlier, out.truncated[rows])
        last_info = self._last_info() if self.info_keys else {}
        for row in np.flatnonzero(out.valid).tolist() if self.info_keys else ():
            info = _row_of(self._info, row) | (_row_of(last_info, row) if ended[row] else {})
            with _about(row):
                out.info[row] = [api.info_number(info, key) for key in self.info_keys]

    def _copy_final(self, rows: np.ndarray, earlier: list[np.ndarray], cut: np.ndarray) -> None:
        """Put back the last observations of the rows that have been reset."""
        final = final_obs_in(self._info)
        after_reset, observations = [raw[rows] for raw in self.raw_obs], self.layouts.observations
        if final is None:
            for raw, before_step in zip(self.raw_obs, earlier, strict=True):
                raw[rows] = before_step
            if cut.any():
                self.warn_of_missing_final_obs()
            return
        if isinstance(final, list) or getattr(final, "dtype", None) == np.dtype(object):
            for row in rows.tolist():
                with _about(row):
                    observations.copy_raw(final[row], self.raw_obs, row)
        else:
            for field, raw in zip(observations.fields, self.raw_obs, strict=True):
                raw[rows] = field.read(final, self.num_envs)[rows]
        if self._overwritten_in_a_row >= 0:  # until one has shown that it is not
            overwritten = _same_rows([raw[rows] for raw in self.raw_obs], after_reset)
            for looks_so in overwritten[cut & ~_same_rows(earlier, after_reset)]:
                self._watch_for_reuse(looks_so)

    def warn_of_missing_final_obs(self) -> None:
        if not self.has_lacked_final_obs:
            self.has_lacked_final_obs = True
            log.warning(
                "The simulator gives no last observation of an episode that is cut short. As in "
                "rsl_rl, the one before it is bootstrapped from."
            )

    def _watch_for_reuse(self, looks_overwritten: bool) -> None:
        """One final observation may equal the next first one by chance. Many in a row do not."""
        self._overwritten_in_a_row += 1 if looks_overwritten else -math.inf
        if self._overwritten_in_a_row == _SUSPICIOUS:
            log.warning(
                f"All {_SUSPICIOUS} episodes cut so far had a final_obs equal to the next one's "
                "first observation. If the environment reuses one array, its reset overwrites "
                "final_obs, and time limits are bootstrapped from the wrong state. Return a copy."
            )

    def restart(self, rows: list[int], seed_of: SeedOf) -> bool:
        if self.mode == AutoresetMode.NEXT_STEP:
            return False
        if self.mode == AutoresetMode.DISABLED:
            ended = np.isin(range(self.num_envs), rows)
            seeds = [seed_of(row) if has_ended else None for row, has_ended in enumerate(ended)]
            self._obs, self._info = self.vector.reset(
                seed=seeds if self._is_list else None, options={"reset_mask": ended}
            )
        self._copy_latest(rows)
        return True

    def _copy_latest(self, masked_rows: Iterable[int]) -> None:
        for field, raw in zip(self.layouts.observations.fields, self.raw_obs, strict=True):
            raw[:] = field.read(self._obs, self.num_envs)
        if not self.layouts.masked:
            return
        masks, inner = {}, self.vector.unwrapped
        if self._has_mask_method:
            masks[MASK_NAME] = inner.call("action_masks") if self._is_list else inner.action_masks()
        else:
            masks = (
                self._info
                if MASK_NAME in self._info or not isinstance(self._obs, dict)
                else self._obs
            )
        for row in masked_rows:
            with _about(row):
                mask = api.required_mask(_row_of(masks, row).get(MASK_NAME))
                self.raw_masks[row] = self.layouts.actions.flat_mask(mask)

    def _last_info(self) -> dict[str, Any]:
        """Where the rows that have just ended have their last `info`."""
        info = self._info.get("final_info", {}) if self.resets_in_step else self._info
        return {k: as_array(v) if hasattr(v, "detach") else v for k, v in info.items()}

    def final_info(self, rows: list[int]) -> dict[int, dict[str, float]]:
        info = self._last_info()
        return {row: api.numbers_in(_row_of(info, row)) for row in rows} if info else {}

    def reach(self, method: str, name: str, /, *args: Any, **kwargs: Any) -> list[Any]:
        if not hasattr(self.vector.unwrapped, method):  # one object holds all the copies
            if not hasattr(simulator := innermost(self.vector), name):
                raise ConfigError(
                    f"The simulator has no attribute {name!r}. {suggest(name, dir(simulator))}"
                )
            if method == "set_attr":
                setattr(simulator, name, *args)
                return []
            value = getattr(simulator, name)
            return [value(*args, **kwargs) if method == "call" else value]
        args = ([args[0]] * self.num_envs,) if method == "set_attr" else args
        return list(getattr(self.vector.unwrapped, method)(name, *args, **kwargs) or ())

    def close(self) -> None:
        _OPEN.pop(id(innermost(self.vector)), None)


def _same_rows(first: list[np.ndarray], second: list[np.ndarray]) -> np.ndarray:
    pairs = zip(first, second, strict=True)
    return np.hstack([(a == b).reshape(len(a), -1) for a, b in pairs]).all(axis=1)  # type: ignore[return-value]


@contextlib.contextmanager
def _about(row: int) -> Iterator[None]:
    try:
        yield
    except BadValue as problem:
        raise problem.at(row) from None


def _row_of(batch: dict[str, Any], row: int) -> dict[str, Any]:
    """One environment's share of a vector `info`, where `_key` says who reported `key`."""
    return {
        key: _row_of(value, row) if isinstance(value, dict) else value[row]
        for key, value in batch.items()
        if not str(key).startswith(("_", "final_obs"))
        and (isinstance(value, dict | list | tuple) or getattr(value, "ndim", 0) > 0)
        and (f"_{key}" not in batch or batch[f"_{key}"][row])
    }
