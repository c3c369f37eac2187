"""A recurrent layer whose state is one vector, and is zero at the start of an episode."""

import torch
from torch import Tensor, nn
from torch.nn import functional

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
            cell = self.cell
            parts = list(cell(features, tuple(parts))) if self.is_lstm else [cell(features, state)]
            return parts[0], torch.cat(parts, 1)
        # The cell's own sums, with all that does not depend on the state taken out of the loop.
        inputs = functional.linear(features, self.cell.weight_ih, self.cell.bias_ih)
        weight, bias, outputs = self.cell.weight_hh.T, self.cell.bias_hh, []
        inputs = (inputs + bias if self.is_lstm else inputs).view(*starts.shape, -1)
        for x, keep in zip(inputs, (~starts).float().unsqueeze(2), strict=True):
            hidden = parts[0] * keep
            if self.is_lstm:
                parts = _lstm(torch.addmm(x, hidden, weight), parts[1] * keep)
            else:
                parts = [_gru(x, torch.addmm(bias, hidden, weight), hidden)]
            outputs.append(parts[0])
        return torch.cat(outputs), torch.cat(parts, 1)


def _lstm(gates: Tensor, cell: Tensor) -> list[Tensor]:
    enter, forget, candidate, show = gates.chunk(4, 1)
    cell = torch.addcmul(forget.sigmoid() * cell, enter.sigmoid(), candidate.tanh())
    return [show.sigmoid() * cell.tanh(), cell]


def _gru(from_input: Tensor, from_hidden: Tensor, hidden: Tensor) -> Tensor:
    (x_reset, x_stay, x_new), (reset, stay, new) = from_input.chunk(3, 1), from_hidden.chunk(3, 1)
    candidate = torch.addcmul(x_new, (x_reset + reset).sigmoid(), new).tanh()
    return torch.lerp(candidate, hidden, (x_stay + stay).sigmoid())
