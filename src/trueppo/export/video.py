"""One episode as a video."""

import contextlib
import dataclasses
import itertools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from trueppo.agents import evaluation, matches
from trueppo.agents.agent import Agent
from trueppo.agents.evaluation import Play
from trueppo.agents.players import Agents
from trueppo.agents.results import Request
from trueppo.envs.players.opponents import positions
from trueppo.errors import ConfigError, install_advice, require
from trueppo.system import storage

_FORMATS = (".mp4", ".gif", ".webm", ".mkv", ".mov")


def record(agent: Agent | Agents, path: Path, request: Request) -> None:
    """The first episode of this evaluation."""
    if path.suffix.lower() not in _FORMATS:
        raise ConfigError(f"{path} has no video format's ending. Use {' or '.join(_FORMATS)}.")
    require("imageio_ffmpeg", "video")
    request = dataclasses.replace(request, episodes=1)
    with evaluation.opened(agent, request, rendered=True) as (specimen, config):
        if isinstance(agent, Agents):
            (_, players), *_ = matches.lineups(agent, specimen.description, config, request)
            with matches.table_of(specimen, config) as table:
                turns = positions(table, players, *matches.seeds_for(request))
                frames = (_picture(table.env.render) for _ in turns)
                _write(path, frames, getattr(table.env, "metadata", {}))
        else:
            with evaluation.playing(agent, specimen, config, request) as play:
                _write(path, _frames(play), play.envs.reach("get_attr", "metadata")[0])


def _write(path: Path, frames: Iterator[np.ndarray], metadata: dict[str, Any]) -> None:
    first, partial = next(frames), path.with_name(f".partial-{path.name}")
    options = {"fps": metadata.get("render_fps") or 30, "ffmpeg_log_level": "error"}
    with storage.writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        partial.touch()
        try:
            write_frames = require("imageio_ffmpeg", "video").write_frames
            writer = write_frames(str(partial), first.shape[1::-1], **options, **_encoding(path))
            with contextlib.closing(writer):
                for frame in itertools.chain([None, first], frames):  # None starts it
                    writer.send(frame)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


def _encoding(path: Path) -> dict[str, Any]:
    if path.suffix.lower() == ".gif":
        return {"codec": "gif", "pix_fmt_out": "rgb8", "macro_block_size": 1}
    codec = "libvpx-vp9" if path.suffix.lower() == ".webm" else "libx264"
    return {"codec": codec, "macro_block_size": 2}


def _frames(play: Play) -> Iterator[np.ndarray]:
    steps = play.steps()
    for length in itertools.count(1):
        yield _picture(lambda: play.envs.reach("call", "render")[0])
        if next(steps) or length >= play.limit:
            return


def _picture(render: Callable[[], Any]) -> np.ndarray:
    try:
        frame = render()
    except NotImplementedError:
        frame = None
    except (gym.error.DependencyNotInstalled, ImportError) as error:
        raise ConfigError(
            f"The environment cannot draw: {error} {install_advice('video')}"
        ) from None
    if not isinstance(frame, np.ndarray) or frame.ndim != 3 or frame.shape[2] < 3:
        raise ConfigError(
            "The environment's render() gave no picture. Make it return an RGB array "
            '[height, width, 3] when its render_mode is "rgb_array".'
        )
    return np.ascontiguousarray(frame[..., :3], np.uint8)
