"""Adam's state, laid out as the network's flat buffer. Either engine takes the steps."""

import math

import numpy as np
import torch

from trueppo.config import Config
from trueppo.engines.protocol import Part
from trueppo.networks.actor_critic import ActorCritic
from trueppo.system.storage import State

BETA1, BETA2 = 0.9, 0.999
NORM_EPSILON = 1e-6  # as in torch.nn.utils.clip_grad_norm_
_NEGLIGIBLE = 1e-25


class AdamState:
    def __init__(self, network: ActorCritic, config: Config) -> None:
        self._config = config
        self._split = network.split
        self.moments = network.flat.new_zeros((2, len(network.flat)))
        self.steps = {"both": 0, "policy": 0, "value": 0}

    def span(self, part: Part) -> slice:
        """The stretch of the flat buffer that this part's optimiser moves."""
        start = self._split if part == "value" else 0
        return slice(start, self._split if part == "policy" else self.moments.shape[1])

    def epsilon(self, step: int) -> float:
        """What to add after the bias correction, at this step counted from 1."""
        early = self._config.adam_style == "tensorflow"
        return self._config.adam_epsilon / (math.sqrt(1 - BETA2**step) if early else 1)

    def drop_negligible(self) -> None:
        """A dead unit's moments decay into denormal numbers, which are many times slower."""
        self.moments.masked_fill_(self.moments.abs() < _NEGLIGIBLE, 0)

    def state_dict(self) -> State:
        return {"moments": np.array(self.moments.cpu().numpy()), "steps": dict(self.steps)}

    def load_state_dict(self, state: State) -> None:
        self.moments.copy_(torch.tensor(state["moments"]))
        self.steps = dict(state["steps"])
