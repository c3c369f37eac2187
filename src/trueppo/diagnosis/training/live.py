"""The rules, applied while a run trains."""

import dataclasses
import logging
import math
from collections.abc import Iterable

from trueppo.config import Config
from trueppo.diagnosis.findings import describe
from trueppo.diagnosis.training import rules, vitals
from trueppo.networks.model import Model
from trueppo.runs.reading import history as logs
from trueppo.runs.reading.history import History, Thinned
from trueppo.training.trainer import Iteration

log = logging.getLogger(__name__)

_LOOKS = 100
_LEAST_SPACING = 16_384  # steps; closer looks would slow the compiled engine by over 1%


def is_look(config: Config, index: int) -> bool:
    """At the first iteration, the last, and evenly between them."""
    spacing = math.ceil(max(_LEAST_SPACING, config.steps / _LOOKS) / config.batch_size)
    return index % spacing == 0 or index + 1 == config.iterations


class Watch:
    """It gives each warning once, and changes nothing in the run."""

    def __init__(self, past: History, warned: Iterable[str] = ()) -> None:
        self._past, self.warned = past, list(warned)
        self._progress = Thinned(logs.PROGRESS, logs.ROWS["progress"], 1, past.progress)
        self._episodes = Thinned(
            logs.EPISODES, logs.ROWS["episodes"], logs.FIRST_EPISODES, past.episodes
        )
        self._vitals = Thinned(logs.VITALS, logs.ROWS["vitals"], 1, past.vitals)

    def add(self, iteration: Iteration, model: Model) -> dict[str, float] | None:
        """Returns the row of vitals, at an iteration that has one."""
        metrics = iteration.metrics
        self._progress.extend([tuple([metrics.get(name, math.nan) for name in logs.PROGRESS])])
        self._episodes.extend(
            [(e.global_step, e.score, e.length, e.terminated) for e in iteration.episodes]
        )
        if not is_look(model.config, iteration.index):
            return None
        try:
            return self._look(iteration, model)
        except Exception as error:  # it would recur on resume, and so lose the run
            self._warn("unwatched", f"The live checks fail, and training goes on: {error!r}")
            return None

    def _look(self, iteration: Iteration, model: Model) -> dict[str, float]:
        row = {"global_step": iteration.global_step, **vitals.measure(iteration.rollout, model)}
        self._vitals.extend([tuple(row.get(name, math.nan) for name in logs.VITALS)])
        so_far = dataclasses.replace(
            self._past,
            progress=self._progress.columns(),
            episodes=self._episodes.columns(),
            vitals=self._vitals.columns(),
        )
        for finding in rules.apply(so_far):
            if finding.severity != "note":
                text = f"Step {iteration.global_step:,}: {describe(finding.as_dict())}"
                self._warn(finding.code, text)
        return row

    def _warn(self, code: str, text: str) -> None:
        if code not in self.warned:
            self.warned.append(code)
            log.warning(text)
