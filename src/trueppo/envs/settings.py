"""The settings that environments read. `Config` documents them."""

import dataclasses
from typing import Any, Literal

from trueppo.envs.atari.games import GameSettings


@dataclasses.dataclass(frozen=True)
class EnvSettings(GameSettings):
    env_kwargs: dict[str, Any]
    max_episode_steps: int | None
    episode_cap: int | None
    rollout_info_keys: tuple[str, ...]
    replay_on_resume: bool
    image_layout: str
    unit_free: bool
    critic_only_keys: tuple[str, ...]
    ignore_keys: tuple[str, ...]
    state_width: int  # of a game's state, which a central critic sees beside the observation
    scale_actions: bool
    count_scale: str
    distribution: str
    num_envs: int
    first_env: int  # its number in the whole run, where other processes step those before it
    rollout_steps: int
    workers: int | Literal["auto"]
    threads: int | Literal["auto"]
    worker_timeout_s: float | None
    # What `auto` weighs workers by.
    planned_steps: int
    collects_alone: bool  # the settings let a worker act for a whole rollout by itself

    @property
    def time_limit(self) -> int | None:
        """The one that we apply, on top of any of the environment's own."""
        return min(filter(None, (self.max_episode_steps, self.episode_cap)), default=None)
