"""PPO's loss on one minibatch, in torch."""

import dataclasses
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from trueppo import maths
from trueppo.config import Config
from trueppo.engines.protocol import STATISTICS, Epoch
from trueppo.errors import ConfigError
from trueppo.networks.encoders import Tensors


@dataclasses.dataclass(frozen=True)
class Minibatch:
    """The first argument of `extra_loss`. Every tensor starts with the axis B."""

    obs: Tensors
    actions: Tensors
    old_logp: Tensor
    old_values: Tensor
    advantages: Tensor
    targets: Tensor


@dataclasses.dataclass(frozen=True)
class Outputs:
    """The second argument of `extra_loss`: what the network makes of the minibatch now."""

    logp: Tensor
    entropy: Tensor
    values: Tensor
    logits: Tensor
    mean: Tensor
    features: Tensor


ExtraLoss = Callable[[Minibatch, Outputs], Any]


def ppo_loss(
    batch: Minibatch, outputs: Outputs, epoch: Epoch, config: Config, extra: ExtraLoss | None
) -> tuple[Tensor, Tensor]:
    """The loss of `epoch.part`, and a row of STATISTICS that still lacks the gradient's norm."""
    advantages = batch.advantages
    if config.normalize_advantages == "minibatch":
        advantages = maths.normalize_advantages(
            advantages=advantages,
            epsilon=config.advantage_epsilon,
            unbiased=config.advantage_std == "unbiased",
        )
    found = {
        "policy_loss": maths.policy_loss(
            logp=outputs.logp,
            old_logp=batch.old_logp,
            advantages=advantages,
            clip=epoch.clip,
            dual_clip=config.dual_clip,
        ),
        "value_loss": maths.value_loss(
            values=outputs.values,
            old_values=batch.old_values,
            targets=batch.targets,
            value_clip=config.value_clip,
            value_clip_mode=config.value_clip_mode,
        ),
        "entropy": outputs.entropy.mean(),
    }
    terms = [] if epoch.part == "policy" else [config.value_coef * found["value_loss"]]
    if epoch.part != "value":
        terms.append(found["policy_loss"] - config.entropy_coef * found["entropy"])
    if extra is not None:
        found["extra_loss"] = _one_number(extra(batch, outputs))
        terms.append(found["extra_loss"])

    with torch.no_grad():
        pair = {"logp": outputs.logp, "old_logp": batch.old_logp}
        change = (outputs.logp - batch.old_logp).expm1()
        found["approx_kl"] = maths.approx_kl(**pair, estimator=config.kl_estimator)
        found["clip_fraction"] = maths.clip_fraction(**pair, clip=epoch.clip)
        found["mean_ratio"], found["ratio_error"] = 1 + change.mean(), change.abs().max()
        zero = change.new_zeros(())
        row = torch.stack([found.get(name, zero) for name in STATISTICS])
    return sum(terms[1:], terms[0]), row


def _one_number(loss: Any) -> Tensor:
    if not isinstance(loss, Tensor) or loss.numel() != 1:
        found = f"shape {tuple(loss.shape)}" if isinstance(loss, Tensor) else type(loss).__name__
        raise ConfigError(f"extra_loss returned {found}. Return one number as a tensor: a mean.")
    return loss.reshape(()).float()
