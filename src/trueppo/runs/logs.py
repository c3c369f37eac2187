"""Where each iteration's numbers go: the CSV files and TensorBoard."""

import logging
import time
from collections.abc import Mapping
from pathlib import Path

from trueppo.config import Config
from trueppo.envs.contract import Episode
from trueppo.networks.model import Model
from trueppo.runs.csv_log import CsvLog
from trueppo.runs.events import EventLog
from trueppo.runs.reading.history import EPISODES, VITALS
from trueppo.system.storage import State
from trueppo.training import metrics
from trueppo.training.evaluation import Evaluation, mean_info
from trueppo.training.trainer import Iteration

log = logging.getLogger(__name__)

_AUTOMATIC_POINTS = 1000
_AUTOMATIC_SPACING = 4096  # steps; a cheaper iteration would be slowed by its own point
_FLUSH_EVERY_S = 0.5


def passes(every: int | None, before: int, after: int) -> bool:
    """Whether a multiple of `every` lies in the steps that an iteration added."""
    return every is not None and after // every > before // every


class Logs:
    def __init__(self, folder: Path, config: Config) -> None:
        self._config = config
        self._tables = {
            "progress": CsvLog(
                folder / "progress.csv", ["global_step", "mean_reward", "elapsed_s"]
            ),
            "episodes": CsvLog(folder / "episodes.csv", EPISODES),
        }
        if config.live_diagnosis:
            self._tables["vitals"] = CsvLog(folder / "vitals.csv", VITALS)
        if config.eval_every is not None:
            columns = ["global_step", "mean_reward", "std_reward", "mean_length"]
            self._tables["evaluations"] = CsvLog(folder / "evaluations.csv", columns)
        self._events = EventLog(folder)
        spacing = min(_AUTOMATIC_SPACING, config.steps // 100)
        self._log_every = config.log_every or max(1, spacing, config.steps // _AUTOMATIC_POINTS)
        self._flushed_at = -_FLUSH_EVERY_S

    def add_iteration(self, iteration: Iteration, before: int, model: Model) -> None:
        self._tables["progress"].append([iteration.metrics])
        self._tables["episodes"].append(map(_episode_row, iteration.episodes))
        step, is_last = iteration.global_step, iteration.index + 1 == self._config.iterations
        if passes(self._log_every, before, step) or is_last:
            info = mean_info(list(iteration.episodes))
            scalars = {**iteration.metrics, **{f"info/{key}": info[key] for key in info}}
            del scalars["global_step"]
            self._events.scalars(step, scalars)
        if passes(self._config.histograms_every, before, step):
            samples = metrics.distributions(iteration.rollout, model, iteration.metrics["clip"])
            self._events.histograms(step, samples)
        if time.monotonic() - self._flushed_at > _FLUSH_EVERY_S:
            self.flush()

    def add_vitals(self, row: Mapping[str, float]) -> None:
        self._tables["vitals"].append([row])

    def add_evaluation(self, step: int, result: Evaluation) -> None:
        row = {
            "mean_reward": result.mean,
            "std_reward": result.std,
            "mean_length": sum(result.lengths) / len(result.lengths),
        }
        self._events.scalars(step, {f"eval/{key}": value for key, value in row.items()})
        self._tables["evaluations"].append([_with_info({"global_step": step, **row}, result.info)])

    def flush(self) -> None:
        for table in self._tables.values():
            table.flush()
        self._flushed_at = time.monotonic()

    def state_dict(self) -> State:
        tables = {name: table.state_dict() for name, table in self._tables.items()}
        return {**tables, "events": self._events.state_dict()}

    def load_state_dict(self, state: State) -> None:
        for name, table in self._tables.items():
            if name in state and (missing := table.load_state_dict(state[name])):
                log.warning(f"{name}.csv has lost {missing:,} rows. The run goes on without them.")
        self._events.load_state_dict(state["events"])


def _episode_row(episode: Episode) -> dict[str, float]:
    row = {
        "global_step": episode.global_step,
        "score": episode.score,
        "length": episode.length,
        "terminated": int(episode.terminated),
    }
    return _with_info(row, episode.info) if episode.info else row


def _with_info(row: dict[str, float], info: Mapping[str, float]) -> dict[str, float]:
    return row | {f"info_{k}" if k.lower() in row else k: value for k, value in info.items()}
