"""The CSV logs, which grow by rows and columns, and can be cut back to a checkpoint."""

import csv
import io
import logging
import math
import os
import time
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from trueppo.envs.contract import Episode
from trueppo.runs.reading.history import EPISODES
from trueppo.runs.sinks import Sink
from trueppo.system import storage, tables
from trueppo.system.storage import State
from trueppo.training.progress import Iteration

log = logging.getLogger(__name__)
_MOST_COLUMNS = 200
_FLUSH_EVERY_S = 0.5


class Tables(Sink):
    hears_after_body = True

    def __init__(self, folder: Path) -> None:
        self._progress = CsvLog(folder, "progress", ["global_step", "mean_reward", "elapsed_s"])
        self._episodes = CsvLog(folder, "episodes", EPISODES)

    def hear(self, iteration: Iteration) -> None:
        self._progress.append([iteration.metrics])
        self._episodes.append(map(_episode_row, iteration.episodes))

    def state_dict(self) -> State:
        return self._progress.state_dict() | self._episodes.state_dict()

    def load_state_dict(self, state: State) -> None:
        self._progress.load_state_dict(state)
        self._episodes.load_state_dict(state)


def _episode_row(episode: Episode) -> dict[str, float]:
    cells = (episode.global_step, episode.score, episode.length, int(episode.terminated))
    row = dict(zip(EPISODES, cells, strict=True))
    return with_info(row, episode.info) if episode.info else row


def with_info(row: dict[str, float], info: Mapping[str, float]) -> dict[str, float]:
    return row | {f"info_{k}" if k.lower() in row else k: value for k, value in info.items()}


class CsvLog:
    """Without a folder it keeps nothing."""

    def __init__(self, folder: Path | None, name: str, columns: Sequence[str]) -> None:
        self._name, self._path = name, (folder or Path()) / f"{name}.csv"
        self._columns, self._rows, self._is_kept = list(columns), 0, folder is not None
        self._pending: list[Mapping[str, float]] = []
        self._flushed_at = -math.inf

    def append(self, rows: Iterable[Mapping[str, float]]) -> None:
        if self._is_kept:
            self._pending.extend(rows)
            if time.monotonic() - self._flushed_at > _FLUSH_EVERY_S:
                self.flush()

    def flush(self, sync: bool = False) -> None:
        names = dict.fromkeys(name for row in self._pending for name in row)
        room = _MOST_COLUMNS - len(self._columns)
        new = [name for name in names if name not in self._columns][:room]
        if new or not self._path.exists():
            rows = self._read()
            self._columns += new
            self._rewrite(rows)
        # `value == value` is False for NaN, which is written as an empty cell.
        lines = [
            ",".join([str(value) if value == value else "" for value in cells]) + "\n"
            for cells in ([row.get(name, "") for name in self._columns] for row in self._pending)
        ]
        with storage.writing(self._path), self._path.open("a", newline="") as file:
            file.write("".join(lines))
            if sync:
                file.flush()
                os.fsync(file.fileno())
        self._rows += len(lines)
        self._pending.clear()
        self._flushed_at = time.monotonic()

    def _read(self) -> list[list[str]]:
        if not (self._rows and self._path.exists() and self._path.stat().st_size):
            return []
        header, rows = tables.read_table(self._path, self._columns[:1])
        # By name, since a spreadsheet may have saved the file since.
        places = {tables.column_name(name): i for i, name in enumerate(header)}
        places |= {name: i for i, name in enumerate(header)}
        names = map(tables.as_text, self._columns)
        order = [places.get(name, places.get(tables.column_name(name))) for name in names]
        return [
            ["" if i is None else row[i].replace(",", ".") for i in order]
            for row in rows[: self._rows]
        ]

    def _rewrite(self, rows: list[list[str]]) -> None:
        text = io.StringIO()
        writer = csv.writer(text, lineterminator="\n")
        writer.writerow(map(tables.as_text, self._columns))
        writer.writerows(row + [""] * (len(self._columns) - len(row)) for row in rows)
        storage.write_atomically(self._path, text.getvalue().encode())

    def state_dict(self) -> State:
        self.flush(sync=True)
        return {self._name: {"columns": list(self._columns), "rows": self._rows}}

    def load_state_dict(self, state: State) -> None:
        """Drop the rows past the checkpoint."""
        if self._name not in state:  # an older release did not write this log
            return
        self._columns, self._rows = list(state[self._name]["columns"]), state[self._name]["rows"]
        rows = self._read()
        self._rewrite(rows)
        if missing := self._rows - len(rows):
            log.warning(
                f"{self._path.name} has lost {missing:,} rows. The run goes on without them."
            )
        self._rows = len(rows)
