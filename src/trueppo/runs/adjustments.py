"""Settings that change while a run trains: by a schedule, by `run.set`, or by a new length."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from trueppo.config.settings import ENV_PREFIX, checked, live_name, overlay, scheduled
from trueppo.errors import ConfigError
from trueppo.system import storage
from trueppo.system.storage import State
from trueppo.training.timeline import Timeline
from trueppo.training.trainer import Trainer

# A schedule of one of these says what it is. So nothing else may change it as well.
_TURNED_OFF: dict[str, dict[str, Any]] = {
    "learning_rate": {"lr_schedule": "constant", "kl_goal": None},
    "clip": {"clip_schedule": "constant"},
    "entropy_coef": {"entropy_schedule": "constant"},
}


class Adjustments:
    def __init__(self, trainer: Trainer) -> None:
        self._trainer, self._first = trainer, trainer.config
        self.config = self._first  # with what `set` has changed
        self._set: dict[str, Any] = {}
        self._in_force: dict[str, Any] = {}

    def set(self, given: Mapping[str, Any]) -> list[dict[str, Any]]:
        """Returns the changes. If any is refused, none is made."""
        values, now = {live_name(name): value for name, value in given.items()}, self._values()
        settings = {k: checked(k, value) for k, value in values.items() if not _is_attribute(k)}
        config, envs = self.config.replace(**settings), self._trainer.collector.envs
        if (config.value_learning_rate is None) != (self.config.value_learning_rate is None):
            raise ConfigError(
                "The critic cannot gain or lose its own optimiser while a run trains."
            )
        if not storage.is_storable(values := values | settings):
            raise ConfigError(
                "run.set takes numbers, text, lists and arrays, which a file can hold."
            )
        before = {
            name: envs.reach("get_attr", name.removeprefix(ENV_PREFIX))[0]
            if _is_attribute(name)
            else now.get(name, getattr(self.config, name))
            for name in values
        }
        self.config, step = config, self._trainer.progress.global_step
        self._set = overlay(self._set, settings) | values
        return [
            {"step": step, "name": name, "from": _plain(before[name]), "to": _plain(value)}
            for name, value in values.items()
            if _plain(before[name]) != _plain(value)
        ]

    def _values(self) -> dict[str, Any]:
        progress, schedules = self._trainer.progress, self._first.schedules
        share = progress.timeline.share(progress.iterations)
        return {
            name: scheduled(name, float(np.interp(share, np.linspace(0, 1, len(points)), points)))
            for name, points in schedules.items()
        } | self._set

    def apply(self) -> dict[str, float]:
        """Before an iteration. Returns the numbers in force, for its row of progress.csv."""
        if not (self._set or self._first.schedules):
            return {}
        values, settings = self._values(), dict[str, Any]()
        for name, value in values.items():
            if _is_attribute(name):
                self._trainer.collector.envs.reach("set_attr", name.removeprefix(ENV_PREFIX), value)
            else:
                settings |= _TURNED_OFF.get(name, {}) if name in self._first.schedules else {}
                settings[name] = value
        if settings != self._in_force:
            self._in_force, config = settings, self._first.replace(**settings)
            for learner in self._trainer.learners:
                learner.retune(config)
        return {name: value for name, value in values.items() if isinstance(value, int | float)}

    def begin(self) -> None:
        """A new run's first episodes start at the beginning of its curriculum."""
        if any(map(_is_attribute, self._first.schedules)):
            self.apply()
            self._trainer.collector.envs.reset()

    def state_dict(self) -> State:
        return {"set": self._set, "timeline": dataclasses.astuple(self._trainer.progress.timeline)}

    def load_state_dict(self, state: State | None, planned_then: int) -> None:
        """A checkpoint without this state had the length `planned_then` from its start."""
        progress, state = self._trainer.progress, state or {"set": {}, "timeline": [planned_then]}
        self._set = state["set"]
        self.config = self._first.replace(
            **{k: v for k, v in self._set.items() if not _is_attribute(k)}
        )
        then, length = Timeline(*state["timeline"]), self._first.iterations
        if length != then.iterations and length < progress.iterations:
            raise ConfigError(
                f"steps is {self._first.steps:,}, and the run has made {progress.global_step:,} "
                "already. It is the whole length: give more."
            )
        if length > then.iterations and progress.has_reached_target:
            raise ConfigError(
                "The run has reached its target_score. Raise that too, or set it off."
            )
        progress.follow(then.with_length(length, progress.iterations))


def _is_attribute(name: str) -> bool:
    return name.startswith(ENV_PREFIX)


def _plain(value: Any) -> Any:
    value = value.tolist() if isinstance(value, np.ndarray | np.generic) else value
    return (
        "off"
        if value is None
        else value
        if isinstance(value, int | float | str)
        else f"{value!r:.500}"
    )
