"""The settings that the algorithm reads. `Config` documents them."""

import dataclasses
from typing import Literal


@dataclasses.dataclass(frozen=True)
class UpdateSettings:
    iterations: int
    gamma: float
    gae_lambda: float
    bootstrap_time_limit: bool
    value_target: str
    recompute_advantages: bool
    normalize_advantages: str
    advantage_std: str
    advantage_epsilon: float
    epochs: int
    value_epochs: int | None  # None unless the critic has an optimiser of its own
    minibatch_size: int | None
    num_minibatches: int | None
    sequence_length: int  # 1 without memory
    lr_schedule: Literal["constant", "linear"]
    clip: float
    clip_schedule: Literal["constant", "linear"]
    dual_clip: float | None
    value_clip: float | None
    value_clip_mode: Literal["max", "clipped"]
    value_coef: float
    entropy_coef: float
    target_kl: float | None
    kl_stop: str
    kl_estimator: Literal["k1", "k2", "k3"]
