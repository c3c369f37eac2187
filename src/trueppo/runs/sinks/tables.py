"""The CSV logs, which grow by rows and columns, and can be cut back to a checkpoint."""

import csv
import io
import itertools
import logging
import math
import os
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from trueppo.envs.recording import Episode
from trueppo.runs.reading.history import EPISODES
from trueppo.runs.sinks import Sink
from trueppo.system import storage, tables
from trueppo.system.storage import State
from trueppo.training.progress import Iteration, endings_of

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
        if (ended := endings_of(iteration)).info:
            self._episodes.append(map(_episode_row, iteration.episodes))
        else:
            died = ended.terminated.astype(int)
            self._episodes.append_columns([ended.global_step, ended.score, ended.length, died])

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
    return row | {
        f"info_{k}" if tables.column_name(k) in row else k: value for k, value in info.items()
    }


class CsvLog:
    """Without a folder it keeps nothing."""

    def __init__(self, folder: Path | None, name: str, columns: Sequence[str]) -> None:
        self._name, self._path = name, (folder or Path()) / f"{name}.csv"
        self._columns, self._rows, self._is_kept = list(columns), 0, folder is not None
        self._pending: list[Mapping[str, float] | list[np.ndarray]] = []  # rows, or columns
        self._flushed_at, self._is_full = -math.inf, False

    def append(self, rows: Iterable[Mapping[str, float] | list[np.ndarray]]) -> None:
        if self._is_kept:
            self._pending.extend(rows)
            if time.monotonic() - self._flushed_at > _FLUSH_EVERY_S:
                self.flush()

    def append_columns(self, columns: list[np.ndarray]) -> None:
        """Many rows at once, which fill the first columns and hold no NaN."""
        self.append([columns] if len(columns[0]) else [])

    def _lines(self, rows: Mapping[str, float] | list[np.ndarray]) -> Iterable[str]:
        if isinstance(rows, list):
            pattern = ",".join(["{}"] * len(rows) + [""] * (len(self._columns) - len(rows))) + "\n"
            return map(pattern.format, *(column.tolist() for column in rows))
        # `value == value` is False for NaN, which is written as an empty cell.
        cells = (rows.get(name, "") for name in self._columns)
        return [",".join([str(value) if value == value else "" for value in cells]) + "\n"]

    def flush(self, sync: bool = False) -> None:
        names = dict.fromkeys(n for row in self._pending if not isinstance(row, list) for n in row)
        free = _MOST_COLUMNS - len(self._columns)
        new = [name for name in names if name not in self._columns][:free]
        if not self._is_full and (dropped := [n for n in names if n not in self._columns][free:]):
            self._is_full = True
            log.warning(
                f"{self._path.name} is full, at {_MOST_COLUMNS} columns. It lacks {dropped[0]!r} "
                "and any later ones."
            )
        if new or not self._path.exists():
            self._rewrite(self._columns + new)
        lines = list(itertools.chain.from_iterable(map(self._lines, self._pending)))
        with storage.writing(self._path), self._path.open("a", newline="") as file:
            file.write("".join(lines))
            if sync:
                file.flush()
                os.fsync(file.fileno())
        self._rows += len(lines)
        self._pending.clear()
        self._flushed_at = time.monotonic()

    def _stored_rows(self) -> Iterator[list[str]]:
        if not (self._rows and self._path.exists() and self._path.stat().st_size):
            return
        with tables.open_table(self._path, self._columns[:1], limit_mb=math.inf) as table:
            # By name, since a spreadsheet may have saved the file since.
            places = {tables.column_name(name): i for i, name in enumerate(table.header)}
            places |= {name: i for i, name in enumerate(table.header)}
            names = map(tables.as_text, self._columns)
            order = [places.get(name, places.get(tables.column_name(name))) for name in names]
            for row in itertools.islice(table.rows, self._rows):
                yield ["" if i is None else row[i].replace(",", ".") for i in order]

    def _rewrite(self, columns: list[str]) -> None:
        """Write the first `_rows` rows again, in our own form, under these columns."""
        padding, rows = "," * (len(columns) - len(self._columns)), itertools.count()
        lines = (
            f"{','.join(row)}{padding}\n".encode()
            for row, _ in zip(self._stored_rows(), rows, strict=False)
        )
        storage.write_atomically(self._path, itertools.chain([_header(columns)], lines))
        self._columns, self._rows = columns, next(rows)

    def _cut_back(self) -> bool:
        """Drop the rows past `_rows` without parsing any, if the file is still as we wrote it."""
        with storage.writing(self._path), self._path.open("r+b") as file:
            if file.readline() != _header(self._columns):
                return False
            left = self._rows
            while left and (lines := file.readlines(1 << 20)):
                block = b"".join(lines[:left])
                if block.count(b",") != len(lines[:left]) * (len(self._columns) - 1):
                    return False
                if not block.endswith(b"\n") or any(
                    mark in b"\n" + block for mark in (b"\r", b"\n,", b'"')
                ):
                    return False
                file.seek(len(block) - sum(map(len, lines)), os.SEEK_CUR)
                left -= len(lines[:left])
            if not left:
                file.truncate(file.tell())
            return not left

    def state_dict(self) -> State:
        self.flush(sync=True)
        return {self._name: {"columns": list(self._columns), "rows": self._rows}}

    def load_state_dict(self, state: State) -> None:
        """Drop the rows past the checkpoint."""
        if self._name not in state:  # the run has had no such log until now
            return
        self._columns, self._rows = list(state[self._name]["columns"]), state[self._name]["rows"]
        expected = self._rows
        if not (self._path.exists() and self._cut_back()):
            self._rewrite(self._columns)
        if missing := expected - self._rows:
            log.warning(
                f"{self._path.name} has lost {missing:,} rows. The run goes on without them."
            )


def _header(columns: list[str]) -> bytes:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerow(map(tables.as_text, columns))
    return text.getvalue().encode(errors="replace")
