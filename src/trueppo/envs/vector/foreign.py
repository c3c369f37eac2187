"""The user's own Gymnasium vector environment, in any autoreset mode. It stays theirs to close."""

import contextlib
import logging
import math
from collections.abc import Iterable, Iterator
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode

from trueppo.envs import gymnasium_api as api
from trueppo.envs.contract import MASK_NAME, Step
from trueppo.envs.settings import EnvSettings
from trueppo.envs.spaces.layouts import Layouts
from trueppo.envs.spaces.observations import Arrays, BadValue, as_array
from trueppo.envs.vector.batch import SeedOf, Simulator
from trueppo.errors import ConfigError

log = logging.getLogger(__name__)

_SUSPICIOUS = 8
_LISTS = (gym.vector.SyncVectorEnv, gym.vector.AsyncVectorEnv)


class ForeignVector(Simulator):
    def __init__(self, vector: Any, settings: EnvSettings) -> None:
        if settings.time_limit or settings.env_kwargs:
            raise ConfigError(
                "max_episode_steps, episode_cap and env_kwargs cannot reach inside a ready vector "
                "environment. Set them where you build it, and turn them off here."
            )
        spaces = vector.single_observation_space, vector.single_action_space
        super().__init__(vector.num_envs, Layouts.of(*spaces, settings, False), settings)
        self._vector, self._is_list = vector, isinstance(vector.unwrapped, _LISTS)
        # Gymnasium's two lists share one metadata dict between instances, so their attribute wins.
        declared = vector.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
        self._mode = AutoresetMode(getattr(vector.unwrapped, "autoreset_mode", declared))
        if type(vector) in _LISTS and self._mode == AutoresetMode.NEXT_STEP:
            self._mode = AutoresetMode.DISABLED  # they can reset single rows, and waste no step
        self._has_mask_method = False
        self._overwritten_in_a_row = 0.0

    def reset(self, seed_of: SeedOf) -> None:
        rows, inner = range(self.num_envs), self._vector.unwrapped
        seed = [seed_of(row) for row in rows] if self._is_list else seed_of(0)
        self._obs, self._info = obs, info = self._vector.reset(seed=seed)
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
        self._obs, rewards, out.terminated[:], out.truncated[:], self._info = self._vector.step(
            self.layouts.actions.decode_batch(actions)
        )
        if (rewards := as_array(rewards)).size != self.num_envs or rewards.dtype.kind not in "biuf":
            raise BadValue(f"the rewards are {rewards!r:.60}, not a number for each environment")
        out.rewards[:], ended = np.ravel(rewards), out.terminated | out.truncated
        ended_rows = np.flatnonzero(ended).tolist() if self._mode == AutoresetMode.SAME_STEP else []
        earlier = [self._row_bytes(row) for row in ended_rows]
        self._copy_latest(np.flatnonzero(~ended) if self.layouts.masked else ())
        for row, before_step in zip(ended_rows, earlier, strict=True):
            after_reset = self._row_bytes(row)
            with _about(row):
                self.layouts.observations.copy_raw(self._info["final_obs"][row], self.raw_obs, row)
            if out.truncated[row] and before_step != after_reset:
                self._watch_for_reuse(self._row_bytes(row) == after_reset)
        for row in np.flatnonzero(out.valid).tolist() if self.info_keys else ():
            info = _row_of(self._last_info() if ended[row] else self._info, row)
            with _about(row):
                out.info[row] = [api.info_number(info, key) for key in self.info_keys]

    def _row_bytes(self, row: int) -> list[bytes]:
        return [raw[row].tobytes() for raw in self.raw_obs]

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
        if self._mode == AutoresetMode.NEXT_STEP:
            return False
        if self._mode == AutoresetMode.DISABLED:
            ended = np.isin(range(self.num_envs), rows)
            seeds = [seed_of(row) if has_ended else None for row, has_ended in enumerate(ended)]
            self._obs, self._info = self._vector.reset(
                seed=seeds if self._is_list else None, options={"reset_mask": ended}
            )
        self._copy_latest(rows)
        return True

    def _copy_latest(self, masked_rows: Iterable[int]) -> None:
        for field, raw in zip(self.layouts.observations.fields, self.raw_obs, strict=True):
            raw[:] = field.read(self._obs, self.num_envs)
        if not self.layouts.masked:
            return
        masks, inner = {}, self._vector.unwrapped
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
        same_step = self._mode == AutoresetMode.SAME_STEP
        return dict(self._info.get("final_info", {}) if same_step else self._info)

    def final_info(self, rows: list[int]) -> dict[int, dict[str, float]]:
        info = self._last_info()
        return {row: api.numbers_in(_row_of(info, row)) for row in rows} if info else {}

    def reach(self, method: str, name: str, /, *args: Any, **kwargs: Any) -> list[Any]:
        if not hasattr(self._vector.unwrapped, method):
            raise ConfigError(f"Your vector environment has no {method}. Use its own interface.")
        args = ([args[0]] * self.num_envs,) if method == "set_attr" else args
        return list(getattr(self._vector.unwrapped, method)(name, *args, **kwargs) or ())

    def close(self) -> None:
        pass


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
        if not str(key).startswith("_")
        and (isinstance(value, dict | list | tuple) or np.ndim(value))
        and (f"_{key}" not in batch or batch[f"_{key}"][row])
    }
