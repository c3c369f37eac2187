"""One TensorBoard event file, which a resumed run cuts back and goes on with."""

import io
import math
import time
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import HistogramProto, Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from trueppo.agents.results import mean_info
from trueppo.config import Config
from trueppo.runs.sinks import Sink, is_due
from trueppo.system import storage
from trueppo.system.storage import State
from trueppo.training.learner import Learner
from trueppo.training.metrics import distributions
from trueppo.training.progress import Iteration, endings_of

_NAME = "events.out.tfevents.trueppo"
_BINS = 40
_AUTOMATIC_POINTS = 1000
_AUTOMATIC_SPACING = 4096  # steps; a cheaper iteration would be slowed by its own point


class Scalars(Sink):
    """Whatever takes a run's numbers as curves. It gets them every `log_every` steps."""

    hears_after_body = True

    def __init__(self, config: Config) -> None:
        spacing, self._config = min(_AUTOMATIC_SPACING, config.steps // 100), config
        self._log_every = config.log_every or max(1, spacing, config.steps // _AUTOMATIC_POINTS)

    def hear(self, iteration: Iteration) -> None:
        step, row = iteration.global_step, iteration.metrics
        if is_due(self._log_every, iteration) or iteration.index + 1 == self._config.iterations:
            episodes = list(iteration.episodes) if endings_of(iteration).info else []
            info = {f"info/{k}": mean for k, mean in mean_info(episodes).items()}
            self.scalars(step, {name: row[name] for name in row if name != "global_step"} | info)

    def scalars(self, step: int, values: Mapping[str, float]) -> None:
        raise NotImplementedError


class Events(Scalars):
    def __init__(self, folder: Path, config: Config, learners: Mapping[str, Learner]) -> None:
        """`learners` are named by the prefix of their columns."""
        super().__init__(config)
        self._path, self._learners = folder / _NAME, learners

    def hear(self, iteration: Iteration) -> None:
        super().hear(iteration)
        step, row = iteration.global_step, iteration.metrics
        if is_due(self._config.histograms_every, iteration):
            for (prefix, learner), rollout in zip(
                self._learners.items(), iteration.rollouts, strict=True
            ):
                samples = distributions(rollout, learner, row["clip"])
                self._histograms(step, {prefix + name: array for name, array in samples.items()})

    def scalars(self, step: int, values: Mapping[str, float]) -> None:
        known = {tag: value for tag, value in values.items() if math.isfinite(value)}
        self._add(step, [Summary.Value(tag=k, simple_value=v) for k, v in known.items()])

    def _histograms(self, step: int, samples: Mapping[str, np.ndarray]) -> None:
        finite = {tag: a[np.isfinite(a)].astype(np.float64) for tag, a in samples.items()}
        values = [
            Summary.Value(tag=f"histograms/{tag}", histo=_histogram(array))
            for tag, array in finite.items()
            if array.size
        ]
        self._add(step, values)

    def _add(self, step: int, values: list[Summary.Value]) -> None:
        records = io.BytesIO()
        writer = RecordWriter(records)
        if not self._size():
            writer.write(
                Event(wall_time=time.time(), file_version="brain.Event:2").SerializeToString()
            )
        event = Event(wall_time=time.time(), step=step, summary=Summary(value=values))
        writer.write(event.SerializeToString())
        with storage.writing(self._path), self._path.open("ab") as file:
            file.write(records.getvalue())

    def _size(self) -> int:
        return self._path.stat().st_size if self._path.exists() else 0

    def state_dict(self) -> State:
        return {"events": {"bytes": self._size()}}

    def load_state_dict(self, state: State) -> None:
        if "events" in state and self._size() > state["events"]["bytes"]:
            with storage.writing(self._path), self._path.open("r+b") as file:
                file.truncate(state["events"]["bytes"])


def _histogram(values: np.ndarray) -> HistogramProto:
    low, high = values.min(), values.max()
    margin = 1e-6 * max(abs(low), abs(high), 1e-6)  # so that equal values still have bins
    counts, edges = np.histogram(values, _BINS, (low - margin, high + margin))
    return HistogramProto(
        min=low,
        max=high,
        num=len(values),
        sum=values.sum(),
        sum_squares=values @ values,
        bucket_limit=edges[1:].tolist(),
        bucket=counts.tolist(),
    )
