"""A trial's result, whoever produced it, and one reader for each kind of log."""

import contextlib
import dataclasses
import json
import logging
import math
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

import numpy as np

from trueppo.envs.atari import games
from trueppo.errors import Error, FileError
from trueppo.runs import folder
from trueppo.runs.reading import history
from trueppo.runs.reading.history import FIRST_EPISODES, ROWS, Columns, History
from trueppo.system import storage, tables

CURVE_POINTS = 200
_RECENT_SCORES = 100


@dataclasses.dataclass(frozen=True)
class Curve:
    """The mean of the last 100 scores along a run, thinned."""

    steps: np.ndarray
    scores: np.ndarray
    seconds: np.ndarray | None
    episodes: Columns = dataclasses.field(default_factory=dict)  # thinned, where a log has them

    @classmethod
    def of_episodes(cls, steps: np.ndarray, scores: np.ndarray, seconds: np.ndarray) -> Self:
        ends = np.unique(np.linspace(1, len(scores), min(CURVE_POINTS, len(scores))).astype(int))
        means = [scores[max(0, end - _RECENT_SCORES) : end].mean() for end in ends]
        shown = np.arange(len(scores))
        shown = shown[
            (shown < FIRST_EPISODES) | (shown % max(1, len(shown) // ROWS["episodes"]) == 0)
        ]
        episodes = {"global_step": steps[shown], "score": scores[shown]}
        return cls(steps[ends - 1], np.array(means), seconds[ends - 1], episodes)


@dataclasses.dataclass
class Result:
    method: str
    env: str
    trial: str
    score: float = math.nan  # the curve's last point, where there is a curve
    steps: int | None = None
    curve: Curve | None = None
    status: str | None = None  # None where the files do not say
    frame_skip: int = 1
    history: History | None = None  # where there is a curve

    def __post_init__(self) -> None:
        if game := games.benchmark_game(self.env):
            self.env, self.frame_skip = game, 4
        if self.curve is not None and len(self.curve.steps):
            self.score = float(self.curve.scores[-1])
            self.steps = self.steps or int(self.curve.steps[-1])
            progress = {"global_step": self.curve.steps, "mean_reward": self.curve.scores}
            self.history = History(self.env, progress, self.curve.episodes)

    @property
    def name(self) -> str:
        return f"{self.method}/{self.env}/{self.trial}"


log = logging.getLogger(__name__)

_STATUSES = ("running", "paused", "done", "failed")
_CLEANRL_TAGS = ("charts/episodic_return", "charts/episode_reward")


def read_progress(path: Path) -> Result:
    """`<method>/<env>/<id>/progress.csv`, ours or anyone's, with or without `info.json`."""
    columns = history.read_progress(path)
    steps, scores = columns["global_step"], columns["mean_reward"]
    known = np.flatnonzero(~np.isnan(scores))
    known = known[
        np.unique(np.linspace(0, len(known) - 1, min(len(known), 2 * CURVE_POINTS)).astype(int))
    ]
    seconds = columns["elapsed_s"][known] if "elapsed_s" in columns else None
    if seconds is not None and np.isnan(seconds).any():
        seconds = None

    info, (method, env, trial) = folder.read_info(path.parent, anyones=True), _names(path.parent)
    full = str(info.get("env", env)) if "format_version" in info else env
    if not _is_folder_of(env, full):  # a single run, in no experiment
        method, env, trial = "ppo", full.rpartition(":")[2].strip("<>"), f"{env}/{trial}"
    curve = Curve(steps[known], scores[known], seconds)
    result = Result(method, env, trial, steps=int(steps.max(initial=0)), curve=curve)
    result.status = info["status"] if info.get("status") in _STATUSES else None
    if result.status != "done" and (path.parent / folder.ERROR).exists():
        result.status = "failed"
    result.history = History(result.env, columns)
    if "format_version" in info and (path.parent / folder.CONFIG).exists():
        try:
            result.history = history.of_run(path.parent, info, columns)
        except Error as error:
            log.warning(f"Only the scores of {result.name} are diagnosed: {error}")
    if result.frame_skip > 1 and result.history.config is not None:
        result.frame_skip = result.history.config.frame_skip
    return result


def _is_folder_of(name: str, env: str) -> bool:
    return re.sub(r"\W", "", env.rpartition(":")[2]) == re.sub(r"\W", "", name)


def _names(path: Path) -> tuple[str, str, str]:
    *_, method, env, trial = "ppo", "env", *path.absolute().parts
    return method, env, trial


def read_monitors(files: list[Path]) -> Result:
    """Stable-Baselines3's logs of one run: a file for each environment."""
    (method, env, trial), episodes, env_id = _names(files[0].parent), [], None
    for file in files:
        columns = tables.read_numbers(file, ("r", "l", "t"))
        header = _monitor_header(file)
        env_id = header.get("env_id") if header.get("env_id") != "None" else None
        started = header.get("t_start") if isinstance(header.get("t_start"), int | float) else 0
        times = columns["t"]
        episodes.append(np.stack([times + started, columns["l"], columns["r"], times], 1))
    table = np.concatenate(episodes)
    if np.isnan(table).any():
        raise FileError(f"A monitor file in {files[0].parent} has an empty cell. Delete that row.")
    _, lengths, scores, seconds = table[np.argsort(table[:, 0], kind="stable")].T
    if isinstance(env_id, str):
        game = games.benchmark_game(env_id)
        if not (game and game == games.benchmark_game(env)) and not _is_folder_of(env, env_id):
            method, trial = "sb3", f"{env}/{trial}"
        env = env_id
    # On Atari its monitor lies below the frame skip, and so counts frames.
    frames = 4 if "NoFrameskip" in env else 1
    curve = Curve.of_episodes(lengths.cumsum() / frames, scores, seconds)
    return Result(method, env, trial, curve=curve)


def _monitor_header(file: Path) -> dict[str, Any]:
    match = re.search(
        r"#(\{.*\})", storage.read_text(file, tables.LIMIT_MB)[:4096].replace('""', '"')
    )
    with contextlib.suppress(ValueError):
        return dict(json.loads(match[1])) if match else {}
    return {}


def read_events(files: list[Path]) -> Result | None:
    """CleanRL's logs of one run, in a folder named `env__script__seed__time`."""
    from google.protobuf.message import DecodeError
    from tensorboard.compat.proto.event_pb2 import Event

    episodes = []
    for file in files:
        for record in _records(file):
            with contextlib.suppress(DecodeError):
                event = Event.FromString(record)
                episodes += [
                    (event.step, value.simple_value, event.wall_time)
                    for value in event.summary.value
                    if value.tag in _CLEANRL_TAGS and math.isfinite(value.simple_value)
                ]
    if not episodes:
        return None
    steps, scores, clock = np.array(sorted(episodes, key=lambda episode: episode[0])).T
    method, env, trial = _names(files[0].parent)
    if len(parts := trial.split("__")) == 4:
        env, method, trial = parts[0], f"cleanrl-{parts[1]}", "-".join(parts[2:])
    return Result(method, env, trial, curve=Curve.of_episodes(steps, scores, clock - clock.min()))


def _records(file: Path) -> Iterator[bytes]:
    """Those that name a score. TensorBoard's own reader sums each record in Python: far slower."""
    data, start = file.read_bytes(), 0
    while start + 12 <= len(data):  # a length, its checksum, the record, and its checksum
        end = start + 12 + int.from_bytes(data[start : start + 8], "little")
        if end + 4 <= len(data) and b"charts/episod" in data[start:end]:
            yield data[start + 12 : end]
        start = end + 4


def read_scores(path: Path) -> list[Result]:
    """A table with the columns method, env, trial and score; and perhaps steps."""
    needed = ("method", "env", "trial", "score")
    columns = tables.read_columns(path, needed, ["steps"])
    scores = tables.numbers(path, "score", columns["score"])
    steps = tables.numbers(path, "steps", columns.get("steps", [""] * len(scores)))
    results, spellings = [], dict[str, str]()
    for *names, score, step in zip(*(columns[k] for k in needed[:3]), scores, steps, strict=True):
        if not all(names):
            raise FileError(f"{path} has a row with no method, env or trial: {names}. Fill it in.")
        # A name typed in two letter cases is one name, spelt as it first was.
        plain = [unicodedata.normalize("NFKC", name) for name in names]
        method, env, trial = (spellings.setdefault(name.casefold(), name) for name in plain)
        results.append(Result(method, env, trial, float(score), int(step) if step > 0 else None))
    return results
