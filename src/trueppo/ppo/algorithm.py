"""From a rollout to new weights: rewards, advantages, then epochs of minibatches."""

import dataclasses
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from trueppo import maths
from trueppo.envs.spaces.observations import Arrays
from trueppo.maths.formulas import library
from trueppo.networks.normalizers import RewardNormalizer
from trueppo.ppo.objective import standardized
from trueppo.ppo.parts import Parts
from trueppo.ppo.rollout import Epoch, Half, Rollout, Statistics, Update, UpdateSpec

_KL_SLACK = 1.5  # of `before_step`, as in Spinning Up and Stable-Baselines3


@dataclasses.dataclass
class Algorithm:
    spec: UpdateSpec
    parts: Parts  # the user's stages, where they replace ours
    normalizer: RewardNormalizer
    returns: np.ndarray  # the open episodes' discounted returns, which the normaliser follows
    shuffler: np.random.Generator
    values: Callable[[Arrays, np.ndarray], np.ndarray]  # the engine's
    run_epoch: Callable[[Rollout, Epoch], tuple[Statistics, bool]]  # the engine's `update`
    everyones: Callable[[np.ndarray], np.ndarray]  # `valid`, with other processes' columns too

    def learn(self, rollout: Rollout, remaining: float) -> tuple[Rollout, list[Update]]:
        """`remaining` falls from 1 to 0 along the run."""
        rollout = self._with_values(rollout, rollout.values)
        rewards = self.parts.rewards(rollout) if self.parts.shape_rewards else rollout.raw_rewards
        rewards = self.normalizer.learn(rewards, rollout.starts, rollout.valid, self.returns)
        rollout = replace(rollout, rewards=rewards)
        halves: list[Half] = ["policy", "value"] if self.spec.value_epochs else ["both"]
        estimate, updates = self._estimate(rollout), []
        for half in halves:
            estimate, update = self._optimize(rollout, estimate, half, remaining)
            updates.append(update)
        return replace(rollout, advantages=estimate[0], targets=estimate[2]), updates

    def _with_values(self, rollout: Rollout, values: np.ndarray) -> Rollout:
        """Adds the value of what each step led to: its own episode's, never the next one's."""
        samples, observations, memories = zip(*rollout.tails, strict=True)
        xp, next_values = library(values), library(values).zeros_like(values)
        obs = {key: xp.concatenate([tail[key] for tail in observations]) for key in rollout.obs}
        of_tails = self.values(obs, xp.concatenate(memories))
        next_values.reshape(-1)[xp.concatenate(samples)] = of_tails
        next_values[:-1] = xp.where(rollout.truncated[:-1], next_values[:-1], values[1:])
        next_values[rollout.terminated] = 0
        return replace(rollout, values=values, next_values=next_values)

    def _estimate(self, rollout: Rollout) -> Any:
        """The advantages, the same as the loss takes them, and the critic's targets."""
        spec, cut, xp = self.spec, rollout.truncated, library(rollout.values)
        dead = rollout.terminated if spec.bootstrap_time_limit else rollout.terminated | cut
        steps: dict[str, Any] = {"rewards": rollout.rewards, "next_values": rollout.next_values}
        steps |= {"terminated": dead, "truncated": cut}
        if self.parts.estimate_advantages:
            advantages, targets = self.parts.advantages(rollout)
        else:
            discounts: Any = {"gamma": spec.gamma, "gae_lambda": spec.gae_lambda}
            advantages = maths.gae(**steps, **discounts, values=rollout.values)
            targets = advantages + rollout.values
            if spec.value_target == "rewards_to_go":
                targets = maths.rewards_to_go(**steps, gamma=spec.gamma)
        for_loss = advantages + 0
        if spec.normalize_advantages == "batch":
            for_loss[rollout.valid] = standardized(advantages[rollout.valid], spec)
        return xp.asarray(xp.stack([advantages, for_loss, targets]), dtype=xp.float32)

    def _optimize(
        self, rollout: Rollout, estimate: np.ndarray, half: Half, remaining: float
    ) -> tuple[np.ndarray, Update]:
        spec, length = self.spec, self.spec.sequence_length
        rate_scale = remaining if spec.lr_schedule == "linear" else 1.0
        clip = spec.clip * remaining if spec.clip_schedule == "linear" else spec.clip
        entropy_scale = remaining if spec.entropy_schedule == "linear" else 1.0
        target_kl = math.inf if half == "value" else spec.target_kl or math.inf
        kl_limit = _KL_SLACK * target_kl if spec.kl_stop == "before_step" else math.inf
        epochs = spec.value_epochs or 0 if half == "value" else spec.epochs
        sequences, bounds = _minibatches(self.everyones(rollout.valid), spec)
        statistics, stopped = Statistics(), False
        samples = replace(rollout, advantages=estimate[1], targets=estimate[2])
        for number in range(epochs if len(sequences) else 0):
            if number and spec.recompute_advantages:
                values = self.values(rollout.obs, rollout.memory)
                estimate = self._estimate(self._with_values(rollout, values))
                samples = replace(rollout, advantages=estimate[1], targets=estimate[2])
            if not number or spec.reshuffle:
                order = sequences.take(self.shuffler.permutation(len(sequences)), axis=0).ravel()
            epoch = Epoch(half, order, bounds, length, rate_scale, clip, kl_limit, entropy_scale)
            rows, stopped = self.run_epoch(samples, epoch)
            statistics += rows
            if stopped or (spec.kl_stop == "after_epoch" and rows[-1]["approx_kl"] > target_kl):
                break
        steps = len(statistics) - stopped
        return estimate, Update(statistics, steps, rate_scale, clip, entropy_scale)


def _minibatches(valid: np.ndarray, spec: UpdateSpec) -> tuple[np.ndarray, np.ndarray]:
    """Runs of one environment's samples [S, length], and the bounds of an epoch's minibatches."""
    (steps, envs), length = valid.shape, spec.sequence_length
    samples = np.full((steps + -steps % length, envs), -1)
    samples[:steps] = np.where(valid, np.arange(valid.size).reshape(valid.shape), -1)
    sequences = samples.reshape(-1, length, envs).transpose(0, 2, 1).reshape(-1, length)
    count = len(sequences := sequences[sequences.max(axis=1) >= 0])
    if length > 1:  # a sequence's memory is that of its first sample, so padding goes last
        sequences = np.take_along_axis(sequences, (sequences < 0).argsort(kind="stable"), 1)
    if spec.minibatch_size is not None:  # the last minibatch takes what is left
        edges = np.append(np.arange(0, count, max(1, spec.minibatch_size // length)), count)
    else:
        pieces = min(spec.num_minibatches or 4, count)
        edges = np.arange(pieces + 1) * count // max(pieces, 1)
    return sequences, edges * length
