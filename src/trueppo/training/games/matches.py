"""Whole games between fixed players."""

import collections
import contextlib
import math
import statistics
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from trueppo.envs import gymnasium_api as api
from trueppo.envs.players.opponents import Opponent, positions
from trueppo.envs.players.table import Table
from trueppo.envs.source import EnvLike
from trueppo.envs.tape import Episode
from trueppo.errors import ConfigError, reporting_exits
from trueppo.system import usercode
from trueppo.training.agent import env_kwargs_for, source_of
from trueppo.training.evaluation import Evaluation, mean_info
from trueppo.training.games import seating
from trueppo.training.games.agents import Agents
from trueppo.training.specs import Streams

Lineup = tuple[list[int], dict[int, Opponent]]  # the seats that are ours, and who plays each seat


@contextlib.contextmanager
def opened(
    agents: Agents,
    env: EnvLike | None,
    deterministic: bool,
    env_kwargs: Mapping[str, Any] | None,
    opponent: Any = None,
    rendered: bool = False,
) -> Iterator[tuple[Table, list[Lineup]]]:
    """A game, and who plays it. Against an `opponent`, our players take their seats in turn."""
    first, config = agents[agents.players[0]], agents.config
    kwargs = env_kwargs_for(first, source := source_of(first, env), env_kwargs)
    if not (source := source.examined(kwargs)).players:
        raise ConfigError(
            f"These are the agents of a game, and {source.name} is none. Name theirs."
        )
    limit = config.max_episode_steps or config.eval_max_steps
    options = {"env_kwargs": kwargs, "max_episode_steps": limit}
    with reporting_exits(), seating.opened(source, config, rendered, **options) as table:
        players = seating.players_of(table)
        seats = {seating.seat_of(player, players, "The agent"): player for player in agents}
        ours: dict[int, Opponent] = {
            s: seating.ByAgent(agents[p], deterministic) for s, p in seats.items()
        }
        theirs = {}
        for seat, player in enumerate(players):
            given = config.opponents.get(player) if opponent is None else opponent
            if opponent is None and seat not in ours:
                _refuse_unknown(player, given, is_stored=isinstance(first._env, str))
            if given is not None and (seat not in ours or len(ours) > 1):
                theirs[seat] = seating.opponent_for(given, table, seat, config)()
        if opponent is None:
            yield table, [(list(ours), theirs | ours)]
        else:
            yield table, [([seat], theirs | {seat: player}) for seat, player in ours.items()]


def _refuse_unknown(player: str, given: Any, is_stored: bool) -> None:
    is_code = isinstance(given, str) and usercode.names_code(given)
    if given is None or (is_stored and is_code):
        why = "code, which trueppo does not import by itself" if is_code else "no agent"
        raise ConfigError(f"{player} was played by {why}. Name one with --opponent (opponent=).")


def seeds_for(seed: int | None, games: int) -> list[int]:
    return list(map(int, Streams.of(seed).evaluation_envs.generate_state(games) >> 1))


def evaluate_agents(agents: Agents, episodes: int, seed: int | None, **options: Any) -> Evaluation:
    """The options are those of `opened`. An episode's score is the mean of our players' scores."""
    with opened(agents, **options) as (table, lineups):
        return play_all(table, lineups, seeds_for(seed, episodes), agents.config.eval_max_steps)


def play_all(
    table: Table,
    lineups: list[Lineup],
    seeds: list[int],
    most_steps: float = math.inf,
) -> Evaluation:
    results: dict[int, list[tuple[float, float]]] = {s: [] for seats, _ in lineups for s in seats}
    played, unfinished = [], 0
    for number, seed in enumerate(seeds):
        seats, players = lineups[number % len(lineups)]
        collections.deque(positions(table, players, seed), 0)
        scores, unfinished = table.scores, unfinished + (table.steps >= most_steps)
        for seat in seats:
            best_other = np.delete(scores, seat).max(initial=-math.inf)
            results[seat].append((float(scores[seat]), np.sign(scores[seat] - best_other)))
        last = table.last_turns.get(seats[0])
        info = api.numbers_in(last.info) if last else {}
        length = int(table.decisions[seats].max())
        played.append(Episode(0, float(scores[seats].mean()), length, False, info))
    by_player = {
        str(table.names[seat]): {
            "mean": statistics.fmean(score for score, _ in games) if games else math.nan,
            **{
                name: sum(int(result == sign) for _, result in games)
                for name, sign in (("wins", 1), ("draws", 0), ("losses", -1))
            },
        }
        for seat, games in results.items()
    }
    returns, lengths = [game.score for game in played], [game.length for game in played]
    return Evaluation(returns, lengths, mean_info(played), unfinished, by_player)
