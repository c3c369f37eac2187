"""Who plays where: which players share a policy, and which are played by opponents."""

import contextlib
import copy
import functools
import os
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from trueppo.config import Config
from trueppo.config.coercion import coerce
from trueppo.envs.players import opponents, seated
from trueppo.envs.players.opponents import Opponent
from trueppo.envs.players.seated import Group, Seating
from trueppo.envs.players.table import Table, Turn
from trueppo.envs.source import EnvSource
from trueppo.envs.spaces import tree
from trueppo.envs.spaces.layouts import Layouts
from trueppo.envs.spaces.observations import BadValue
from trueppo.errors import ConfigError, EnvError, suggest
from trueppo.system import usercode
from trueppo.training.games.agents import read_any
from trueppo.training.specs import env_settings
from trueppo.training.start import agent_file

_PROBE_STEPS = 32


@contextlib.contextmanager
def opened(
    source: EnvSource, config: Config, rendered: bool = False, **instead: Any
) -> Iterator[Table]:
    """A game of its own. Its faults are named as an environment's are."""
    settings = env_settings(config, **instead)
    game = source.make(settings, rendered)
    try:
        yield Table(game, settings.time_limit)
    except BadValue as problem:
        cure = problem.cure or "Correct what it returns."
        raise EnvError(f"In {source.short_name}, {problem}. {cure}") from None
    finally:
        getattr(game, "close", lambda: None)()


def players_of(table: Table) -> list[str]:
    return list(map(str, table.names))


def seat_of(player: Any, players: list[str], setting: str) -> int:
    if str(player) not in players:
        advice = suggest(str(player), players)
        raise ConfigError(f"{setting} names {player!r}, who is no player of this game. {advice}")
    return players.index(str(player))


class ByAgent:
    def __init__(self, agent: Any, deterministic: bool = False) -> None:
        self._agent, self._deterministic = copy.copy(agent), deterministic

    def reset(self, seed: int) -> None:
        self._agent.reset(seed)

    def act(self, turn: Turn) -> Any:
        return self._agent.act(turn.obs, self._deterministic, mask=turn.mask)


def opponent_for(given: Any, table: Table, seat: int, config: Config) -> Callable[[], Opponent]:
    """`given` is `random`, an agent or its path, or a function or its name."""
    player = str(table.names[seat])
    if isinstance(given, str) and given.lower() == "random":
        space = table.env.action_space(table.names[seat])
        return functools.partial(opponents.AtRandom, space, env_settings(config))
    if usercode.is_placeholder(given):
        raise ConfigError(
            f"The opponent for {player} was a Python object, which a file cannot hold. Hand in "
            "opponents again."
        )
    if isinstance(given, str) and usercode.names_code(given):
        given = usercode.import_object(given)
    elif isinstance(given, str | os.PathLike):
        given = read_any(agent_file(given))
    if isinstance(given, Mapping):
        given = given[player]
    if hasattr(given, "act") and hasattr(given, "reset"):
        return functools.partial(ByAgent, given)
    if not callable(given):
        raise ConfigError(f"The opponent is {given!r:.60}. Give random, an agent or a function.")
    return functools.partial(opponents.ByFunction, given)


def seating_for(table: Table, config: Config) -> tuple[Seating, float]:
    """Also the seconds that a step takes. Some random steps show that, the masks and the state."""
    players, env = players_of(table), table.env
    seats = {
        seat_of(player, players, "opponents"): given for player, given in config.opponents.items()
    }
    fixed = {seat: opponent_for(given, table, seat, config) for seat, given in seats.items()}
    spaces = {
        seat: (env.observation_space(name), env.action_space(name))
        for seat, name in enumerate(table.names)
        if seat not in fixed
    }
    if not spaces:
        raise ConfigError("opponents names every player, so none is left to learn. Leave one out.")
    has_mask, step_s = _probe(table, config)
    central_state, width = _central_state(table) if config.central_critic else (None, 0)
    groups: list[Group] = []
    for name, members in _policies(config.policies, players, spaces).items():
        layouts = Layouts.of(*spaces[members[0]], env_settings(config, state_width=width), False)
        # Where none of them has moved yet, any player's mask is taken for the game's habit.
        seen = [has_mask[seat] for seat in members if seat in has_mask] or has_mask.values()
        layouts.masked = bool(layouts.actions.options) and any(seen)
        layouts.require_memory(config.num_envs, config.rollout_steps)
        firsts = (groups[-1].last_number, groups[-1].last_action) if groups else (0, 0)
        groups.append(Group(name, members, layouts, config.rollout_info_keys, *firsts))
    return Seating(players, groups, fixed, central_state, env_settings(config).time_limit), step_s


def _probe(table: Table, config: Config) -> tuple[dict[int, bool], float]:
    """Whether each player that moves has a mask, and a step's seconds."""
    seats = range(len(table.names))
    everyone = {seat: opponent_for("random", table, seat, config)() for seat in seats}
    opponents.seed_each(everyone, 0)
    has_mask, times, turns = dict[int, bool](), [], table.reset(0)
    for number in range(_PROBE_STEPS):
        has_mask |= {seat: turn.mask is not None for seat, turn in turns.items() if turn.moves}
        started = time.perf_counter()
        turns = (
            table.reset(number)
            if table.is_over
            else table.step(opponents.moves_of(everyone, turns))
        )
        times.append(time.perf_counter() - started)
    return has_mask, float(np.median(times))


def _central_state(table: Table) -> tuple[Callable[[Table], np.ndarray], int]:
    table.reset(0)
    with contextlib.suppress(NotImplementedError, AttributeError):
        return seated.own_state, len(seated.own_state(table))
    return seated.everyones_observations, len(seated.everyones_observations(table))


def _policies(given: Any, players: list[str], spaces: dict[int, Any]) -> dict[str, list[int]]:
    """Each one's seats. One that has no name of the user's is called as its first player is."""
    kinds = {seat: str(list(map(tree.to_json, pair))) for seat, pair in spaces.items()}
    if isinstance(given, str):
        alike: dict[Any, list[int]] = {}
        for seat, kind in kinds.items():
            alike.setdefault(kind if given == "auto" else seat, []).append(seat)
        return {players[seats[0]]: seats for seats in alike.values()}
    policies = {
        name: [seat_of(player, players, "policies") for player in _listed(members)]
        for name, members in given.items()
    }
    listed = [seat for seats in policies.values() for seat in seats]
    for seat, player in enumerate(players):
        if listed.count(seat) != (seat in spaces):
            raise ConfigError(
                f"{player} is in {listed.count(seat)} of the policies. Put each player in one "
                "policy, or else among the opponents."
            )
    for name, seats in policies.items():
        if len({kinds[seat] for seat in seats}) != 1:
            raise ConfigError(f"The policy {name} needs players, all with equal spaces. Split it.")
    return policies


def _listed(members: Any) -> tuple[str, ...]:
    members = list(map(str, members)) if isinstance(members, list | tuple) else str(members)
    names: tuple[str, ...] = coerce(members, tuple[str, ...])
    return names
