"""PPO's formulas as pure functions that refuse shapes which would broadcast.

Axes: `T` steps, `N` environments, `B` samples. Arguments are keyword-only, so that two arrays
of one shape cannot change places.
"""

from trueppo.maths.advantages import gae, normalize_advantages, rewards_to_go
from trueppo.maths.losses import clipped_objective, policy_loss, value_loss
from trueppo.maths.measures import approx_kl, clip_fraction, explained_variance
from trueppo.maths.schedules import schedule

__all__ = [
    "approx_kl",
    "clip_fraction",
    "clipped_objective",
    "explained_variance",
    "gae",
    "normalize_advantages",
    "policy_loss",
    "rewards_to_go",
    "schedule",
    "value_loss",
]
