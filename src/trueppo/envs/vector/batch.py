"""What is done to every batch of steps, once: encoding, checking, scoring and resetting.

A `Simulator` is whatever makes the steps. It only copies what its environments return.
"""

import abc
import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from gymnasium import Space

from trueppo.envs.contract import Layouts, Step, VectorEnv
from trueppo.envs.settings import EnvSettings
from trueppo.envs.spaces.actions import ActionLayout
from trueppo.envs.spaces.observations import MASK, Arrays, BadValue, ObservationLayout, check_finite
from trueppo.errors import EnvError
from trueppo.system.storage import State

SeedOf = Callable[[int], int]  # the seed of a row's present episode


def layouts_of(
    spaces: tuple[Space[Any], Space[Any]], settings: EnvSettings, stacked: bool
) -> Layouts:
    """`stacked` says that the environment stacks its own frames."""
    return Layouts(
        ObservationLayout(spaces[0], settings, stacked), ActionLayout(spaces[1], settings)
    )


class Simulator(abc.ABC):
    has_time_limit = False
    # Where learning differs from scoring: each row's reward, and whether its learning episode ends.
    signal: tuple[np.ndarray, np.ndarray] | None = None

    def __init__(self, num_envs: int, layouts: Layouts, settings: EnvSettings) -> None:
        self.num_envs, self.layouts, self.info_keys = num_envs, layouts, settings.rollout_info_keys
        self.raw_obs = layouts.observations.blank_raw(num_envs)
        self.raw_masks = np.ones((num_envs, layouts.actions.options), np.float32)

    @abc.abstractmethod
    def reset(self, seed_of: SeedOf) -> None:
        """Fill `raw_obs` and `raw_masks` with new episodes, and settle `layouts.masked`."""

    @abc.abstractmethod
    def step(self, actions: Arrays, out: Step) -> None:
        """Fill those two, and the rewards, endings and info of `out`. Nothing is reset."""

    @abc.abstractmethod
    def restart(self, rows: list[int], seed_of: SeedOf) -> bool:
        """As `reset`, for rows that have ended. False says that their next step will do it."""

    @abc.abstractmethod
    def final_info(self, rows: list[int]) -> Mapping[int, dict[str, float]]:
        """The numbers in the latest `info` of rows that have ended. Empty ones may be left out."""

    @abc.abstractmethod
    def reach(self, method: str, name: str, /, *args: Any, **kwargs: Any) -> list[Any]: ...

    @abc.abstractmethod
    def close(self) -> None: ...


class Batch(VectorEnv):
    """`first` is the index of its first row among all of the run's environments."""

    def __init__(
        self,
        simulator: Simulator,
        settings: EnvSettings,
        seeds: np.random.SeedSequence,
        latest: Step | None = None,
        first: int = 0,
    ) -> None:
        self.simulator, self.settings, self.seeds, self.first = simulator, settings, seeds, first
        self.num_envs, self.layouts = count, layouts = simulator.num_envs, simulator.layouts
        self.latest = latest or Step.allocate(layouts, count, len(settings.rollout_info_keys))
        self.has_time_limit = bool(settings.max_episode_steps) or simulator.has_time_limit
        # Of each row's open episode: its number, and its score and length so far.
        self.episodes, self.scores = np.full(count, -1), np.zeros(count)
        self.lengths = np.zeros(count, np.int64)
        self._waiting: np.ndarray | None = None  # rows whose next step only starts an episode

    def reset(self) -> None:
        self.episodes += 1
        self.scores[:], self.lengths[:], self.latest.valid[:], self._waiting = 0, 0, True, None
        self._begin(np.arange(self.num_envs), self.simulator.reset)

    def step(self, actions: Arrays) -> Step:
        step, simulator, waiting = self.latest, self.simulator, self._waiting
        self.lengths += 1
        try:
            simulator.step(actions, step)
            if waiting is not None:
                step.rewards[waiting] = step.info[waiting] = self.lengths[waiting] = 0
                step.terminated[waiting] = step.truncated[waiting] = False
                step.valid[waiting], self._waiting = True, None
            check_finite(step.rewards, "reward is NaN", "reward is infinite")
            for column, key in enumerate(simulator.info_keys):
                check_finite(
                    step.info[:, column], f"info {key!r} is NaN", f"info {key!r} is infinite"
                )
            self.layouts.observations.encode(simulator.raw_obs, step.obs, waiting)
            if self.layouts.masked:
                step.obs[MASK][:] = self.layouts.actions.checked_masks(simulator.raw_masks)
        except BadValue as problem:
            raise self._error(problem, "step") from None

        self.scores += step.rewards
        if self.settings.max_episode_steps:
            step.truncated |= self.lengths == self.settings.max_episode_steps
        step.finished[:], step.final_info = False, {}
        if np.count_nonzero(step.terminated) or np.count_nonzero(step.truncated):
            self._finish(step)
        if simulator.signal is not None:
            step.rewards[:], ends_learning = simulator.signal
            step.terminated |= ends_learning
            step.truncated &= ~ends_learning
        if waiting is not None:
            step.terminated[waiting] = True  # so that no value flows through an ignored step
        return step

    def _finish(self, step: Step) -> None:
        """Score the episodes that have ended, and start the next ones."""
        step.finished[:] = ended = step.terminated | step.truncated
        step.died[:], step.scores[:], step.lengths[:] = step.terminated, self.scores, self.lengths
        step.truncated[step.terminated] = False
        rows = ended.nonzero()[0]
        if np.count_nonzero(step.truncated):
            for key, array in step.obs.items():
                step.final_obs[key][rows] = array[rows]
        step.final_info = dict(self.simulator.final_info(rows.tolist()))
        self.episodes += ended
        self.scores[rows], self.lengths[rows] = 0, 0
        self._begin(rows, functools.partial(self.simulator.restart, rows.tolist()))

    def _begin(self, rows: np.ndarray, start: Callable[[SeedOf], bool | None]) -> None:
        step, simulator = self.latest, self.simulator
        try:
            if start(self._seed_of) is False:
                step.valid[rows], self._waiting = False, rows
                return
            self.layouts.observations.encode_first(simulator.raw_obs, step.obs, rows)
            if self.layouts.masked:
                step.obs[MASK][:] = self.layouts.actions.checked_masks(simulator.raw_masks)
        except BadValue as problem:
            raise self._error(problem, "reset") from None

    def _seed_of(self, row: int) -> int:
        """The seed that `seeds.spawn` would give this episode, with no state to save."""
        key = (*self.seeds.spawn_key, self.first + row, int(self.episodes[row]))
        sequence = np.random.SeedSequence(self.seeds.entropy, spawn_key=key)
        return int(sequence.generate_state(1)[0] >> 1)

    def _error(self, problem: BadValue, method: str) -> EnvError:
        row, cure = problem.row, problem.cure or f"Correct what its {method} returns."
        return EnvError(
            f"Environment {self.first + row}, step {self.lengths[row]} of its episode "
            f"{self.episodes[row]}: {problem}. {cure}"
        )

    def reach(self, method: str, name: str, /, *args: Any, **kwargs: Any) -> list[Any]:
        return self.simulator.reach(method, name, *args, **kwargs)

    def state_dict(self) -> list[State]:
        """Only a list of environments can return to its episodes: see `replay`."""
        obstacle = "it was your own vector environment"
        return [{"episode": n, "changes": [], "obstacle": obstacle} for n in self.episodes.tolist()]

    def load_state_dict(self, states: list[State], obstacle: str | None) -> dict[int, str]:
        self.episodes[:] = [state["episode"] for state in states]
        self.reset()
        return dict.fromkeys(range(self.num_envs), "it is your own vector environment")

    def close(self) -> None:
        self.simulator.close()
