"""A trial's result, whoever produced it."""

import dataclasses
import math
from typing import Self

import numpy as np

from trueppo.envs.atari import games
from trueppo.runs.reading.history import FIRST_EPISODES, ROWS, Columns, History

CURVE_POINTS = 200
_RECENT_SCORES = 100


@dataclasses.dataclass(frozen=True)
class Curve:
    """The mean of the last 100 scores along a run, thinned."""

    steps: np.ndarray
    scores: np.ndarray
    seconds: np.ndarray | None
    episodes: Columns = dataclasses.field(default_factory=dict)  # thinned, where a log has them

    @classmethod
    def of_episodes(cls, steps: np.ndarray, scores: np.ndarray, seconds: np.ndarray) -> Self:
        ends = np.unique(np.linspace(1, len(scores), min(CURVE_POINTS, len(scores))).astype(int))
        means = [scores[max(0, end - _RECENT_SCORES) : end].mean() for end in ends]
        kept = np.arange(len(scores))
        kept = kept[(kept < FIRST_EPISODES) | (kept % max(1, len(kept) // ROWS["episodes"]) == 0)]
        episodes = {"global_step": steps[kept], "score": scores[kept]}
        return cls(steps[ends - 1], np.array(means), seconds[ends - 1], episodes)


@dataclasses.dataclass
class Result:
    method: str
    env: str
    trial: str
    score: float = math.nan  # the curve's last point, where there is a curve
    steps: int | None = None
    curve: Curve | None = None
    status: str | None = None  # None where the files do not say
    frame_skip: int = 1
    history: History | None = None  # where there is a curve

    def __post_init__(self) -> None:
        if game := games.benchmark_game(self.env):
            self.env, self.frame_skip = game, 4
        if self.curve is not None and len(self.curve.steps):
            self.score = float(self.curve.scores[-1])
            self.steps = self.steps or int(self.curve.steps[-1])
            progress = {"global_step": self.curve.steps, "mean_reward": self.curve.scores}
            self.history = History(self.env, progress, self.curve.episodes)

    @property
    def name(self) -> str:
        return f"{self.method}/{self.env}/{self.trial}"
