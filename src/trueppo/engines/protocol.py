"""What the trainer asks of an engine, and the data that passes between them."""

import contextlib
import dataclasses
import math
from typing import Any, Literal, NamedTuple, Protocol, Self

import numpy as np

from trueppo.envs.spaces.observations import MASK, Arrays
from trueppo.errors import ConfigError
from trueppo.networks.model import Model
from trueppo.system import machine

# The columns of an epoch's statistics, which have a row for each minibatch.
STATISTICS = (
    "policy_loss",
    "value_loss",
    "entropy",
    "approx_kl",
    "clip_fraction",
    "mean_ratio",
    "ratio_error",  # the largest |ratio - 1|
    "grad_norm",
    "extra_loss",
)
Part = Literal["both", "policy", "value"]


@dataclasses.dataclass(frozen=True)
class Rollout:
    """One iteration's experience. Every array starts with the axes [T, N]."""

    obs: Arrays  # as the network read them, and the action mask if there is one
    actions: Arrays  # as sampled
    memory: np.ndarray  # before the step
    starts: np.ndarray  # the step is a learning episode's first
    noise: np.ndarray
    logp: np.ndarray
    values: np.ndarray
    raw_rewards: np.ndarray
    rewards: np.ndarray  # the learning signal
    terminated: np.ndarray
    truncated: np.ndarray
    valid: np.ndarray  # False for a vector environment's filler steps
    next_values: np.ndarray
    advantages: np.ndarray  # before normalisation
    targets: np.ndarray

    @classmethod
    def allocate(cls, model: Model, steps: int, envs: int) -> Self:
        def zeros(shape: tuple[int, ...] = (), dtype: Any = np.float32) -> np.ndarray:
            size = steps * envs * math.prod(shape) * np.dtype(dtype).itemsize
            if size > machine.memory_bytes():
                raise ConfigError(
                    f"A rollout of {envs:,} x {steps:,} steps needs over {size / 1e9:,.0f} GB, "
                    "more than this machine has. Lower num_envs or rollout_steps."
                )
            return np.zeros((steps, envs, *shape), dtype)

        layout = model.actions
        mask = {MASK: ((layout.options,), bool)} if model.masked else {}
        return cls(
            obs={k: zeros(*kind) for k, kind in {**model.observations.shapes(), **mask}.items()},
            actions={key: zeros(*kind) for key, kind in layout.shapes().items()},
            memory=zeros((model.network.memory_width,)),
            noise=zeros((layout.options + layout.continuous,)),
            **{name: zeros(dtype=bool) for name in ("starts", "terminated", "truncated", "valid")},
            **{name: zeros(dtype=np.float64) for name in ("raw_rewards", "rewards")},
            **{n: zeros() for n in ("logp", "values", "next_values", "advantages", "targets")},
        )

    def deaths(self, bootstrap_time_limit: bool) -> np.ndarray:
        """Where nothing is bootstrapped."""
        return self.terminated if bootstrap_time_limit else self.terminated | self.truncated

    def read_only(self) -> Self:
        def locked(value: Any) -> Any:
            if isinstance(value, dict):
                return {key: locked(array) for key, array in value.items()}
            view = value.view()
            view.flags.writeable = False
            return view

        return type(self)(**{name: locked(value) for name, value in vars(self).items()})


class Epoch(NamedTuple):
    """One pass. Minibatch i is the samples `order[bounds[i] : bounds[i + 1]]`, as t * N + n.

    With memory, `order` is whole sequences of `sequence_length`, in which -1 is no sample.
    """

    part: Part
    order: np.ndarray
    bounds: np.ndarray
    sequence_length: int
    learning_rate: float
    clip: float
    kl_limit: float  # a minibatch past this ends the epoch, before its step


class EpochResult(NamedTuple):
    statistics: np.ndarray  # of the minibatch that stopped the epoch too
    stopped: bool


class Engine(Protocol):
    """It works on the one `Rollout` that it was built with."""

    def running(self) -> contextlib.AbstractContextManager[object]:
        """The scope of one iteration, with its threads."""

    def acting(self) -> contextlib.AbstractContextManager[object]:
        """The scope of one rollout, in which weights do not change."""

    def act(self, t: int, memory: np.ndarray) -> np.ndarray:
        """Fill step t's actions and logp from its obs and noise, and return the next memory.

        Its values are filled by the end of `acting`.
        """

    def values(self, obs: Arrays, memory: np.ndarray) -> np.ndarray:
        """[B], for normalised observations."""

    def load_targets(self, advantages: np.ndarray) -> None:
        """Take up the finished rollout, with the advantages [T * N] that the loss is to use."""

    def run_epoch(self, epoch: Epoch) -> EpochResult: ...
