import pytest
import torch

from trueppo import Config
from trueppo.networks.memory import Memory


@pytest.mark.parametrize("kind", ["lstm", "gru"])
def test_a_sequence_is_pytorchs_cell_step_by_step_with_resets(kind):
    torch.manual_seed(0)
    memory = Memory(3, Config(memory=kind, memory_size=4, weight_init="pytorch"))
    features, first = torch.randn(5, 2, 3), torch.randn(2, memory.width)
    starts = torch.tensor([[1, 0], [0, 0], [0, 1], [1, 0], [0, 0]]).bool()
    state, expected = first, []
    for x, start in zip(features, starts, strict=True):
        output, state = memory(x, torch.where(start[:, None], 0, state), None)
        expected.append(output)
    torch.testing.assert_close(
        memory(features.flatten(0, 1), first, starts), (torch.cat(expected), state)
    )
