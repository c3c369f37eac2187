"""Whatever hears each iteration of a run: logs, evaluations, live checks."""

from typing import Protocol

from trueppo.system.storage import State
from trueppo.training.progress import Iteration, endings_of


class Sink(Protocol):
    # A sink that writes the iteration's row waits for the user's loop body, which may add to it.
    hears_after_body: bool = False

    def hear(self, iteration: Iteration) -> None: ...

    def state_dict(self) -> State:
        """Its entries in the checkpoint, which all sinks share. Its files are synced first."""
        return {}

    def load_state_dict(self, state: State) -> None:
        """Given the entries of all sinks."""
        return None


def passes(every: int | None, before: int, after: int) -> bool:
    """Whether a multiple of `every` lies in the steps from `before` to `after`."""
    return every is not None and after // every > before // every


def is_due(every: int | None, iteration: Iteration) -> bool:
    return passes(every, endings_of(iteration).steps_before, iteration.global_step)
