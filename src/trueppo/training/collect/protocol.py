"""What a collector does. The plan picks one."""

from collections.abc import Sequence
from typing import Protocol

from trueppo.envs.contract import VectorEnv
from trueppo.envs.recording import Endings
from trueppo.ppo.rollout import Rollout
from trueppo.system.storage import State

Row = dict[str, float]  # of progress.csv


class Collector(Protocol):
    envs: VectorEnv

    def collect(self, steps_before: int) -> tuple[list[Rollout], Endings]:
        """A rollout for each policy, and the episodes that have ended meanwhile."""

    def columns(self, measures: list[Row], endings: Endings) -> Row:
        """From each policy's measures of its update, to the iteration's row."""

    def conclude(self, iteration: int) -> None:
        """After the update."""

    def forget(self, rows: Sequence[int]) -> None:
        """These environments have started fresh episodes, with no ending of the old ones."""

    def meaning(self) -> dict[str, str]:
        """What each policy's inputs and outputs stand for, as in `Layouts.meaning`."""

    def state_dict(self) -> State:
        """All but the environments' own."""

    def load_state_dict(self, state: State) -> None: ...
