"""Ending a run with the mean of its late weights.

Self-play circles around a mixed equilibrium, and the middle of that circle is harder to exploit
than any point on it.
"""

import dataclasses
import math

import numpy as np
import torch

from trueppo.config import Config


@dataclasses.dataclass
class WeightAverage:
    total: np.ndarray | None = None
    count: int = 0

    def follow(self, weights: torch.Tensor, config: Config, iteration: int) -> None:
        """After each iteration. After the last, the mean takes the place of the weights."""
        left = config.iterations - 1 - iteration
        if left >= math.ceil(config.averaged_share * config.iterations):
            self.total, self.count = None, 0  # a run that was made longer starts its mean again
            return
        now = weights.detach().cpu().numpy().astype(np.float64)
        self.total, self.count = now if self.total is None else self.total + now, self.count + 1
        if not left:
            weights.detach().copy_(torch.from_numpy(self.total / self.count))
            self.total, self.count = None, 0
