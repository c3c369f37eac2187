"""The head of a critic of actions: Q(s, a) is the mean of a histogram of the return.

Source: Bellemare et al. 2017, "A distributional perspective on reinforcement learning",
arXiv:1707.06887.
"""

import dataclasses

import numpy as np
import torch
from torch import Tensor, nn

from trueppo.envs.spaces.actions import ActionLayout

BINS = 40
# Each bin's value, where -1 and 1 are the ends of the `ValueRange`.
ATOMS = np.linspace(-2, 2, BINS, dtype=np.float32)
_NARROWEST_LAYER, _FEWEST_LAYERS = 128, 2


def critic_sizes(hidden_sizes: tuple[int, ...]) -> tuple[int, ...]:
    """It has more to learn than the policy: what every action is worth, and not only the best."""
    sizes = (*hidden_sizes, *[0] * (_FEWEST_LAYERS - len(hidden_sizes)))
    return tuple(max(size, _NARROWEST_LAYER) for size in sizes)


class ActionValueHead(nn.Linear):
    atoms: Tensor
    bounds: Tensor

    def __init__(self, inputs: int, layout: ActionLayout) -> None:
        super().__init__(inputs, BINS)
        self.register_buffer("atoms", torch.tensor(ATOMS), persistent=False)
        self.register_buffer("bounds", torch.tensor(layout.bounds()), persistent=False)

    def mean(self, logits: Tensor) -> Tensor:
        return logits.softmax(1) @ self.atoms


@dataclasses.dataclass
class ValueRange:
    """The lowest and highest discounted returns of late, and the horizon that they are of.

    A return is divided by its horizon, 1 / (1 - gamma). So a change of gamma moves it little.
    """

    low: float = 0.0
    high: float = 0.0
    horizon: float = 1.0

    @property
    def middle(self) -> float:
        return (self.low + self.high) / 2

    @property
    def radius(self) -> float:
        return (self.high - self.low) / 2

    @property
    def scale(self) -> float:
        """With `offset`, it turns the network's values into the reward's own units."""
        return self.radius * self.horizon

    @property
    def offset(self) -> float:
        return self.middle * self.horizon
