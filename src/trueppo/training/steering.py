"""Steering the step size, so that updates move the policy by about `kl_goal`."""

import dataclasses
import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from trueppo.engines.optimizer import Optimizer
from trueppo.networks.actor_critic import Outputs
from trueppo.networks.heads import exact_kl
from trueppo.networks.model import Model
from trueppo.ppo.rollout import Epoch, Minibatch, Rollout

_NUDGE, _SLOWEST, _FASTEST = 1.1, 0.02, 1.0
_RSL_FACTOR, _RSL_RATES = 1.5, (1e-5, 1e-2)
_ROUNDING = 1e-10
_OLD_POLICY = "old_policy"  # it rides among the observations, so that it is shuffled with them


def steer_policy(optimizer: Optimizer, kl: float, goal: float, rate_scale: float) -> None:
    """After an iteration. The goal falls with the root of the schedule."""
    if math.isfinite(kl):
        nudge = _NUDGE if kl < goal * math.sqrt(rate_scale) else 1 / _NUDGE
        optimizer.paces["policy"] = min(_FASTEST, max(_SLOWEST, optimizer.paces["policy"] * nudge))


class ExactKl:
    """An objective that adds the exact KL from the rollout's policy to its statistics."""

    def __init__(self, inner: Any, model: Model) -> None:
        self._inner, self._model = inner, model
        self._old: Any = None

    def with_old_policy(self, rollout: Rollout) -> Rollout:
        """Before each epoch. Before the first, the network is still the one that acted."""
        if self._old is None:
            network, tensors, rows = self._model.network, self._model.tensors, []
            steps = max(1, 256 // rollout.valid.shape[1])
            with torch.no_grad():
                for span in (slice(t, t + steps) for t in range(0, len(rollout.valid), steps)):
                    obs = {key: tensors(a[span]).flatten(0, 1) for key, a in rollout.obs.items()}
                    policy = network.act_only(obs, tensors(rollout.memory[span]).flatten(0, 1))
                    rows.append(torch.cat([policy.logits, policy.mean], 1))
                log_std = network.policy.current_log_std()
            self._old = torch.cat(rows).unflatten(0, np.shape(rollout.valid))  # type: ignore[no-untyped-call]
            self._old_log_std = None if log_std is None else log_std.detach().clone()
        return dataclasses.replace(rollout, obs={**rollout.obs, _OLD_POLICY: self._old})

    def end_iteration(self) -> None:
        self._old = None

    def loss(self, batch: Minibatch, outputs: Outputs, epoch: Epoch) -> tuple[Tensor, Any]:
        old, head = batch.obs.pop(_OLD_POLICY), self._model.network.policy
        loss, statistics = self._inner.loss(batch, outputs, epoch)
        with torch.no_grad():
            new = torch.cat([outputs.logits, outputs.mean], 1)
            kl = exact_kl(old, new, head, (self._old_log_std, head.current_log_std())).mean()
        return loss, statistics | {"exact_kl": kl}


@dataclasses.dataclass(frozen=True)
class MinibatchSteering:
    """An objective that sets the rate of the step that follows it, without waiting for a GPU.

    Source: leggedrobotics/rsl_rl, algorithms/ppo.py, the adaptive schedule.
    """

    inner: Any  # whose statistics have the exact KL
    optimizer: Optimizer
    goal: float

    def loss(self, batch: Minibatch, outputs: Outputs, epoch: Epoch) -> tuple[Tensor, Any]:
        loss, statistics = self.inner.loss(batch, outputs, epoch)
        kl, paces, rate = statistics.pop("exact_kl"), self.optimizer.paces, self.optimizer.rates
        if epoch.half != "value" and rate[epoch.half] > 0:
            slowest, fastest = (bound / rate[epoch.half] for bound in _RSL_RATES)
            pace = torch.zeros_like(kl) + paces["policy"]
            # An iteration's first KL is 0 but for rounding, and says nothing about the rate.
            is_slow = (kl < self.goal / 2) & (kl > _ROUNDING)
            pace = torch.where(is_slow, (pace * _RSL_FACTOR).clamp(max=fastest), pace)
            pace = torch.where(kl > 2 * self.goal, (pace / _RSL_FACTOR).clamp(min=slowest), pace)
            paces["policy"] = paces["value"] = pace
        return loss, statistics
