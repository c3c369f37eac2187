"""From a rollout to new weights: rewards, advantages, then epochs of minibatches."""

import dataclasses
import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from trueppo.config import Config
from trueppo.maths.formulas import library
from trueppo.networks.normalizers import RewardNormalizer
from trueppo.ppo.critics import Critic, Discount
from trueppo.ppo.objective import Objective, standardized
from trueppo.ppo.parts import Parts
from trueppo.ppo.rollout import Epoch, Half, Rollout, Statistics, Update

_KL_SLACK = 1.5  # of `before_step`, as in Spinning Up and Stable-Baselines3


@dataclasses.dataclass
class Algorithm:
    config: Config
    discount: Discount
    parts: Parts  # the user's stages, where they replace ours
    normalizer: RewardNormalizer
    returns: np.ndarray  # the open episodes' discounted returns, which the normaliser follows
    critic: Critic
    objective: Objective
    shuffler: np.random.Generator
    run_epoch: Callable[[Rollout, Epoch, Objective], tuple[Statistics, bool]]  # the engine's
    everyones: Callable[[np.ndarray], np.ndarray]  # `valid`, with other processes' columns too

    def learn(self, rollout: Rollout, remaining: float) -> tuple[Rollout, list[Update]]:
        """`remaining` falls from 1 to 0 along the run."""
        config, rollout = self.config, self.critic.valued(rollout)
        steps = self.parts.rewards(rollout), rollout.starts, rollout.valid
        deaths = rollout.deaths(config.bootstrap_time_limit)
        rewards = self.normalizer.learn(*steps, deaths, self.returns, config, self.discount.gamma)
        if self.normalizer.has_restarted:
            rollout = self.critic.forgotten(rollout)
        rollout, updates = self._estimated(replace(rollout, rewards=rewards)), []

        halves: list[Half] = ["both"] if config.value_learning_rate is None else ["policy", "value"]
        for half in halves:
            rollout, update = self._optimize(rollout, half, remaining)
            updates.append(update)
        return _in_float32(rollout), updates

    def _estimated(self, rollout: Rollout, afresh: bool = False) -> Rollout:
        """With its advantages and targets. `afresh` takes them from the critic as it is now."""
        valued = self.critic.valued(rollout, afresh) if afresh else rollout
        advantages, targets = self.critic.estimate(valued, self.config, self.discount)
        return replace(rollout, advantages=advantages, targets=targets)

    def _for_loss(self, rollout: Rollout) -> Rollout:
        advantages = rollout.advantages + 0  # a copy
        if self.objective.config.normalize_advantages == "batch":
            advantages[rollout.valid] = standardized(advantages[rollout.valid], self.config)
        return _in_float32(replace(rollout, advantages=advantages))

    def _optimize(self, rollout: Rollout, half: Half, remaining: float) -> tuple[Rollout, Update]:
        config = self.config
        length = 1 if config.memory == "none" else min(config.sequence_length, config.rollout_steps)
        rate_scale = remaining if config.lr_schedule == "linear" else 1.0
        clip = config.clip * remaining if config.clip_schedule == "linear" else config.clip
        entropy_scale = remaining if config.entropy_schedule == "linear" else 1.0
        target_kl = math.inf if half == "value" else config.target_kl or math.inf
        kl_limit = _KL_SLACK * target_kl if config.kl_stop == "before_step" else math.inf
        epochs = config.value_epochs or config.epochs if half == "value" else config.epochs
        sequences, bounds = _minibatches(self.everyones(rollout.valid), length, config)

        samples, statistics, stopped = self._for_loss(rollout), Statistics(), False
        for number in range(epochs if len(sequences) else 0):
            if number and config.recompute_advantages:
                rollout = self._estimated(rollout, afresh=True)
                samples = self._for_loss(rollout)
            if not number or config.reshuffle:
                order = sequences.take(self.shuffler.permutation(len(sequences)), axis=0).ravel()
            epoch = Epoch(half, order, bounds, length, rate_scale, clip, kl_limit, entropy_scale)
            epoch = epoch._replace(is_first=not number and half != "value")
            rows, stopped = self.run_epoch(*self.objective.prepare(samples, epoch), self.objective)
            statistics += rows
            if stopped or (config.kl_stop == "after_epoch" and rows[-1]["approx_kl"] > target_kl):
                break
        steps = len(statistics) - stopped
        return rollout, Update(statistics, steps, rate_scale, clip, entropy_scale)


def _in_float32(rollout: Rollout) -> Rollout:
    xp = library(rollout.values)
    estimate = (xp.asarray(a, dtype=xp.float32) for a in (rollout.advantages, rollout.targets))
    return replace(rollout, advantages=next(estimate), targets=next(estimate))


def _minibatches(valid: np.ndarray, length: int, config: Config) -> tuple[np.ndarray, np.ndarray]:
    """Runs of one environment's samples [S, length], and the bounds of an epoch's minibatches."""
    steps, envs = valid.shape
    samples = np.full((steps + -steps % length, envs), -1)
    samples[:steps] = np.where(valid, np.arange(valid.size).reshape(valid.shape), -1)
    sequences = samples.reshape(-1, length, envs).transpose(0, 2, 1).reshape(-1, length)
    count = len(sequences := sequences[sequences.max(axis=1) >= 0])
    if length > 1:  # a sequence's memory is that of its first sample, so padding goes last
        sequences = np.take_along_axis(sequences, (sequences < 0).argsort(kind="stable"), 1)
    if config.minibatch_size is not None:  # the last minibatch takes what is left
        edges = np.append(np.arange(0, count, max(1, config.minibatch_size // length)), count)
    else:
        pieces = min(config.num_minibatches or 4, count)
        edges = np.arange(pieces + 1) * count // max(pieces, 1)
    return sequences, edges * length
