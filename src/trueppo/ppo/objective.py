"""PPO's loss on one minibatch, in torch."""

import dataclasses
from typing import Any

from torch import Tensor

from trueppo import maths
from trueppo.networks.actor_critic import Outputs
from trueppo.ppo.parts import Parts
from trueppo.ppo.rollout import Epoch, Minibatch, UpdateSpec


@dataclasses.dataclass(frozen=True)
class Objective:
    spec: UpdateSpec
    parts: Parts

    def loss(
        self, batch: Minibatch, outputs: Outputs, epoch: Epoch
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """The loss of `epoch.half`, and the statistics of this minibatch."""
        spec, advantages = self.spec, batch.advantages
        logps: dict[str, Any] = {"logp": outputs.logp, "old_logp": batch.old_logp}
        if spec.normalize_advantages == "minibatch":
            advantages = standardized(advantages, spec)
        if self.parts.policy_loss:
            policy = self.parts.surrogate(
                dataclasses.replace(batch, advantages=advantages), outputs
            )
        else:
            clips: Any = {"clip": epoch.clip, "dual_clip": spec.dual_clip}
            policy = -maths.clipped_objective(**logps, advantages=advantages, **clips).mean()
        value = maths.value_loss(
            values=outputs.values,
            old_values=batch.old_values,
            targets=batch.targets,
            value_clip=spec.value_clip,
            value_clip_mode=spec.value_clip_mode,
        )
        entropy = outputs.entropy.mean()
        extras = self.parts.extras(batch, outputs) if self.parts.extra_loss else {}
        terms = [] if epoch.half == "policy" else [spec.value_coef * value]
        bonus = spec.entropy_coef * epoch.entropy_scale * entropy
        terms += [] if epoch.half == "value" else [policy - bonus]
        terms += [extras["extra_loss"]] if extras else []

        losses = {"policy_loss": policy, "value_loss": value, "entropy": entropy, **extras}
        statistics = {name: term.detach() for name, term in losses.items()}
        logps["logp"] = outputs.logp.detach()
        statistics["approx_kl"] = maths.approx_kl(**logps, estimator=spec.kl_estimator)
        statistics["clip_fraction"] = maths.clip_fraction(**logps, clip=epoch.clip)
        change = (logps["logp"] - batch.old_logp).expm1()
        statistics |= {"mean_ratio": 1 + change.mean(), "ratio_error": change.abs().max()}
        return sum(terms[1:], terms[0]), statistics


def standardized(advantages: Any, spec: UpdateSpec) -> Any:
    epsilon, unbiased = spec.advantage_epsilon, spec.advantage_std == "unbiased"
    return maths.normalize_advantages(advantages=advantages, epsilon=epsilon, unbiased=unbiased)
