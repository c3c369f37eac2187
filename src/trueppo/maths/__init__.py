"""PPO's formulas as pure functions that refuse shapes which would broadcast.

Axes: `T` steps, `N` environments, `B` samples. Arguments are keyword-only, so that two arrays
of one shape cannot change places.
"""

from trueppo.maths.formulas import (
    approx_kl,
    clip_fraction,
    clipped_objective,
    gae,
    normalize_advantages,
    value_loss,
)
from trueppo.maths.histograms import projected
from trueppo.maths.losses import policy_loss
from trueppo.maths.returns import explained_variance, rewards_to_go
from trueppo.maths.schedules import schedule

__all__ = [
    "approx_kl",
    "clip_fraction",
    "clipped_objective",
    "explained_variance",
    "gae",
    "normalize_advantages",
    "policy_loss",
    "projected",
    "rewards_to_go",
    "schedule",
    "value_loss",
]
