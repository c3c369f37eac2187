"""The monitor files of Stable-Baselines3 and OpenAI Baselines: a row for each episode."""

import collections
import dataclasses
import json
import re
from pathlib import Path

import numpy as np

from trueppo.envs.atari import games
from trueppo.errors import FileError
from trueppo.runs.reading import identity
from trueppo.runs.reading.result import Curve, Hints, Result
from trueppo.system import storage, tables
from trueppo.system.identity import checksum

_COLUMNS = ("r", "l", "t")
_SHUFFLED = 0.3  # With more of its rows out of order than this, a spreadsheet has sorted the file.


@dataclasses.dataclass(frozen=True)
class _Monitor:
    env_id: str | None
    is_baselines: bool
    episodes: np.ndarray  # rows of job, clock, seconds, length and score


def read_monitors(files: list[Path], hints: Hints) -> list[Result]:
    """The numbered files of a folder are one run's environments. Any other name is another run."""
    runs = collections.defaultdict(list)
    for file in files:
        label = re.sub(r"(?i)(^[\d.]*|\.\d+\.|[-_.]?)monitor\.csv$", "", file.name)
        monitor = _read(file)
        runs[label, monitor.env_id].append(monitor)
    training = {key: run for key, run in runs.items() if not re.match("(?i)eval|test", key[0])}
    return [
        _of_one_run(files[0].parent, label, monitors, hints)
        for (label, _), monitors in (training or runs).items()
    ]


def _read(file: Path) -> _Monitor:
    with tables.open_table(file, _COLUMNS) as table:
        match = re.search(r"#( ?)(\{.*\})", table.above.replace('""', '"'))
    try:
        header = json.loads(match[2]) if match else {}
        started = float(header.get("t_start") or 0)
    except (ValueError, TypeError, RecursionError):
        header, started = {}, 0
    scores, lengths, seconds = tables.read_numbers(file, _COLUMNS).values()
    if np.isnan([scores, lengths, seconds]).any():
        raise FileError(f"{file} has an empty cell. Delete that row.")
    # A job that appends to the file starts its clock again.
    before = np.append(0, seconds)[:-1]
    restarts = (seconds < before / 2) & ((seconds < before).sum() <= _SHUFFLED * len(seconds))
    so_far = seconds + (before * restarts).cumsum()
    episodes = np.stack([restarts.cumsum(), seconds + started, so_far, lengths, scores], 1)
    env_id = header.get("env_id")
    env_id = env_id if isinstance(env_id, str) and env_id != "None" else None
    return _Monitor(env_id, bool(match and match[1]), episodes)


def _of_one_run(place: Path, label: str, monitors: list[_Monitor], hints: Hints) -> Result:
    table = np.concatenate([monitor.episodes for monitor in monitors])
    _, _, seconds, lengths, scores = table[np.lexsort((table[:, 1], table[:, 0]))].T
    first, where = monitors[0], place / label
    library = "baselines" if first.is_baselines else "sb3"

    def result_in(unit: str) -> Result:
        steps = lengths.cumsum() // (4 if unit == "frames" else 1)
        curve = Curve.of_episodes(steps, scores, seconds)
        return identity.placed(where, library, curve, hints, first.env_id)

    result = result_in("steps")
    # Stable-Baselines3 usually puts its monitor below the frame skip, and Baselines above it.
    spelt = first.env_id or hints.env_name or str(place.resolve())
    may_be_frames = "NoFrameskip" in spelt and not first.is_baselines and len(lengths)
    if result.frame_skip > 1 and hints.step_unit:
        result = result_in(hints.step_unit)
    elif result.frame_skip > 1 and may_be_frames:
        is_long = np.median(lengths[:20]) > games.random_frames()[result.env] / 2
        result = result_in(unit := "frames" if is_long else "steps")
        result.notes.append(
            f"A monitor of {result.env} does not say what it counts. Its first games' lengths "
            f"suggest {unit}. If that is wrong, give --step-unit."
        )
    spans = [monitor.episodes[:, 1] for monitor in monitors if len(monitor.episodes) > 1]
    if spans and max(map(min, spans)) > min(map(max, spans)):
        result.notes.append(
            f"The monitors of {result.name} do not overlap in time, and are read as one run. If "
            "they are separate trials, name each file on the command line."
        )
    for settings in place.glob("*/config.yml"):  # the RL Zoo's
        result.recipe["config.yml"] = checksum(storage.read_text(settings, limit_mb=1).encode())
    return result
