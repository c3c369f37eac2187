"""TensorBoard's event files, as CleanRL, Stable-Baselines3 and Tianshou write them."""

import collections
import contextlib
import math
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from trueppo.runs.reading import identity
from trueppo.runs.reading.result import Curve, Hints, Result

_EPISODES = ("charts/episodic_return", "charts/episode_reward")  # CleanRL's
_MEANS = {
    "rollout/ep_rew_mean": "sb3",
    "training/returns_stat/mean": "tianshou",
    "train/returns_stat/mean": "tianshou",  # before version 2
    "train/reward": "tianshou",  # before version 1
}
_SETTINGS = "hyperparameters/text_summary"
_WANTED = re.compile("|".join([*_EPISODES, *_MEANS, _SETTINGS]).encode())
_NOT_OF_THE_RECIPE = "seed|env_id|exp_name|wandb|track|video|cuda|model|hf_|timesteps|iterations"


def read_events(files: list[Path], hints: Hints) -> list[Result]:
    """The files of one folder. One that starts again from the first step is another trial."""
    runs: list[tuple[str, list[tuple[float, ...]], str]] = []
    for file in files:
        points, settings = _read(file)
        if tag := next((tag for tag in (*_EPISODES, *_MEANS) if tag in points), None):
            start = min(points[tag])[0]
            if runs and runs[-1][0] == tag and start > 2 * min(runs[-1][1])[0] + _gap(points[tag]):
                # A resumed run writes a new file, which replaces what it plays again.
                runs[-1][1][:] = [point for point in runs[-1][1] if point[0] < start] + points[tag]
            else:
                runs.append((tag, points[tag], settings))
    results = [_of_one_run(files[0].parent, *run, hints) for run in runs]
    for number, result in enumerate(results[1:], 2):
        result.trial += f"#{number}"
    return results


def _gap(points: list[tuple[float, ...]]) -> float:
    """The steps that a run's first point may take to appear."""
    return float(np.diff(sorted(point[0] for point in points)[:20]).max(initial=0))


def _of_one_run(
    place: Path, tag: str, points: list[tuple[float, ...]], settings: str, hints: Hints
) -> Result:
    steps, scores, clock = np.array(sorted(points, key=lambda point: point[0])).T
    if tag in _MEANS:
        curve = Curve.of_means(steps, scores, clock - clock.min())
        return identity.placed(place, _MEANS[tag], curve, hints)
    curve = Curve.of_episodes(steps, scores, clock - clock.min())
    table = dict(re.findall(r"^\|(\w+)\|(.*)\|$", settings, re.MULTILINE))
    recipe = identity.scalars(table, _NOT_OF_THE_RECIPE)
    if len(parts := place.resolve().name.split("__")) < 4:
        return identity.placed(place, "cleanrl", curve, hints, table.get("env_id"), recipe)
    env, *script, seed, time = parts
    method, recipe["env_id"] = f"cleanrl-{'__'.join(script)}", env
    return Result(method, env, f"{seed}-{time}", curve=curve, recipe=recipe)


def _read(file: Path) -> tuple[dict[str, list[tuple[float, ...]]], str]:
    from google.protobuf.message import DecodeError
    from tensorboard.compat.proto.event_pb2 import Event

    points, settings = collections.defaultdict[str, list[tuple[float, ...]]](list), ""
    for record in filter(_WANTED.search, _records(file)):
        with contextlib.suppress(DecodeError):
            event = Event.FromString(record)
            for value in event.summary.value:
                if value.tag == _SETTINGS:
                    settings = b"".join(value.tensor.string_val).decode(errors="replace")
                elif math.isfinite(value.simple_value):
                    points[value.tag].append((event.step, value.simple_value, event.wall_time))
    return points, settings


def _records(path: Path) -> Iterator[bytes]:
    """TensorBoard's own reader sums each record in Python, which is far slower."""
    left = path.stat().st_size
    with path.open("rb") as file:  # a length, its checksum, the record, and its checksum
        while (left := left - 16 - (length := int.from_bytes(file.read(12)[:8], "little"))) >= 0:
            yield file.read(length + 4)[:-4]
