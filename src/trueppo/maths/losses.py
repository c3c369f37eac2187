"""The clipped objective as a loss, for a `policy_loss` or a check of the user's."""

from torch import Tensor

from trueppo.maths.formulas import clipped_objective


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
