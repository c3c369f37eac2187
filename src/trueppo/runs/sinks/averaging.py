"""A game ends with the mean of its late weights only if that is measured to play no worse."""

import logging
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from trueppo.agents.evaluation import evaluate
from trueppo.agents.players import Agents
from trueppo.agents.results import Request
from trueppo.runs.sinks import Sink
from trueppo.runs.sinks.strength import decisions_of_a_game
from trueppo.training.games.pool import frozen_agents
from trueppo.training.learner import Learner
from trueppo.training.progress import Iteration

log = logging.getLogger(__name__)

_SHARE_OF_STEPS, _FEWEST_GAMES, _MOST_GAMES = 0.03, 20, 2000  # the last two of each match
# A fall counts if it passes this share of the scores' std, and so many of its standard errors.
_MARGIN, _ERRORS = 0.1, 1.5


class AveragingCheck(Sink):
    def __init__(
        self,
        agents: Agents,
        learners: Sequence[Learner],
        is_zero_sum: Callable[[], bool],
        opponents: Mapping[str, Any],
    ) -> None:
        self._agents, self._learners, self._is_zero_sum = agents, learners, is_zero_sum
        self._opponents = opponents

    def hear(self, iteration: Iteration) -> None:
        if not all(learner.average.can_swap for learner in self._learners):
            return
        mean = frozen_agents(self._agents)
        self._swap()
        if (weakness := self._weakness(mean, frozen_agents(self._agents), iteration)) is None:
            self._swap()
        else:
            log.info(f"The run keeps its last weights, and not their mean: {weakness}.")

    def _swap(self) -> None:
        for learner in self._learners:
            learner.average.swap(learner.model.network.flat)

    def _weakness(self, mean: Agents, last: Agents, iteration: Iteration) -> str | None:
        """Both play the same games: against random play and the last version, or by themselves."""
        rivals: dict[str, Any] = {"their fellows": None}
        if self._is_zero_sum():
            rivals = {"random play": "random", "the last weights": last}
        steps = _SHARE_OF_STEPS * iteration.global_step / (2 * len(rivals))
        games = int(min(steps / decisions_of_a_game(iteration, len(last)), _MOST_GAMES))
        if games < _FEWEST_GAMES:
            return "the run is too short to compare the two"
        for name, rival in rivals.items():
            request = Request(
                games, seed=last.config.seed, opponent=rival, opponents=self._opponents
            )
            theirs, ours = (evaluate(agents, request) for agents in (last, mean))
            # Against random play each side is judged alone: one may gain what another loses.
            sides = len(last) if rival == "random" and games >= _FEWEST_GAMES * len(last) else 1
            for side in range(sides):
                before, after = (np.array(match.returns[side::sides]) for match in (theirs, ours))
                noise = _ERRORS * (before - after).std() / math.sqrt(len(before))
                if before.mean() - after.mean() > max(_MARGIN * np.std([before, after]), noise):
                    who = last.players[side] if sides > 1 else "a player"
                    fall = f"from {before.mean():.3g} to {after.mean():.3g}"
                    return f"the score of {who} with {name} would fall {fall}"
        return None
