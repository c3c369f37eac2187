"""The settings that a model reads. `Config` documents them."""

import dataclasses
from typing import Any


@dataclasses.dataclass(frozen=True)
class NetworkSettings:
    encoder: Any  # the name of a built-in one, or the user's own, already imported
    memory: Any  # likewise
    memory_size: int
    hidden_sizes: tuple[int, ...]
    activation: str
    weight_init: str
    shared_encoder: bool
    log_std_init: float
    normalize_obs: bool
    obs_clip: float | None
    subtract_background: bool
    sign_rewards: bool
    normalize_reward: bool
    reward_clip: float | None
    gamma: float
