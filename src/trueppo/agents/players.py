"""The trained players of a game, and their one file."""

import contextlib
import copy
import os
import secrets
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from trueppo.agents.agent import Agent, agent_from, state_of_agent
from trueppo.errors import ConfigError, suggest
from trueppo.system import storage
from trueppo.system.storage import State


class Agents(Mapping[str, Agent]):
    """An ordinary `Agent` for each player that learns. Those of one policy share their weights."""

    _set_aside: Callable[..., contextlib.AbstractContextManager[object]] = contextlib.nullcontext

    def __init__(self, by_policy: Mapping[str, Agent], policies: Mapping[str, list[str]]) -> None:
        self.policies = {name: list(players) for name, players in policies.items()}
        # Each has a copy of its own, for the memory and frames of its own decisions.
        self._agents = {p: copy.copy(by_policy[name]) for name in policies for p in policies[name]}
        for players in policies.values():
            for role, player in enumerate(players):
                self._agents[player]._role = role
                self._agents[player].reset(secrets.randbits(63))
        self._first = next(iter(self._agents.values()))
        self.players, self.config = list(self._agents), self._first.config

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_set_aside": contextlib.nullcontext}

    def __getitem__(self, player: Any) -> Agent:
        if str(player) not in self._agents:
            raise NoSuchPlayer(f"{player!r} has no agent. {suggest(str(player), self.players)}")
        return self._agents[str(player)]

    def __iter__(self) -> Iterator[str]:
        return iter(self._agents)

    def __len__(self) -> int:
        return len(self._agents)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(Agent, name):
            raise AttributeError(name)
        raise NotOnePlayer(
            f"These are a game's agents. Pick one, as in [{self.players[0]!r}].{name}."
        )

    def reset(self, seed: int | None = None) -> None:
        """Start a new game for every player."""
        for number, agent in enumerate(self._agents.values()):
            agent.reset(None if seed is None else seed + number)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write all of them to one safetensors file."""
        storage.write_atomically(Path(path), storage.encode_state("agent", state_of_agents(self)))


class NoSuchPlayer(ConfigError, KeyError):
    __str__ = ConfigError.__str__  # a KeyError's would quote the message


class NotOnePlayer(ConfigError, AttributeError):
    pass


def state_of_agents(agents: Agents) -> State:
    states = {name: state_of_agent(agents[players[0]]) for name, players in agents.policies.items()}
    first = next(iter(states.values()))
    shared = {"env": first["env"], "settings": first["settings"]}
    return shared | {"players": agents.policies, "policies": states}


def agents_from(state: State, path: Path, **handed_in: Any) -> Agent | Agents:
    if "players" not in state:
        return agent_from(state, path, **handed_in)
    states = state["policies"]
    by_policy = {name: agent_from(one, path, **handed_in) for name, one in states.items()}
    return Agents(by_policy, state["players"])
