"""The settings that environments read. `Config` documents them."""

import dataclasses
from typing import Any, Literal

from trueppo.envs.atari.games import GameSettings


@dataclasses.dataclass(frozen=True)
class EnvSettings(GameSettings):
    env_kwargs: dict[str, Any]
    max_episode_steps: int | None
    rollout_info_keys: tuple[str, ...]
    replay_on_resume: bool
    image_layout: str
    critic_only_keys: tuple[str, ...]
    ignore_keys: tuple[str, ...]
    scale_actions: bool
    distribution: str
    num_envs: int
    workers: int | Literal["auto"]
    threads: int | Literal["auto"]
    worker_timeout_s: float | None
