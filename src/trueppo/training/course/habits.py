"""Looking for a first reward where random play finds none, by trying one habit after another.

Uniform actions cancel out: a car that brakes as often as it accelerates overtakes nobody. And with
no reward there is no gradient that would change this. So the bias of the policy's outputs is drawn
at random, and again, until a reward is seen. Learning starts from the habit that found it. The
weights change between rollouts, so every rollout is still the policy's own.

After Plappert et al. 2018, "Parameter space noise for exploration", arXiv:1706.01905.
"""

import dataclasses
import math

import numpy as np
import torch
from torch import Tensor

from trueppo.config import Config

_STEPS_OF_A_HABIT = 256  # in each environment


@dataclasses.dataclass
class Habits:
    seed: int
    # Until the first reward. Never in a policy that starts out taught, which a habit would spoil.
    is_searching: bool

    def follow(self, rewarded: np.ndarray, bias: Tensor, config: Config, iteration: int) -> None:
        """After an iteration of the search. `rewarded` marks those of its steps that were."""
        self.is_searching = not rewarded.any()
        is_due = (iteration + 1) % math.ceil(_STEPS_OF_A_HABIT / config.rollout_steps) == 0
        if self.is_searching and is_due:
            random = np.random.default_rng([self.seed, iteration])
            habit = random.normal(0, config.habit_std, len(bias))
            bias.detach().copy_(torch.from_numpy(habit).float())
