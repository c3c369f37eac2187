"""Ending a run with the mean of its late weights.

Self-play circles around a mixed equilibrium, and the middle of that circle is harder to exploit
than any point on it.
"""

import dataclasses
import math

import numpy as np
import torch

from trueppo.config import Config
from trueppo.system.storage import State


@dataclasses.dataclass
class WeightAverage:
    total: np.ndarray | None = None
    count: int = 0
    other: torch.Tensor | None = None  # at the end: the last weights or the mean, whichever is out

    def follow(self, weights: torch.Tensor, config: Config, iteration: int) -> None:
        """After each iteration. After the last, the mean takes the place of the weights."""
        self.other, left = None, config.iterations - 1 - iteration
        if left >= math.ceil(config.averaged_share * config.iterations):
            self.total, self.count = None, 0  # a run that was made longer starts its mean again
            return
        now = weights.detach().cpu().numpy().astype(np.float64)
        self.total, self.count = now if self.total is None else self.total + now, self.count + 1
        if not left:
            if self.count > 1:
                self.other = torch.from_numpy(self.total / self.count).float()
                self.swap(weights)
            self.total, self.count = None, 0

    @property
    def can_swap(self) -> bool:
        return self.other is not None

    def swap(self, weights: torch.Tensor) -> None:
        assert self.other is not None
        incoming, self.other = self.other, weights.detach().clone()
        weights.detach().copy_(incoming)

    def state_dict(self) -> State:
        return {"total": self.total, "count": self.count}
