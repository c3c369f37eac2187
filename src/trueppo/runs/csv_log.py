"""A CSV file that grows by rows and columns, and can be cut back to a checkpoint."""

import csv
import io
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from trueppo.errors import FileError
from trueppo.system import storage, tables
from trueppo.system.storage import State

_MOST_COLUMNS = 200


class CsvLog:
    def __init__(self, path: Path, columns: Sequence[str]) -> None:
        self._path, self._columns, self._rows = path, list(columns), 0
        self._first = columns[0]
        self._pending: list[Mapping[str, float]] = []

    def append(self, rows: Iterable[Mapping[str, float]]) -> None:
        self._pending.extend(rows)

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

    def _read(self) -> list[list[str]]:
        if not self._rows or not self._path.exists():
            return []
        header, rows = tables.read_table(self._path, [self._first])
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
        return {"columns": list(self._columns), "rows": self._rows}

    def load_state_dict(self, state: State) -> int:
        """Drop the rows past the checkpoint. Returns how many of its own are missing."""
        self._columns, self._rows = list(state["columns"]), int(state["rows"])
        try:
            rows = self._read()
        except FileError:
            if self._path.stat().st_size:
                raise
            rows = []
        self._rewrite(rows)
        missing, self._rows = self._rows - len(rows), len(rows)
        return missing
