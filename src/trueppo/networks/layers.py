"""Layers with the initialisation that the settings ask for."""

import itertools
import math
from typing import TypeVar

import torch
from torch import Tensor, nn

from trueppo.errors import RunError
from trueppo.networks.settings import NetworkSettings

Layer = TypeVar("Layer", nn.Linear, nn.Conv2d)
HIDDEN_GAIN = math.sqrt(2)


def initialized(layer: Layer, settings: NetworkSettings, gain: float = HIDDEN_GAIN) -> Layer:
    if settings.weight_init == "orthogonal":
        assert layer.bias is not None
        nn.init.orthogonal_(layer.weight, gain)
        nn.init.zeros_(layer.bias)
    return layer


def mlp(inputs: int, settings: NetworkSettings) -> nn.Sequential:
    layers = nn.Sequential()
    for before, after in itertools.pairwise((inputs, *settings.hidden_sizes)):
        layers.append(initialized(nn.Linear(before, after), settings))
        layers.append(nn.Tanh() if settings.activation == "tanh" else nn.ReLU())
    return layers


def finite_or_named(setting: str, output: Tensor) -> Tensor:
    """What the user's module gave. It is checked while acting, which waits for it anyway."""
    if not (torch.is_grad_enabled() or torch.compiler.is_compiling() or output.isfinite().all()):
        raise RunError(
            f"Your {setting} returned NaN or infinity. Look for a log or a division of 0."
        )
    return output
