"""Other libraries' logs of mean scores: their progress tables, evaluations and results."""

import json
import re
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from trueppo.errors import FileError
from trueppo.runs.reading import identity
from trueppo.runs.reading.result import Curve, Hints, Result
from trueppo.system import storage, tables

# A library, and its columns of steps, scores and seconds.
_TABLES = (
    ("sb3", "time/total_timesteps", "rollout/ep_rew_mean", "time/time_elapsed"),
    ("baselines", "misc/total_timesteps", "eprewmean", "misc/time_elapsed"),
    ("baselines", "total_timesteps", "eprewmean", "time_elapsed"),
    ("spinningup", "totalenvinteracts", "averageepret", "time"),
    ("rllib", "num_env_steps_sampled_lifetime", "env_runners/episode_return_mean", "time_total_s"),
    ("rllib", "timesteps_total", "episode_reward_mean", "time_total_s"),
)
_LONGEST_RESULT = 10_000_000  # characters in a line of result.json


def read_progress(path: Path, hints: Hints) -> Result | None:
    """None if it has no library's columns."""
    for library, *needed, clock in _TABLES:
        try:
            cells = tables.read_columns(path, needed, [clock])
        except tables.NoHeader:
            continue
        steps, scores, *seconds = (tables.numbers(path, name, cells[name]) for name in cells)
        # Rows stay as written, since a second call of `learn` may count its steps from 0 again.
        scored = np.flatnonzero(~np.isnan(steps))
        if len(scored) > 1 and (np.diff(steps[scored]) < 0).mean() > 0.3:  # sorted by a spreadsheet
            scored = scored[np.argsort(steps[scored])]
        steps, before = steps[scored], np.append(0, steps[scored])[:-1]
        steps = steps + (before * (steps < before)).cumsum()
        curve = Curve.of_means(steps, scores[scored], seconds[0][scored] if seconds else None)
        if library == "spinningup":
            return _of_spinning_up(path.parent, curve, hints)
        return identity.placed(path.parent, library, curve, hints)
    return None


def _of_spinning_up(place: Path, curve: Curve, hints: Hints) -> Result:
    has_settings = (file := place / "config.json").is_file()
    settings = _table(file, storage.read_text(file, limit_mb=16)) if has_settings else {}
    recipe = identity.scalars(settings, "seed|logger|exp_name|^epochs|save_freq")
    result = identity.placed(place, "spinningup", curve, hints, recipe=recipe)
    if result.method == "spinningup" and settings.get("exp_name"):
        result.method = str(settings["exp_name"])
    return result


def _table(path: Path, text: str) -> dict[str, Any]:
    try:
        return dict(json.loads(text))
    except (ValueError, TypeError, RecursionError):
        raise FileError(f"{path} is damaged. Copy it again from where it came.") from None


def read_evaluations(path: Path, hints: Hints) -> Result:
    """Stable-Baselines3's `evaluations.npz`."""
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > tables.LIMIT_MB * 2**20:
                raise FileError(
                    f"{path} is over its limit of {tables.LIMIT_MB} MB. Check the path."
                )
        with np.load(path, allow_pickle=False) as arrays:
            steps, scores = arrays["timesteps"].astype(float), arrays["results"].astype(float)
        curve = Curve.of_means(steps, scores.reshape(len(steps), -1).mean(axis=1), None)
    except (OSError, ValueError, KeyError, TypeError, MemoryError, zipfile.BadZipFile):
        raise FileError(
            f"{path} does not hold timesteps and results as plain arrays, and a pickle is never "
            "opened. Name the run's monitor files or progress.csv instead."
        ) from None
    is_aside = re.match("(?i)eval|test", path.resolve().parent.name)
    result = identity.placed(path.resolve().parents[bool(is_aside)], "sb3", curve, hints)
    result.recipe["score"] = "evaluation"
    result.notes.append("A score from evaluations.npz is the mean of the last evaluation.")
    return result


def read_rllib(path: Path, hints: Hints) -> Result | None:
    """`result.json`: a line for each iteration. None if the file is someone else's."""
    points, settings = [], dict[str, Any]()
    with storage.open_text(path) as file:
        for line in iter(lambda: file.readline(_LONGEST_RESULT), ""):
            is_whole = line.rstrip().endswith("}")  # a crash may cut the last one short
            if is_whole and "training_iteration" in line:
                row = _table(path, line)
                settings = row.get("config") or settings
                points.append(_rllib_point(path, row))
    if not points:
        return None
    steps, scores, seconds = np.array(points).T
    # After a restart from a checkpoint, the later rows replace those that were played again.
    is_last = steps < np.append(np.fmin.accumulate(steps[::-1])[::-1][1:], np.inf)
    curve = Curve.of_means(steps[is_last], scores[is_last], seconds[is_last])
    recipe = identity.scalars(settings, "seed|^env$|logger|^_|output|trial")
    env = settings.get("env") if isinstance(settings, dict) else None
    env = env if isinstance(env, str) else None
    result = identity.placed(path.parent, "rllib", curve, hints, env, recipe)
    if result.method == "rllib" and (name := re.match(r"([A-Z]\w*?)_", path.resolve().parent.name)):
        result.method = f"rllib-{name[1].lower()}"
    return result


def _rllib_point(path: Path, row: dict[str, Any]) -> np.ndarray:
    try:
        row = row | (row.get("env_runners") or {})
        steps = row.get("num_env_steps_sampled_lifetime", row.get("timesteps_total"))
        score = row.get("episode_return_mean", row.get("episode_reward_mean"))
        return np.array([steps, score, row.get("time_total_s")], float)
    except (TypeError, ValueError):
        raise FileError(f"{path} has a score that is no number. Copy it again.") from None
