"""How far a run has come, and the `Iteration` that reports each step of the way."""

import collections
import dataclasses
import functools
import math
from collections.abc import Callable, Collection, Mapping, Sequence

from trueppo.envs.tape import Endings, Episode
from trueppo.ppo.rollout import Rollout, Update
from trueppo.training import metrics
from trueppo.training.learner import Learner
from trueppo.training.team import Team
from trueppo.training.timeline import Timeline

RECENT_SCORES = 100
TARGET_SCORES = 20
Lesson = tuple[Learner, Rollout, list[Update]]
Row = dict[str, float]


@dataclasses.dataclass(frozen=True)
class Iteration:
    """One rollout and its update."""

    index: int  # from 0
    global_step: int
    mean_reward: float  # of the last 100 scores; NaN before the first episode
    metrics: Mapping[str, float]  # the row of progress.csv
    _endings: Endings = dataclasses.field(repr=False)
    rollout: Rollout = dataclasses.field(repr=False)  # read-only, valid until the next iteration
    # In a game, that of each policy, in the order of `run.agent.policies`.
    rollouts: Sequence[Rollout] = dataclasses.field(default=(), repr=False)

    @functools.cached_property
    def episodes(self) -> tuple[Episode, ...]:
        return tuple(self._endings.episodes())


def endings_of(iteration: Iteration) -> Endings:
    """Its episodes as columns, which cost no Python for each."""
    return iteration._endings


class Progress:
    def __init__(self, planned_iterations: int, target_score: float | None, team: Team) -> None:
        self._target, self.team = target_score, team
        self.iterations = self.global_step = 0
        self.follow(Timeline(planned_iterations))
        self.scores: collections.deque[float] = collections.deque(maxlen=RECENT_SCORES)
        # From each learner's measures to the columns of progress.csv. A game has its own way.
        self.summed_up: Callable[[list[Row], Endings], Row] = lambda rows, _: rows[0]
        self.counted: Callable[[Endings], Endings] = lambda endings: endings

    def follow(self, timeline: Timeline) -> None:
        self.timeline, self.remaining = timeline, timeline.remaining(self.iterations)

    @property
    def latest_mean(self) -> float:
        """What `target_score` is compared with."""
        return mean_of(list(self.scores)[-TARGET_SCORES:])

    @property
    def has_reached_target(self) -> bool:
        target = math.inf if self._target is None else self._target
        return (
            len(self.scores) >= TARGET_SCORES and target < math.inf and self.latest_mean >= target
        )

    @property
    def is_finished(self) -> bool:
        return self.has_reached_target or self.iterations >= self.timeline.iterations

    def advance(self, endings: Endings, lessons: Sequence[Lesson]) -> Iteration:
        parts = self.team.gather(self.counted(endings))
        endings = Endings.side_by_side(parts, lessons[0][1].valid.shape[1])
        self.scores.extend(endings.score[-RECENT_SCORES:].tolist())
        self.iterations += 1
        self.follow(self.timeline)
        self.global_step = step = self.global_step + int(endings.played.sum())
        mean, rollouts = mean_of(self.scores), [rollout.read_only() for _, rollout, _ in lessons]
        row = {"global_step": step, "mean_reward": mean}
        row |= self.summed_up([metrics.of_lesson(*lesson) for lesson in lessons], endings)
        return Iteration(self.iterations - 1, step, mean, row, endings, rollouts[0], rollouts)


def mean_of(scores: Collection[float]) -> float:
    return math.fsum(scores) / len(scores) if scores else math.nan
