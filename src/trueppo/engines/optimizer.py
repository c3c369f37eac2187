"""The optimisers' state, laid out as the network's flat buffer.

Each engine takes Adam's steps itself, and leaves those of the user's optimiser to `step_own`.
"""

import dataclasses
import functools
import inspect
import math
from typing import Any

import numpy as np
import torch
from torch.optim.adam import adam

from trueppo.errors import ConfigError
from trueppo.networks.actor_critic import ActorCritic
from trueppo.ppo.parts import from_storable, to_storable
from trueppo.ppo.rollout import Half
from trueppo.system.storage import State

BETA1, BETA2 = 0.9, 0.999
NORM_EPSILON = 1e-6  # as in torch.nn.utils.clip_grad_norm_
_NEGLIGIBLE = 1e-25
_PLAIN: Any = {"max_exp_avg_sqs": [], "amsgrad": False, "weight_decay": 0, "maximize": False}
# The function behind torch.optim.Adam, whose constructor would spend a second on imports.
adam_step = functools.partial(adam, beta1=BETA1, beta2=BETA2, fused=True, **_PLAIN)


@dataclasses.dataclass(frozen=True)
class OptimizerSpec:
    optimizer: Any  # "adam", or the user's factory, already imported
    learning_rate: float
    value_learning_rate: float | None
    adam_epsilon: float
    adam_style: str
    max_grad_norm: float | None


class Optimizer:
    def __init__(self, network: ActorCritic, spec: OptimizerSpec) -> None:
        self.spec, size = spec, len(network.flat)
        self.gradient = torch.zeros_like(network.flat)
        self.gradient_views = network.views(self.gradient)
        self.moments = network.flat.new_zeros((2, size))
        self.steps = {"both": 0, "policy": 0, "value": 0}
        # The stretch of the flat buffer that each optimiser moves, and its unscheduled rate.
        self.spans: dict[Half, slice] = {"both": slice(0, size)}
        self.rates: dict[Half, float] = {"both": spec.learning_rate}
        if spec.value_learning_rate is not None:
            self.spans = {"policy": slice(0, network.split), "value": slice(network.split, size)}
            self.rates = {"policy": spec.learning_rate, "value": spec.value_learning_rate}
        self._pairs = list(zip(network.in_flat, self.gradient_views, strict=True))
        self.own: dict[Half, torch.optim.Optimizer] = {}
        for half, span in self.spans.items() if callable(spec.optimizer) else ():
            parameters = [
                p for p in network.in_flat if span.start <= p.storage_offset() < span.stop
            ]
            self.own[half] = own = _build(spec.optimizer, parameters, self.rates[half])
            self.rates[half] = float(own.param_groups[0].get("lr", math.nan))

    def step_own(self, half: Half, rate_scale: float) -> None:
        """A step on `gradient`, with the schedule applied to the optimiser's own rates."""
        for parameter, gradient in self._pairs:
            parameter.grad = gradient
        groups = [group for group in self.own[half].param_groups if "lr" in group]
        rates = [group["lr"] for group in groups]
        for group in groups:
            group["lr"] = group["lr"] * rate_scale
        self.own[half].step()
        for group, rate in zip(groups, rates, strict=True):
            group["lr"] = rate
        for parameter, _ in self._pairs:
            parameter.grad = None

    def drop_negligible(self) -> None:
        """A dead unit's moments decay into denormal numbers, which are many times slower."""
        moments: Any = self.moments.numpy() if self.moments.is_cpu else self.moments  # the quicker
        moments[abs(moments) < _NEGLIGIBLE] = 0

    def state_dict(self) -> State:
        own = {half: optimizer.state_dict() for half, optimizer in self.own.items()}
        return {
            "moments": np.array(self.moments.cpu().numpy()),
            "steps": dict(self.steps),
            "own": to_storable(own, "The state_dict of optimizer"),
        }

    def load_state_dict(self, state: State) -> None:
        # An older checkpoint has no moments for the parameters of losses, which come first.
        self.moments[:, -state["moments"].shape[1] :] = torch.tensor(state["moments"])
        self.steps = dict(state["steps"])
        for half, optimizer in self.own.items():
            optimizer.load_state_dict(from_storable(state["own"])[half])


def _build(factory: Any, parameters: list[Any], rate: float) -> torch.optim.Optimizer:
    """A class such as `torch.optim.SGD` is given the rate. A function chooses its own."""
    takes_rate = inspect.isclass(factory) and "lr" in inspect.signature(factory).parameters
    optimizer = factory(parameters, lr=rate) if takes_rate else factory(parameters)
    if not isinstance(optimizer, torch.optim.Optimizer):
        raise ConfigError(
            f"optimizer returned a {type(optimizer).__name__}. Return a torch.optim.Optimizer of "
            "the parameters that it is given."
        )
    return optimizer
