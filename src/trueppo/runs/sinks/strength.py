"""How strong self-play has become, where the players' mean score can say nothing.

Now and then the latest version plays random players and some earlier versions. Its rating is the
Elo that best explains those results, with random play at 0.
"""

import math
from collections.abc import Callable

from trueppo.agents.evaluation import evaluate
from trueppo.agents.players import Agents
from trueppo.agents.results import Request
from trueppo.runs.sinks import Sink
from trueppo.system.storage import State
from trueppo.training.games.pool import frozen
from trueppo.training.progress import Iteration, endings_of

_LOOKS, _LEAST_SPACING, _RIVALS = 25, 20_000, 3
_FEWEST_GAMES, _MOST_GAMES, _SHARE_OF_STEPS = 10, 200, 0.04


def rating(results: list[tuple[float, float, int]]) -> float:
    """From each opponent's rating, the share of points won against it, and the games played.

    One more game, a draw, is counted against each, so that winning them all is not infinite.
    """
    from scipy import optimize  # slow to import, and only self-play needs it

    def surplus(elo: float) -> float:
        return sum(
            share * games + 0.5 - (games + 1) / (1 + 10 ** ((other - elo) / 400))
            for other, share, games in results
        )

    others = [other for other, _, _ in results]
    return float(optimize.brentq(surplus, min(others) - 4000, max(others) + 4000))


class Strength(Sink):
    def __init__(
        self, agents: Agents, is_needed: Callable[[], bool], log: Callable[..., None]
    ) -> None:
        self._agents, self._is_needed, self._log = agents, is_needed, log
        self._rivals: list[tuple[float, Agents]] = []  # each with its rating
        self._columns: dict[str, float] = {}

    def hear(self, iteration: Iteration) -> None:
        config = self._agents.config
        every = math.ceil(max(config.iterations / _LOOKS, _LEAST_SPACING / config.batch_size))
        is_due = iteration.index % every == 0 or iteration.index + 1 == config.iterations
        if self._is_needed() and (is_due or not self._columns):
            lengths = endings_of(iteration).length
            moves = len(self._agents) * max(1.0, lengths.mean() if len(lengths) else 1000)
            games = _SHARE_OF_STEPS * every * config.batch_size / moves / (1 + _RIVALS)
            self._measure(iteration, int(min(max(games, _FEWEST_GAMES), _MOST_GAMES)))
        self._log(**self._columns)

    def _measure(self, iteration: Iteration, games: int) -> None:
        games += -games % len(self._agents)  # so that each seat is taken equally often
        seed, results = (self._agents.config.seed or 0) + iteration.index, []
        for elo, rival in [(0.0, "random"), *self._rivals]:
            count = max(games, min(4 * games, _MOST_GAMES)) if isinstance(rival, str) else games
            match = evaluate(self._agents, Request(count, seed=seed, opponent=rival))
            wins, draws = (sum(row[k] for row in match.players.values()) for k in ("wins", "draws"))
            results.append((elo, (wins + draws / 2) / count, count))
            if isinstance(rival, str):
                self._columns = {"vs_random": match.mean, "wins_vs_random": wins / count}
        self._columns["vs_earlier"] = results[-1][1] if self._rivals else math.nan
        self._columns["rating"] = elo = rating(results)
        self._rivals = [*self._rivals, (elo, self._copy({}))][-_RIVALS:]

    def _copy(self, models: State) -> Agents:
        policies, agents = self._agents.policies, self._agents
        copies = {
            name: frozen(agents[ones[0]], models.get(name)) for name, ones in policies.items()
        }
        return Agents(copies, policies)

    def state_dict(self) -> State:
        rivals = [
            (
                elo,
                {name: rival[ones[0]]._model.state_dict() for name, ones in rival.policies.items()},
            )
            for elo, rival in self._rivals
        ]
        return {"strength": {"columns": self._columns, "rivals": rivals}}

    def load_state_dict(self, state: State) -> None:
        self._columns = state["strength"]["columns"]
        self._rivals = [(elo, self._copy(models)) for elo, models in state["strength"]["rivals"]]
