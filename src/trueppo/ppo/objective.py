"""PPO's loss on one minibatch, in torch."""

import dataclasses
from typing import Any

import torch
from torch import Tensor

from trueppo import maths
from trueppo.networks.actor_critic import Outputs
from trueppo.ppo.parts import Parts
from trueppo.ppo.rollout import Epoch, Minibatch
from trueppo.ppo.settings import UpdateSettings


@dataclasses.dataclass(frozen=True)
class Objective:
    settings: UpdateSettings
    parts: Parts

    def loss(
        self, batch: Minibatch, outputs: Outputs, epoch: Epoch
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """The loss of `epoch.half`, and the statistics of this minibatch."""
        settings, advantages = self.settings, batch.advantages
        logps: dict[str, Any] = {"logp": outputs.logp, "old_logp": batch.old_logp}
        if settings.normalize_advantages == "minibatch":
            advantages = standardized(advantages, settings)
        if self.parts.policy_loss:
            policy = self.parts.surrogate(
                dataclasses.replace(batch, advantages=advantages), outputs
            )
        else:
            policy = maths.policy_loss(
                **logps, advantages=advantages, clip=epoch.clip, dual_clip=settings.dual_clip
            )
        value = maths.value_loss(
            values=outputs.values,
            old_values=batch.old_values,
            targets=batch.targets,
            value_clip=settings.value_clip,
            value_clip_mode=settings.value_clip_mode,
        )
        entropy = outputs.entropy.mean()
        extras = self.parts.extras(batch, outputs) if self.parts.extra_loss else {}
        terms = [] if epoch.half == "policy" else [settings.value_coef * value]
        terms += [] if epoch.half == "value" else [policy - settings.entropy_coef * entropy]
        terms += [extras["extra_loss"]] if extras else []

        statistics = {"policy_loss": policy, "value_loss": value, "entropy": entropy}
        with torch.no_grad():
            change = (outputs.logp - batch.old_logp).expm1()
            statistics["approx_kl"] = maths.approx_kl(**logps, estimator=settings.kl_estimator)
            statistics["clip_fraction"] = maths.clip_fraction(**logps, clip=epoch.clip)
            statistics |= {"mean_ratio": 1 + change.mean(), "ratio_error": change.abs().max()}
        return sum(terms[1:], terms[0]), statistics | extras


def standardized(advantages: Any, settings: UpdateSettings) -> Any:
    epsilon, unbiased = settings.advantage_epsilon, settings.advantage_std == "unbiased"
    return maths.normalize_advantages(advantages=advantages, epsilon=epsilon, unbiased=unbiased)
