"""Settings that change while a run trains: by a schedule, by `run.set`, or by a new length."""

import dataclasses
import logging
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from trueppo.config import Config
from trueppo.config.settings import ENV_PREFIX, checked, displaced_by, live_name, of_settings
from trueppo.errors import ConfigError
from trueppo.planning.plan import Plan
from trueppo.runs.recipe import Change
from trueppo.system import storage
from trueppo.system.storage import State
from trueppo.training.course.timeline import Timeline
from trueppo.training.trainer import Trainer

log = logging.getLogger(__name__)


class Adjustments:
    def __init__(self, trainer: Trainer, plan: Plan) -> None:
        self._trainer, self._plan = trainer, plan
        self.config = self._first = trainer.config  # the former with what `set` has changed
        self._set: dict[str, Any] = {}
        self._applied: dict[str, Any] | None = None
        self._noted: set[str] = set()

    def set(self, given: Mapping[str, Any]) -> list[Change]:
        """Returns the changes. If any is refused, none is made."""
        values = {live_name(name): value for name, value in given.items()}
        values |= {name: checked(name, value) for name, value in of_settings(values).items()}
        if not storage.is_storable(values):
            raise ConfigError(
                "run.set takes numbers, text, lists and arrays, which a file can hold."
            )
        in_force, envs = self._in_force(), self._trainer.collector.envs
        notes = self._plan.notes_on_change(in_force.replace(schedules={}), of_settings(values))
        before = {
            name: envs.reach("get_attr", name.removeprefix(ENV_PREFIX))[0]
            if name.startswith(ENV_PREFIX)
            else getattr(in_force, name)
            for name in values
        }

        for note in (note for note in notes if note not in self._noted):
            self._noted.add(note)
            log.warning(note)
        displaced = displaced_by(values, "change")
        self._take({name: v for name, v in self._set.items() if name not in displaced} | values)
        step = self._trainer.progress.global_step
        changes = [
            {"step": step, "name": name, "from": _plain(before[name]), "to": _plain(value)}
            for name, value in values.items()
            if _plain(before[name]) != _plain(value)
        ]
        if any(change["name"].startswith(ENV_PREFIX) for change in changes):
            self._trainer.task_has_changed()
        return changes

    def _take(self, changed: dict[str, Any]) -> None:
        self._set, self.config = changed, self._first.overlaid(("change", of_settings(changed)))

    def _scheduled(self, ago: int = 0) -> dict[str, float]:
        progress = self._trainer.progress
        return self._first.scheduled(progress.timeline.share(max(0, progress.iterations - ago)))

    def _in_force(self) -> Config:
        layers = of_settings(self._scheduled()), of_settings(self._set)
        return self._first.overlaid(("change", layers[0]), ("change", layers[1]))

    def apply(self) -> dict[str, float]:
        """Before an iteration. Returns the numbers in force, for its row of progress.csv."""
        values, before = (self._scheduled(ago) | self._set for ago in (0, 1))
        for name in (name for name in values if name.startswith(ENV_PREFIX)):
            if name not in self._set and values[name] != before[name]:
                self._trainer.task_has_changed()
            self._trainer.collector.envs.reach(
                "set_attr", name.removeprefix(ENV_PREFIX), values[name]
            )
        if of_settings(values) != self._applied:
            self._applied, config = of_settings(values), self._in_force()
            for learner in self._trainer.learners:
                learner.retune(config)
        return {name: value for name, value in values.items() if isinstance(value, int | float)}

    def begin(self) -> None:
        """A new run's first episodes start at the beginning of its curriculum."""
        if of_settings(self._first.schedules) != self._first.schedules:
            self.apply()
            self._trainer.collector.envs.reset()

    def state_dict(self) -> State:
        return {"set": self._set, "timeline": dataclasses.astuple(self._trainer.progress.timeline)}

    def load_state_dict(self, state: State, edited: Collection[str]) -> None:
        """A setting that was `edited` since is the later wish, and wins over what `set` gave it."""
        overruled = {*edited, *displaced_by(dict.fromkeys(edited, True), "change")}
        self._take({name: value for name, value in state["set"].items() if name not in overruled})

        progress, then = self._trainer.progress, Timeline(*state["timeline"])
        length = self._first.iterations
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


def _plain(value: Any) -> Any:
    value = value.tolist() if isinstance(value, np.ndarray | np.generic) else value
    if value is None:
        return "off"
    return value if isinstance(value, int | float | str) else f"{value!r:.500}"
