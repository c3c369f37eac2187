"""One instance of an environment, played at random, with every answer examined."""

import contextlib
import copy
import time
import traceback
import zlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from trueppo.config import Config
from trueppo.diagnosis.findings import Finding
from trueppo.envs.atari.env import AtariEnv
from trueppo.envs.contract import MASK_NAME, as_reward
from trueppo.envs.source import EnvSource
from trueppo.envs.spaces.actions import CONTINUOUS, DISCRETE, ActionLayout
from trueppo.envs.spaces.observations import BadValue, Field, ObservationLayout
from trueppo.envs.vector.local import declared_limit
from trueppo.envs.vector.slot import NEW_API, mask_sources
from trueppo.errors import ConfigError, Error

# A number from 0 to 1 for each discrete option and continuous action. The highest option wins.
Policy = Callable[[int], np.ndarray]


class Broken(Exception):
    """A fault after which no probing can go on."""

    def __init__(self, code: str, message: str, cure: str) -> None:
        self.finding = Finding(code, "error", message, cure)


class Step(NamedTuple):
    values: list[np.ndarray]  # a copy of each field of the observation
    reward: float = 0.0
    terminated: bool = False
    truncated: bool = False

    def digest(self) -> tuple[Any, ...]:
        return *(zlib.crc32(value.tobytes()) for value in self.values), *self[1:]


class Player:
    def __init__(self, source: EnvSource, config: Config, announce: Callable[[str], None]) -> None:
        """`announce` is told the name of each of the environment's methods before its call."""
        self._announce = announce
        with self.calling("__init__"):
            self.env: gym.Env[Any, Any] = source.make(config)
        is_atari = isinstance(self.env, AtariEnv)
        try:
            self.observations = ObservationLayout(self.env.observation_space, config, is_atari)
            spanning = config.replace(scale_actions=True, distribution="gaussian")
            self.actions = ActionLayout(self.env.action_space, spanning)
        except AttributeError as error:
            raise Broken("api", f"{error}.", "Set both spaces in __init__.") from None
        except ConfigError as error:
            cause, _, cure = str(error).removeprefix("Environment 0: ").partition(". ")
            raise Broken("bad-space", f"{cause[0].upper()}{cause[1:]}.", cure) from None
        self._own_limit = config.max_episode_steps
        self.has_limit = bool(is_atari or self._own_limit or declared_limit(self.env))
        self.length = 0
        self.seconds_stepping = 0.0
        self.reuses_buffer = False
        self._mask = np.ones(self.actions.options, bool)
        self._mask_sources: dict[str, Callable[[Any, Any], Any]] | None = None
        self._handed_out: list[tuple[np.ndarray, np.ndarray]] = []  # each with a copy

    @contextlib.contextmanager
    def calling(self, method: str) -> Iterator[None]:
        self._announce(method)
        try:
            yield
        except (Exception, SystemExit) as error:
            if isinstance(error, Error) and method == "__init__":
                raise  # the user's arguments are at fault, not the environment
            if "reset() got an unexpected keyword argument" in str(error):
                raise Broken("api", f"{error}, as in the old Gym API.", NEW_API) from None
            place = traceback.extract_tb(error.__traceback__)[-1]
            raise Broken(
                "raises",
                f"Its {method} raised {error!r:.300} at {place.filename}:{place.lineno}.",
                "Correct the environment. Every action was in its space, and allowed by any mask.",
            ) from None

    def reset(self, seed: int) -> Step:
        with self.calling("reset"):
            result: Any = self.env.reset(seed=seed)
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
            raise Broken("api", "Its reset returned no info dict, as in the old Gym API.", NEW_API)
        self.length = 0
        values = self._read(result[0], "reset")
        self._read_mask(*result)
        return Step(values)

    def step(self, policy: Policy) -> Step:
        action = self._choose(policy)
        with self.calling("step"):
            started = time.perf_counter()
            result: Any = self.env.step(action)
            self.seconds_stepping += time.perf_counter() - started
        self.length += 1
        if not isinstance(result, tuple | list) or len(result) != 5:
            count = len(result) if isinstance(result, tuple | list) else 1
            old = ", as in the old Gym API" if count == 4 else ""
            raise Broken("api", f"Its step returned {count} values{old}.", NEW_API)
        obs, reward, terminated, truncated, info = result
        for name, flag in (("terminated", terminated), ("truncated", truncated)):
            if not isinstance(flag, bool) and (np.size(flag) != 1 or flag not in (0, 1)):
                raise Broken("api", f"Its step gave {name} {flag!r:.60}, not a bool.", NEW_API)
        if not isinstance(info, dict):
            raise Broken("api", f"Its step gave the info {info!r:.60}, not a dict.", NEW_API)
        try:
            reward = as_reward(reward)
        except BadValue as problem:
            code = "api" if "not one number" in str(problem) else "not-finite"
            raise self._broken(code, problem, "step") from None
        truncated = not terminated and (truncated or self.length == self._own_limit)
        step = Step(self._read(obs, "step"), reward, bool(terminated), bool(truncated))
        if not (terminated or truncated):
            self._read_mask(obs, info)
        return step

    def close(self) -> None:
        with self.calling("close"):
            self.env.close()

    def _choose(self, policy: Policy) -> Any:
        layout = self.actions
        numbers = policy(layout.options + layout.continuous)
        scores = np.where(self._mask, numbers[: layout.options], -1)
        ends = zip(layout.edges[:-1], layout.edges[1:], strict=True)
        flat: dict[str, np.ndarray] = {
            DISCRETE: np.array([[scores[a:b].argmax() for a, b in ends]], np.int64),
            CONTINUOUS: 2 * numbers[None, layout.options :].astype(np.float32) - 1,
        }
        return layout.decode(flat)[0]

    def _read(self, obs: Any, method: str) -> list[np.ndarray]:
        try:
            values = [field.read(obs) for field in self.observations.fields]
            for field, value in zip(self.observations.fields, values, strict=True):
                _check_fits(field, value)
        except BadValue as problem:
            raise self._broken("outside-space", problem, method) from None
        for field, value in zip(self.observations.fields, values, strict=True):
            if value.dtype.kind == "f" and not np.isfinite(value).all():
                kind = "NaN" if np.isnan(value).any() else "infinity"
                raise self._broken("not-finite", f"{field.label} holds {kind}", method)
        self.reuses_buffer |= any((array != then).any() for array, then in self._handed_out)
        self._handed_out = [(value, value.copy()) for value in values]
        return [then for _, then in self._handed_out]

    def _read_mask(self, obs: Any, info: dict[str, Any]) -> None:
        if self._mask_sources is None:
            self._mask_sources = mask_sources(self.env, obs, info)
        if not self._mask_sources and MASK_NAME not in info:
            return
        masks = {}
        try:
            if not self._mask_sources:
                raise BadValue(f"info has an {MASK_NAME}, but had none at the first reset")
            for place, find in self._mask_sources.items():
                with self.calling("action_masks"):
                    mask = copy.deepcopy(find(obs, info))
                if mask is None:
                    raise BadValue(f"{MASK_NAME} is missing, but was there at the first reset")
                self.actions.write_mask(mask, self._mask)
                masks[place] = self._mask.tobytes()
            if len(set(masks.values())) > 1:
                raise BadValue(f"the masks in {' and in '.join(masks)} disagree")
        except BadValue as problem:
            raise self._broken("bad-mask", problem, "step" if self.length else "reset") from None

    def _broken(self, code: str, problem: object, method: str) -> Broken:
        message = f"At step {self.length} of an episode, {problem}."
        return Broken(code, message, f"Correct what its {method} returns.")


def _check_fits(field: Field, value: np.ndarray) -> None:
    """Raises where training would. A Box's bounds are judged later, over all steps."""
    if value.shape != field.shape or field.one_hot or field.space.dtype == np.uint8 != value.dtype:
        dtype = np.uint8 if field.space.dtype == np.uint8 else np.float32
        field.encode(value, np.zeros(field.frame_shape, dtype))
