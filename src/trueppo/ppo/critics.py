"""The critic: from a rollout's rewards to its advantages, and the targets that it is fitted to."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np
from torch import nn

from trueppo import maths
from trueppo.config import Config
from trueppo.envs.spaces.observations import Arrays
from trueppo.maths.formulas import library
from trueppo.ppo.parts import Parts
from trueppo.ppo.rollout import Rollout

Estimate = tuple[np.ndarray, np.ndarray]  # advantages and targets, both [T, N]


class Discount(NamedTuple):
    """The numbers in force, where the settings may say `auto`."""

    gamma: float
    gae_lambda: float


class Critic(Protocol):
    def valued(self, rollout: Rollout, afresh: bool = False) -> Rollout:
        """With `next_values`. `afresh` also replaces the values that were stored while acting."""

    def forgotten(self, rollout: Rollout) -> Rollout:
        """From now on every value is 0, also in this rollout, until it has learnt anew."""

    def estimate(self, rollout: Rollout, config: Config, discount: Discount) -> Estimate: ...


@dataclasses.dataclass(frozen=True)
class StateCritic:
    """V(s), and generalised advantage estimates or the user's own."""

    values: Callable[[Arrays, np.ndarray], np.ndarray]  # the engine's
    parts: Parts
    head: nn.Linear

    def valued(self, rollout: Rollout, afresh: bool = False) -> Rollout:
        """What a step led to is its own episode's, and never the next one's."""
        values = self.values(rollout.obs, rollout.memory) if afresh else rollout.values
        samples, observations, memories = zip(*rollout.bootstraps, strict=True)
        xp, next_values = library(values), library(values).zeros_like(values)
        obs = {key: xp.concatenate([last[key] for last in observations]) for key in rollout.obs}
        next_values.reshape(-1)[xp.concatenate(samples)] = self.values(
            obs, xp.concatenate(memories)
        )
        next_values[:-1] = xp.where(rollout.truncated[:-1], next_values[:-1], values[1:])
        next_values[rollout.terminated] = 0
        return dataclasses.replace(rollout, values=values, next_values=next_values)

    def forgotten(self, rollout: Rollout) -> Rollout:
        for parameter in self.head.parameters():
            parameter.detach().zero_()
        return dataclasses.replace(
            rollout, values=rollout.values * 0, next_values=rollout.next_values * 0
        )

    def estimate(self, rollout: Rollout, config: Config, discount: Discount) -> Estimate:
        steps: dict[str, Any] = {
            "rewards": rollout.rewards,
            "next_values": rollout.next_values,
            "terminated": rollout.deaths(config.bootstrap_time_limit),
            "truncated": rollout.truncated,
        }
        if self.parts.estimate_advantages:
            advantages, targets = self.parts.advantages(rollout)
        else:
            advantages = maths.gae(**steps, **discount._asdict(), values=rollout.values)
            targets = advantages + rollout.values
            if config.value_target == "rewards_to_go":
                targets = maths.rewards_to_go(**steps, gamma=discount.gamma)
        return advantages, targets
