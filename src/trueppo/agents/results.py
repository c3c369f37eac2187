"""What an evaluation is asked for, and what it finds."""

import dataclasses
import logging
import math
import statistics
from collections.abc import Mapping, Sequence
from typing import Any, Self

from trueppo.envs.recording import Episode
from trueppo.envs.source import EnvLike

log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Request:
    episodes: int
    env: EnvLike | None = None  # in place of the agent's own
    env_kwargs: Mapping[str, Any] | None = None  # laid over those that it trained with
    seed: int | None = None
    deterministic: bool = False
    # In a game. Each is `random`, an agent or a function: `opponent` meets our players in turn, and
    # without one, `opponents` has whoever plays the seats that are not ours.
    opponent: Any = None
    opponents: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    # Any of `LIMITS`, in place of the agent's own.
    limits: Mapping[str, Any] = dataclasses.field(default_factory=dict)


@dataclasses.dataclass(frozen=True)
class Evaluation:
    returns: list[float]  # each episode's score
    lengths: list[int]
    info: Mapping[str, float]  # the mean of each number in the episodes' last `info`
    unfinished: int  # episodes cut at eval_max_steps
    # In a game, each of our players' `mean` score, and its `wins`, `draws` and `losses`.
    players: Mapping[str, Mapping[str, float]] = dataclasses.field(default_factory=dict)

    @classmethod
    def of(cls, episodes: Sequence[Episode], unfinished: int, limit: float) -> Self:
        if unfinished:
            log.warning(
                f"{unfinished} of {len(episodes)} evaluation episodes were cut at {limit:,.0f} "
                "steps, and scored as they stood. To play them whole, raise eval_max_steps."
            )
        scores, lengths = [e.score for e in episodes], [e.length for e in episodes]
        return cls(scores, lengths, mean_info(episodes), unfinished)

    @property
    def mean(self) -> float:
        return statistics.fmean(self.returns)

    @property
    def std(self) -> float:
        return statistics.pstdev(self.returns)

    @property
    def interval(self) -> tuple[float, float] | None:
        """The 95% interval of the mean, by Student's t. One episode gives none."""
        from scipy import special  # slow to import

        if (count := len(self.returns)) < 2:
            return None
        error = statistics.stdev(self.returns) / math.sqrt(count)
        margin = float(special.stdtrit(count - 1, 0.975)) * error
        return self.mean - margin, self.mean + margin

    @property
    def success_rate(self) -> float | None:
        """The share of episodes that ended with `is_success`, if the environment reports it."""
        return self.info.get("is_success")


def mean_info(episodes: Sequence[Episode]) -> dict[str, float]:
    """Each number's mean where it is reported. An episode silent on `is_success` has failed."""
    keys = dict.fromkeys(key for episode in episodes for key in episode.info)
    means = {}
    for key in keys:
        values = [episode.info[key] for episode in episodes if key in episode.info]
        means[key] = sum(values) / len(episodes if key == "is_success" else values)
    return means
