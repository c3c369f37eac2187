"""The losses, on tensors [B]."""

from typing import Literal

import torch
from torch import Tensor

from trueppo.errors import ConfigError
from trueppo.maths.shapes import check_shapes


def clipped_objective(
    *,
    logp: Tensor,
    old_logp: Tensor,
    advantages: Tensor,
    clip: float,
    dual_clip: float | None = None,
) -> Tensor:
    """PPO's objective for each sample, with r = exp(logp - old_logp):

        L = min(r * A, clamp(r, 1 - clip, 1 + clip) * A)
        L = max(L, dual_clip * A) where A < 0

    Source: Schulman et al. 2017, arXiv:1707.06347, equation 7. Dual clip: Ye et al. 2020,
    arXiv:1912.09729.
    """
    check_shapes("B", logp=logp, old_logp=old_logp, advantages=advantages)
    ratio = (logp - old_logp).exp()
    objective = torch.minimum(ratio * advantages, ratio.clamp(1 - clip, 1 + clip) * advantages)
    if dual_clip is None:
        return objective
    return torch.where(advantages < 0, torch.maximum(objective, dual_clip * advantages), objective)


def policy_loss(
    *,
    logp: Tensor,
    old_logp: Tensor,
    advantages: Tensor,
    clip: float,
    dual_clip: float | None = None,
) -> Tensor:
    """-mean(clipped_objective).

    Source: Schulman et al. 2017, arXiv:1707.06347, equation 7.
    """
    return -clipped_objective(
        logp=logp, old_logp=old_logp, advantages=advantages, clip=clip, dual_clip=dual_clip
    ).mean()


def value_loss(
    *,
    values: Tensor,
    old_values: Tensor,
    targets: Tensor,
    value_clip: float | None = None,
    value_clip_mode: Literal["max", "clipped"] = "max",
) -> Tensor:
    """Half the mean squared error, with c = old_values + clamp(values - old_values, value_clip):

        no clip:  (values - targets)^2
        max:      max((values - targets)^2, (c - targets)^2)
        clipped:  (c - targets)^2

    Source: openai/baselines, ppo2/model.py (max); Stable-Baselines3, ppo/ppo.py (clipped).
    """
    check_shapes("B", values=values, old_values=old_values, targets=targets)
    if value_clip_mode not in ("max", "clipped"):
        raise ConfigError(f"value_clip_mode is {value_clip_mode!r}, but must be max or clipped.")
    error = (values - targets).square()
    if value_clip is not None:
        clipped = values.clamp(old_values - value_clip, old_values + value_clip)
        clipped_error = (clipped - targets).square()
        error = torch.maximum(error, clipped_error) if value_clip_mode == "max" else clipped_error
    return 0.5 * error.mean()
