"""The one vector interface that training and evaluation see."""

import abc
import math
import numbers
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from trueppo.envs.spaces.actions import ActionLayout
from trueppo.envs.spaces.observations import MASK, Arrays, BadValue, ObservationLayout
from trueppo.system.storage import State

Allocate = Callable[[tuple[int, ...], Any], np.ndarray]
MASK_NAME = "action_mask"
OUTCOME = np.dtype(
    [
        ("reward", np.float64),
        ("terminated", bool),
        ("truncated", bool),  # never set together with `terminated`
        ("valid", bool),  # False where the next step is a filler, whose action is ignored
    ],
    align=True,
)


class Episode(NamedTuple):
    """A finished episode. On Atari it is a whole game."""

    env_index: int
    score: float  # the raw return
    length: int
    terminated: bool
    info: Mapping[str, float]  # the numbers in its last step's `info`
    global_step: int = 0


class Buffers:
    """The results of the latest step, a row for each environment.

    They belong to the vector environment, which overwrites them at its next step. Read or
    copy them, and never write to them.
    """

    def __init__(
        self,
        observations: ObservationLayout,
        actions: ActionLayout,
        count: int,
        allocate: Allocate = np.zeros,
    ) -> None:
        shapes = {**observations.shapes(), MASK: ((actions.options,), bool)}
        # After an ending, the first observation of the next episode.
        self.obs = {k: allocate((count, *shape), dtype) for k, (shape, dtype) in shapes.items()}
        # Where `truncated`, the last observation of the episode that was cut.
        self.final_obs = {k: allocate(v.shape, v.dtype) for k, v in self.obs.items()}
        # One block, so that a step's outcome is copied in one go.
        self.outcome = allocate((count,), OUTCOME)
        self.reward, self.valid = self.outcome["reward"], self.outcome["valid"]
        self.terminated, self.truncated = self.outcome["terminated"], self.outcome["truncated"]
        self.valid[:] = True
        self.obs[MASK][:] = self.final_obs[MASK][:] = True


class VectorEnv(abc.ABC):
    """Environments stepped side by side. A finished one is reset in the same call."""

    num_envs: int
    observations: ObservationLayout
    actions: ActionLayout
    buffers: Buffers
    masked: bool = False  # known after the first reset
    time_limit: int | None = None  # where one is declared
    workers: int = 0

    @abc.abstractmethod
    def reset(self) -> None:
        """Start a new episode in every environment. Open ones are dropped, unscored."""

    @abc.abstractmethod
    def step(self, actions: Arrays) -> list[Episode]:
        """Fill `buffers`, and return the episodes that ended. `actions` is not kept or changed."""

    @abc.abstractmethod
    def call(self, name: str, *args: Any, **kwargs: Any) -> list[Any]:
        """Call a method of every environment."""

    @abc.abstractmethod
    def get_attr(self, name: str) -> list[Any]:
        """An attribute of every environment."""

    @abc.abstractmethod
    def set_attr(self, name: str, value: Any) -> None:
        """Give every environment's attribute this one value."""

    @abc.abstractmethod
    def state_dict(self) -> list[State]:
        """A state for each environment, whichever process it is in."""

    @abc.abstractmethod
    def load_state_dict(self, states: list[State], obstacle: str | None) -> dict[int, str]:
        """Return to the open episodes, unless there is an `obstacle`.

        Returns the environments that start a fresh episode instead, each with the reason.
        """

    @abc.abstractmethod
    def close(self) -> None: ...


class EnvHandle:
    """The user's way to a run's environments, wherever they are stepped."""

    def __init__(self, envs: VectorEnv) -> None:
        self.num_envs = envs.num_envs
        self.call, self.get_attr, self.set_attr = envs.call, envs.get_attr, envs.set_attr


def episode_seed(stream: np.random.SeedSequence, env_index: int, episode: int) -> int:
    """The seed that `stream.spawn` gives this environment's episode, with no state to save."""
    key = (*stream.spawn_key, env_index, episode)
    return int(np.random.SeedSequence(stream.entropy, spawn_key=key).generate_state(1)[0] >> 1)


def as_reward(reward: Any) -> float:
    """An int, a NumPy scalar or an array of one, as a finite float."""
    if not isinstance(reward, float):
        array = np.asarray(reward)
        if array.size != 1 or array.dtype.kind not in "biuf":
            raise BadValue(f"reward is {reward!r:.60}, not one number")
        reward = array.item()
    if not math.isfinite(reward):
        raise BadValue(f"reward is {'NaN' if math.isnan(reward) else 'infinite'}")
    return float(reward)


def numbers_in(info: Mapping[Any, Any]) -> dict[str, float]:
    return {
        str(key): float(value)
        for key, value in info.items()
        if isinstance(value, numbers.Real | np.bool_)
    }
