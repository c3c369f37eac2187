"""Apart from `faults`, so that checking an environment imports no torch."""

import torch
from gymnasium import spaces


class AlwaysDropping(torch.nn.Module):
    """`functional.dropout` takes no notice of evaluation mode."""

    def __init__(self, space: spaces.Box) -> None:
        super().__init__()
        self.layer = torch.nn.Linear(space.shape[0], 64)

    def forward(self, obs: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.dropout(self.layer(obs).tanh(), 0.3)
