"""One episode as a video."""

import contextlib
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from trueppo.envs.contract import VectorEnv
from trueppo.errors import ConfigError, install_advice, require
from trueppo.system import storage
from trueppo.training.agent import Agent
from trueppo.training.evaluation import Play, opened

_FORMATS = (".mp4", ".gif", ".webm", ".mkv", ".mov")


def record(agent: Agent, path: Path, **options: Any) -> None:
    """The options are those of an evaluation."""
    if path.suffix.lower() not in _FORMATS:
        raise ConfigError(f"{path} has no video format's ending. Use {' or '.join(_FORMATS)}.")
    ffmpeg = require("imageio_ffmpeg", "video")
    with opened(agent, 1, rendered=True, **options) as play:
        frames = _frames(play)
        first = next(frames)
        partial = path.with_name(f".partial-{path.name}")
        with storage.writing(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            partial.touch()
            try:
                fps = play.envs.reach("get_attr", "metadata")[0].get("render_fps") or 30
                options = {"fps": fps, "ffmpeg_log_level": "error", **_encoding(path)}
                writer = ffmpeg.write_frames(str(partial), first.shape[1::-1], **options)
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
        yield np.ascontiguousarray(_render(play.envs)[..., :3], np.uint8)
        if next(steps) or length >= play.limit:
            return


def _render(envs: VectorEnv) -> np.ndarray:
    try:
        frame = envs.reach("call", "render")[0]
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
    return frame
