"""One episode as a video."""

import contextlib
import itertools
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from trueppo.envs.source import EnvLike
from trueppo.envs.spaces.observations import MASK
from trueppo.envs.vector.local import LocalEnvs
from trueppo.errors import ConfigError, install_advice, require
from trueppo.networks.model import Model, torch_threads
from trueppo.system import storage
from trueppo.training.agent import Agent, env_kwargs_for, model_of, source_of
from trueppo.training.evaluation import check_fit
from trueppo.training.streams import Streams

_FORMATS = (".mp4", ".gif", ".webm", ".mkv", ".mov")


def record(
    agent: Agent,
    env: EnvLike | None,
    path: Path,
    *,
    deterministic: bool,
    seed: int | None,
    env_kwargs: Mapping[str, Any],
) -> None:
    if path.suffix.lower() not in _FORMATS:
        raise ConfigError(f"{path} has no video format's ending. Use {' or '.join(_FORMATS)}.")
    ffmpeg = require("imageio_ffmpeg", "video")
    source, model, streams = source_of(agent, env), model_of(agent), Streams.of(seed)
    kwargs = env_kwargs_for(agent, source, env_kwargs)
    config = agent.config.replace(num_envs=1, num_minibatches=1, env_kwargs=kwargs)
    envs = LocalEnvs(
        lambda: source.make(config, rendered=True), config, streams.evaluation_envs, range(1)
    )
    random = None if deterministic else np.random.default_rng(streams.evaluation_actions)
    with contextlib.closing(envs), torch_threads(1):
        check_fit(model, envs, source.name)
        frames = _frames(model, envs, random)
        first = next(frames)
        partial = path.with_name(f".partial-{path.name}")
        with storage.writing(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            partial.touch()
            try:
                fps = envs.get_attr("metadata")[0].get("render_fps") or 30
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


def _frames(model: Model, envs: LocalEnvs, random: np.random.Generator | None) -> Iterator[Any]:
    envs.reset()
    memory, buffers = model.blank_memory(1), envs.buffers
    for _ in range(envs.time_limit or model.config.eval_max_steps):
        frame = _render(envs)
        yield np.ascontiguousarray(frame[..., :3], np.uint8)
        obs = {key: array for key, array in buffers.obs.items() if envs.masked or key != MASK}
        actions, memory = model.decide(obs, memory, random)
        if envs.step(actions):
            return
        memory[buffers.terminated] = 0  # a lost life


def _render(envs: LocalEnvs) -> np.ndarray:
    try:
        frame = envs.call("render")[0]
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
