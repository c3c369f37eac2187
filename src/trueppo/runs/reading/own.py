"""A run folder, or another library's `progress.csv`, as the history that diagnosis reads."""

import contextlib
import json
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np

from trueppo.errors import FileError
from trueppo.runs import folder
from trueppo.runs.reading import history as logs
from trueppo.runs.reading.history import Columns, History
from trueppo.system import storage, tables

_NEEDED = ("global_step", "mean_reward")


def read_progress(path: Path) -> Columns:
    """In the order of its steps. A long one is thinned."""
    optional = ["elapsed_s", *logs.PROGRESS[len(_NEEDED) :]]
    columns = _read(path, _NEEDED, optional, logs.ROWS["progress"])
    if (np.diff(columns["global_step"]) < 0).any() or np.isnan(columns["mean_reward"][-1:]).any():
        columns = _read(path, _NEEDED, optional, None)  # a sample might miss the last score
    return _in_order(path, columns)


def read_any_info(path: Path) -> dict[str, Any]:
    """The `info.json` in a folder, ours or anyone's, if there is one."""
    if not (path / folder.INFO).is_file():
        return {}
    try:
        info = json.loads(storage.read_text(path / folder.INFO, limit_mb=1))
    except (ValueError, RecursionError):
        raise FileError(f"{path / folder.INFO} is not JSON. Repair it, or delete it.") from None
    if not isinstance(info, dict):
        return {}
    return folder.checked_info(path, info) if "format_version" in info else info


def of_run(path: Path, info: dict[str, Any], progress: Columns) -> History:
    """One of our own run folders, whose `info.json` and `progress.csv` have been read."""
    env, config = folder.read_config(path)
    found = {}
    for name, names in (("episodes", logs.EPISODES), ("vitals", logs.VITALS)):
        if (file := path / f"{name}.csv").exists() and file.stat().st_size:
            needed = names[: 2 if name == "episodes" else 1]
            columns = _read(
                file, needed, names[len(needed) :], logs.ROWS[name], logs.FIRST_EPISODES
            )
            found[name] = _in_order(file, columns)
    said = str(info.get("error") or "").strip().splitlines() or ["no reason is recorded."]
    return History(
        env,
        progress,
        found.get("episodes", {}),
        found.get("vitals", {}),
        config,
        precision=str(info.get("precision")),
        from_scratch=not info.get("init_from"),
        error=said[-1] if info.get("status") == "failed" else None,
    )


def _read(
    path: Path,
    needed: Collection[str],
    optional: Collection[str],
    at_most: int | None,
    first: int = 1,
) -> dict[str, np.ndarray]:
    columns = {}
    for name, cells in tables.read_columns(path, needed, optional, at_most, first).items():
        # A measure that overflowed must not hide the scores beside it.
        with contextlib.suppress(*[] if name in needed else [FileError]):
            columns[name] = tables.numbers(path, name, cells)
    return columns


def _in_order(path: Path, columns: dict[str, np.ndarray]) -> Columns:
    if np.isnan(columns["global_step"]).any():
        raise FileError(f"{path} has a row with no global_step. Fill it in, or delete the row.")
    order = np.argsort(columns["global_step"], kind="stable")
    return {name: values[order] for name, values in columns.items()}
