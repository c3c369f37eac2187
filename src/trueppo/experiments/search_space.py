"""What `tune` may change: ranges and choices of settings, and of the environment's arguments."""

import dataclasses
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any, get_args

from trueppo.config import Config
from trueppo.config.coercion import coerce
from trueppo.config.settings import ENV_PREFIX, SETTINGS, checked, respelt
from trueppo.errors import ConfigError

# What matters of these is how far they are from 1: 0.99 is ten times the horizon of 0.9.
_NEAR_ONE = ("gamma", "gae_lambda")


@dataclasses.dataclass(frozen=True)
class Range:
    low: float
    high: float
    is_whole: bool = False
    from_one: bool = False

    def drawn(self, trial: Any, name: str) -> Any:
        """Ranges of a factor of ten or more are searched on a log scale."""
        low, high = sorted(map(self.coordinate, (self.low, self.high)))
        suggest = trial.suggest_int if self.is_whole else trial.suggest_float
        return self.value(suggest(name, low, high, log=low > 0 and high >= 10 * low))

    def coordinate(self, value: Any) -> Any:
        return 1 - value if self.from_one else value

    def value(self, coordinate: Any) -> Any:
        """Rounded, to be read and typed."""
        if self.is_whole:
            return coordinate
        rounded = float(f"{coordinate:.4g}")
        return min(max(round(1 - rounded, 12) if self.from_one else rounded, self.low), self.high)

    def holds(self, value: Any) -> bool:
        return value == "auto" or (
            isinstance(value, int | float) and self.low <= value <= self.high
        )

    @property
    def example(self) -> float:
        return self.high


@dataclasses.dataclass(frozen=True)
class Choice:
    values: tuple[Any, ...]

    def drawn(self, trial: Any, name: str) -> Any:
        return self.values[trial.suggest_categorical(name, range(len(self.values)))]

    def holds(self, value: Any) -> bool:
        return value in self.values

    @property
    def example(self) -> Any:
        return self.values[-1]


Space = dict[str, Range | Choice]


def around(preset: Config, is_game: bool) -> Space:
    """The settings that most often matter, around the preset's values."""
    rate, entropy = preset.learning_rate, max(preset.entropy_coef, 0.003)
    if preset.critic == "action":
        of_critic = preset.value_learning_rate or rate
        return {
            "learning_rate": Range(rate / 5, rate * 5),
            "value_learning_rate": Range(of_critic / 5, of_critic * 5),
            "log_std_init": Range(-1.6, 0.0),
            "gamma": Range(0.9, 0.999, from_one=True),
        }
    space: Space = {
        "learning_rate": Range(rate / 5, rate * 5),
        "gae_lambda": Range(0.5, 0.98, from_one=True),
        "entropy_coef": Range(entropy / (5 if is_game else 30), entropy * 5),
        "epochs": Range(max(1, preset.epochs // 2), 2 * preset.epochs, is_whole=True),
    }
    return space if is_game else space | {"gamma": Range(0.9, 0.999, from_one=True)}


def parsed(search: Mapping[str, Any]) -> Space:
    """Each is `LOW:HIGH` or a pair; or `A,B` or a list."""
    space: Space = {}
    for given_name, given in search.items():
        name = _name(given_name)
        if isinstance(given, str):
            ends = given.split(":")
            is_range = len(ends) == 2 and all(
                re.fullmatch(r"\s*[-+.\d][\w.+-]*\s*", end) for end in ends
            )
            # A comma in brackets belongs to its value: hidden_sizes=[64,64],[256,256].
            words = ends if is_range else re.findall(r"(?:\[.*?\]|\{.*?\}|[^,])+", given)
            if name.startswith(ENV_PREFIX):
                words = [coerce(f"value={word}", dict[str, Any])["value"] for word in words]
            given = tuple(words) if is_range else words
        if not isinstance(given, Sequence) or len(given) < 2:
            raise ConfigError(f"The search of {name} is {given!r:.60}. Give LOW:HIGH, or A,B.")
        values = tuple(v if name.startswith(ENV_PREFIX) else checked(name, v) for v in given)
        space[name] = _range(name, values) if isinstance(given, tuple) else Choice(values)
    return space


def _name(given: str) -> str:
    if argument := re.fullmatch(r"(?:env|env[-_]kwargs)\.(.+)", given.strip()):
        return ENV_PREFIX + argument[1]
    (name,) = respelt({given: None})
    if SETTINGS[name].metadata["group"] in ("run", "machine"):
        raise ConfigError(
            f"{name} is no part of a recipe, so it cannot be searched. Set it instead."
        )
    return name


def _range(name: str, ends: tuple[Any, ...]) -> Range:
    are_numbers = all(type(end) in (int, float) and math.isfinite(end) for end in ends)
    if len(ends) != 2 or not are_numbers or ends[0] >= ends[1]:
        raise ConfigError(
            f"The range of {name} is {ends!r:.60}. Give two numbers, the lower first."
        )
    kind = SETTINGS[name].type if name in SETTINGS else None
    is_whole = int in (kind, *get_args(kind)) if kind else all(type(end) is int for end in ends)
    return Range(*ends, is_whole=is_whole, from_one=name in _NEAR_ONE and ends[1] < 1)


def value_in(config: Config, name: str) -> Any:
    if name.startswith(ENV_PREFIX):
        return config.env_kwargs.get(name.removeprefix(ENV_PREFIX))
    return getattr(config, name)


def applied(config: Config, values: Mapping[str, Any]) -> Config:
    settings = {name: value for name, value in values.items() if not name.startswith(ENV_PREFIX)}
    arguments = {
        name.removeprefix(ENV_PREFIX): values[name] for name in values.keys() - settings.keys()
    }
    return config.replace(**{"env_kwargs": {**config.env_kwargs, **arguments}, **settings})
