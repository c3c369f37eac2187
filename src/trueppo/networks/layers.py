"""Layers with the initialisation that the settings ask for."""

import itertools
import math
from typing import TypeVar

from torch import nn

from trueppo.config import Config

Layer = TypeVar("Layer", nn.Linear, nn.Conv2d)
HIDDEN_GAIN = math.sqrt(2)


def initialized(layer: Layer, config: Config, gain: float = HIDDEN_GAIN) -> Layer:
    if config.weight_init == "orthogonal":
        assert layer.bias is not None
        nn.init.orthogonal_(layer.weight, gain)
        nn.init.zeros_(layer.bias)
    return layer


def mlp(inputs: int, config: Config) -> nn.Sequential:
    layers = nn.Sequential()
    for before, after in itertools.pairwise((inputs, *config.hidden_sizes)):
        layers.append(initialized(nn.Linear(before, after), config))
        layers.append(nn.Tanh() if config.activation == "tanh" else nn.ReLU())
    return layers
