"""How far a run has come, and the `Iteration` that reports each step of the way."""

import collections
import dataclasses
import functools
import math
from collections.abc import Mapping

from trueppo.envs.tape import Endings, Episode
from trueppo.ppo.rollout import Rollout, Update
from trueppo.training import metrics
from trueppo.training.learner import Learner
from trueppo.training.team import Team

RECENT_SCORES = 100
_TARGET_SCORES = 20


@dataclasses.dataclass(frozen=True)
class Iteration:
    """One rollout and its update."""

    index: int  # from 0
    global_step: int
    mean_reward: float  # of the last 100 scores; NaN before the first episode
    metrics: Mapping[str, float]  # the row of progress.csv
    _endings: Endings = dataclasses.field(repr=False)
    rollout: Rollout = dataclasses.field(repr=False)  # read-only, valid until the next iteration

    @functools.cached_property
    def episodes(self) -> tuple[Episode, ...]:
        return tuple(self._endings.episodes())


def endings_of(iteration: Iteration) -> Endings:
    """Its episodes as columns, which cost no Python for each."""
    return iteration._endings


class Progress:
    def __init__(self, planned_iterations: int, target_score: float | None, team: Team) -> None:
        self._planned, self._target, self.team = planned_iterations, target_score, team
        self.iterations = self.global_step = 0
        self.scores: collections.deque[float] = collections.deque(maxlen=RECENT_SCORES)

    @property
    def is_finished(self) -> bool:
        if self._target is not None and len(self.scores) >= _TARGET_SCORES:
            latest = list(self.scores)[-_TARGET_SCORES:]
            if math.fsum(latest) / _TARGET_SCORES >= self._target:
                return True
        return self.iterations >= self._planned

    def advance(
        self, rollout: Rollout, endings: Endings, updates: list[Update], learner: Learner
    ) -> Iteration:
        endings = Endings.side_by_side(self.team.gather(endings), rollout.valid.shape[1])
        self.scores.extend(endings.score[-RECENT_SCORES:].tolist())
        self.iterations += 1
        self.global_step = step = self.global_step + int(endings.played.sum())
        mean = math.fsum(self.scores) / len(self.scores) if self.scores else math.nan
        row = {"global_step": step, "mean_reward": mean}
        row |= metrics.of_updates(updates, learner) | metrics.of_rollout(rollout, learner)
        if "extra_loss" in row:
            row = metrics.row_with(
                row, metrics.of_extra_losses(updates[0].statistics), "extra_loss"
            )
        return Iteration(self.iterations - 1, step, mean, row, endings, rollout.read_only())
