"""Whole games between fixed players."""

import collections
import contextlib
import copy
import dataclasses
import functools
import math
import statistics
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from trueppo.agents.agent import Agent
from trueppo.agents.players import Agents
from trueppo.agents.results import Evaluation, Request
from trueppo.config import Config
from trueppo.envs import gymnasium_api as api
from trueppo.envs.description import Description, Specimen
from trueppo.envs.players.opponents import AtRandom, ByFunction, Opponent, positions
from trueppo.envs.players.table import Table, Turn, naming_faults, seat_of
from trueppo.envs.recording import Episode
from trueppo.envs.settings import EnvSettings
from trueppo.envs.spaces.layouts import require_same_meaning
from trueppo.errors import ConfigError
from trueppo.system.streams import Streams

Lineup = tuple[list[int], dict[int, Opponent]]  # the seats that are ours, and who plays each seat


class ByAgent:
    def __init__(self, agent: Agent, deterministic: bool = False) -> None:
        self._agent, self._deterministic = copy.copy(agent), deterministic

    def reset(self, seed: int) -> None:
        self._agent.reset(seed)

    def act(self, turn: Turn) -> Any:
        return self._agent.act(turn.obs, self._deterministic, mask=turn.mask)


def opponent_for(
    given: Any, game: Description, player: str, config: Config
) -> Callable[[], Opponent]:
    """`given` is `random`, an agent, the agents of a game, or a function."""
    if isinstance(given, str) and given.lower() == "random":
        return functools.partial(AtRandom, game.spaces[player][1], EnvSettings.of(config))
    if isinstance(given, Mapping):
        given = given[player]
    if hasattr(given, "act") and hasattr(given, "reset"):
        return functools.partial(ByAgent, given)
    if not callable(given):
        raise ConfigError(f"The opponent is {given!r:.60}. Give random, an agent or a function.")
    return functools.partial(ByFunction, given)


def lineups(agents: Agents, game: Description, config: Config, request: Request) -> list[Lineup]:
    """Against an `opponent`, our players take their seats in turn."""
    players, ours = list(game.spaces), dict[int, Opponent]()
    for player, agent in agents.items():
        ours[seat_of(player, players, "The agent")] = ByAgent(agent, request.deterministic)
        theirs = game.layouts(config, player).meaning()
        require_same_meaning(agent._meaning(), theirs, game.name)

    others = {}
    for seat, player in enumerate(players):
        given = request.opponents.get(player) if request.opponent is None else request.opponent
        if given is None and seat not in ours:
            raise ConfigError(f"{player} was played by no agent. Name one with --opponent.")
        if given is not None and (seat not in ours or len(ours) > 1):
            others[seat] = opponent_for(given, game, player, config)()
    if request.opponent is None:
        return [(list(ours), others | ours)]
    return [([seat], others | {seat: player}) for seat, player in ours.items()]


@contextlib.contextmanager
def table_of(specimen: Specimen, config: Config) -> Iterator[Table]:
    """A game that declares no time limit is cut at `eval_max_steps`."""
    settings = EnvSettings.of(config)
    with naming_faults(game := specimen.make(settings), specimen.source.short_name):
        yield Table(game, settings.time_limit or config.eval_max_steps)


def seeds_for(request: Request) -> list[int]:
    seeds = Streams.of(request.seed).evaluation_envs
    return list(map(int, seeds.generate_state(request.episodes) >> 1))


def play(agents: Agents, specimen: Specimen, config: Config, request: Request) -> Evaluation:
    """An episode's score is the mean of our players' scores."""
    in_turn = lineups(agents, specimen.description, config, request)
    results: dict[int, list[tuple[float, float]]] = {s: [] for seats, _ in in_turn for s in seats}
    limit = math.inf if EnvSettings.of(config).time_limit else config.eval_max_steps
    played, unfinished = [], 0
    with table_of(specimen, config) as table:
        for number, seed in enumerate(seeds_for(request)):
            seats, players = in_turn[number % len(in_turn)]
            collections.deque(positions(table, players, seed), 0)
            scores, unfinished = table.scores, unfinished + (table.steps >= limit)
            for seat in seats:
                best_other = np.delete(scores, seat).max(initial=-math.inf)
                results[seat].append((float(scores[seat]), np.sign(scores[seat] - best_other)))
            last = table.last_turns.get(seats[0])
            info = api.numbers_in(last.info) if last else {}
            length = int(table.decisions[seats].max())
            played.append(Episode(0, float(scores[seats].mean()), length, False, info))
    by_player = {str(table.names[seat]): _record(games) for seat, games in results.items()}
    return dataclasses.replace(Evaluation.of(played, unfinished, limit), players=by_player)


def _record(games: list[tuple[float, float]]) -> dict[str, float]:
    """From each game's score, and 1, 0 or -1 for its result."""
    counts = collections.Counter(result for _, result in games)
    mean = statistics.fmean(score for score, _ in games) if games else math.nan
    return {"mean": mean, "wins": counts[1], "draws": counts[0], "losses": counts[-1]}
