"""Steering the step size, so that updates move the policy by about `kl_goal`."""

import dataclasses
import math
from typing import Any

import numpy as np
import torch

from trueppo.config import Config
from trueppo.engines.optimizer import Optimizer
from trueppo.networks.actor_critic import Outputs
from trueppo.networks.heads import exact_kl
from trueppo.networks.model import Model
from trueppo.ppo.objective import Loss, Objective
from trueppo.ppo.rollout import Epoch, Minibatch, Rollout, Update

_NUDGE, _SLOWEST = 1.1, 0.02
_FIRST_BESIDE_REPLAY = 0.3  # an action critic's advantages are far less noisy than GAE's
_WARMUP, _GOAL_AFTER_WARMUP = 20, 0.01
_RSL_FACTOR, _RSL_RATES = 1.5, (1e-5, 1e-2)
_ROUNDING = 1e-10
_OLD_POLICY = "old_policy"  # it rides among the observations, so that it is shuffled with them


def warmup_iterations(config: Config) -> int:
    """Those in which only the critic learns."""
    if not isinstance(config.critic_warmup, str):
        return math.ceil(config.critic_warmup / config.batch_size)
    return 0 if config.imitate is None else max(1, min(config.iterations // 10, _WARMUP))


def release(optimizer: Optimizer, config: Config) -> None:
    """When the settings change: a step size that nothing steers any longer is whole at once."""
    step_scales = optimizer.step_scales
    if not (config.kl_goal and config.kl_steering == "each_minibatch"):
        is_steered = config.kl_goal or warmup_iterations(config)
        step_scales["policy"] = min(1.0, float(step_scales["policy"])) if is_steered else 1.0
        step_scales["value"] = 1.0


def steer_policy(optimizer: Optimizer, config: Config, iteration: int, update: Update) -> None:
    """After an iteration. The goal falls with the root of the learning rate's schedule."""
    step_scales, warmup = optimizer.step_scales, warmup_iterations(config)
    kls = [row["approx_kl"] for row in update.statistics]
    # A policy that starts out good is narrow, and a full step would undo it. It is always steered.
    goal = config.kl_goal or (_GOAL_AFTER_WARMUP if warmup else None)
    if not step_scales["policy"]:
        first = _FIRST_BESIDE_REPLAY if config.critic == "action" else _SLOWEST
        step_scales["policy"] = first if iteration + 1 >= warmup else 0.0
    elif goal is None:
        step_scales["policy"] = step_scales["value"] = 1.0
    elif kls and not (config.kl_goal and config.kl_steering == "each_minibatch"):
        is_slow = sum(kls) / len(kls) < goal * math.sqrt(update.rate_scale)
        step_scale = float(step_scales["policy"]) * (_NUDGE if is_slow else 1 / _NUDGE)
        step_scales["policy"] = min(1.0, max(_SLOWEST, step_scale))


class ExactKl:
    """An objective that adds the exact KL from the rollout's policy to its statistics."""

    def __init__(self, inner: Objective, model: Model) -> None:
        self._inner, self._model, self.config = inner, model, inner.config
        self._old: Any = None

    def prepare(self, rollout: Rollout, epoch: Epoch) -> tuple[Rollout, Epoch]:
        if epoch.is_first:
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
        obs = {**rollout.obs, _OLD_POLICY: self._old}
        return self._inner.prepare(dataclasses.replace(rollout, obs=obs), epoch)

    def loss(self, batch: Minibatch, outputs: Outputs, epoch: Epoch) -> Loss:
        old, head = batch.obs.pop(_OLD_POLICY), self._model.network.policy
        loss, statistics = self._inner.loss(batch, outputs, epoch)
        with torch.no_grad():
            new = torch.cat([outputs.logits, outputs.mean], 1)
            kl = exact_kl(old, new, head, (self._old_log_std, head.current_log_std())).mean()
        return loss, statistics | {"exact_kl": kl}


class MinibatchSteering:
    """An objective that sets the rate of the step that follows it, without waiting for a GPU.

    Source: leggedrobotics/rsl_rl, algorithms/ppo.py, the adaptive schedule.
    """

    def __init__(self, inner: Objective, optimizer: Optimizer, goal: float) -> None:
        """The statistics of `inner` have the exact KL."""
        self.inner, self.optimizer, self.goal = inner, optimizer, goal
        self.config = inner.config

    def prepare(self, rollout: Rollout, epoch: Epoch) -> tuple[Rollout, Epoch]:
        return self.inner.prepare(rollout, epoch)

    def loss(self, batch: Minibatch, outputs: Outputs, epoch: Epoch) -> Loss:
        loss, statistics = self.inner.loss(batch, outputs, epoch)
        kl, step_scales, rate = (
            statistics.pop("exact_kl"),
            self.optimizer.step_scales,
            self.optimizer.rates,
        )
        is_held = (
            isinstance(step_scales["policy"], float) and not step_scales["policy"]
        )  # the critic warms up
        if epoch.half != "value" and rate[epoch.half] > 0 and not is_held:
            slowest, fastest = (bound / rate[epoch.half] for bound in _RSL_RATES)
            step_scale = torch.zeros_like(kl) + step_scales["policy"]
            # An iteration's first KL is 0 but for rounding, and says nothing about the rate.
            is_slow = (kl < self.goal / 2) & (kl > _ROUNDING)
            step_scale = torch.where(
                is_slow, (step_scale * _RSL_FACTOR).clamp(max=fastest), step_scale
            )
            step_scale = torch.where(
                kl > 2 * self.goal, (step_scale / _RSL_FACTOR).clamp(min=slowest), step_scale
            )
            step_scales["policy"] = step_scales["value"] = step_scale
        return loss, statistics
