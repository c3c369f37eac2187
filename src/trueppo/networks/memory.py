"""A recurrent layer whose state is one vector, and is zero at the start of an episode."""

import torch
from torch import Tensor, nn

from trueppo.config import Config


class Memory(nn.Module):
    def __init__(self, inputs: int, config: Config) -> None:
        super().__init__()
        self.size = config.memory_size
        self.is_lstm = config.memory == "lstm"
        self.width = self.size * (2 if self.is_lstm else 1)  # an LSTM's is output, then cell
        self.cell = (nn.LSTMCell if self.is_lstm else nn.GRUCell)(inputs, self.size)
        if config.weight_init == "orthogonal":
            for name, parameter in self.cell.named_parameters():
                nn.init.orthogonal_(parameter) if "weight" in name else nn.init.zeros_(parameter)

    def forward(
        self, features: Tensor, state: Tensor, starts: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """One step of N rows; or, given `starts` [L, N], L steps laid one after another."""
        parts = list(state.split(self.size, 1))  # type: ignore[no-untyped-call]
        if starts is None:
            parts = self._step(features, parts)
            return parts[0], torch.cat(parts, 1)
        outputs = []
        keeps = (~starts).float().unsqueeze(2)
        for x, keep in zip(features.unflatten(0, starts.shape), keeps, strict=True):  # type: ignore[no-untyped-call]
            parts = self._step(x, [part * keep for part in parts])
            outputs.append(parts[0])
        return torch.cat(outputs), torch.cat(parts, 1)

    def _step(self, x: Tensor, parts: list[Tensor]) -> list[Tensor]:
        return list(self.cell(x, tuple(parts))) if self.is_lstm else [self.cell(x, parts[0])]
