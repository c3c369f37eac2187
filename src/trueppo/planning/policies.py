"""Which players of a game share a policy."""

from collections.abc import Sequence
from typing import Any

from trueppo.config import Config
from trueppo.config.coercion import coerce
from trueppo.config.settings import PARTS
from trueppo.envs.description import ALONE, Description
from trueppo.envs.players.table import seat_of
from trueppo.envs.spaces import tree
from trueppo.errors import ConfigError

MOST_ROLES = 256  # each player's observation holds a number for each


def policies_of(env: Description, config: Config) -> dict[str, list[str]]:
    """Each one's players. One that has no name of the user's is called as its first player is."""
    if env.kind != "game":
        return {ALONE: [ALONE]}
    players = list(env.spaces)
    fixed = [players[seat_of(player, players, "opponents")] for player in config.opponents]
    kinds = {p: str(list(map(tree.to_json, env.spaces[p]))) for p in players if p not in fixed}
    if not kinds:
        raise ConfigError("opponents names every player, so none is left to learn. Leave one out.")
    if config.self_play == "pool" and len(kinds) < 2:
        raise ConfigError("self_play pool needs two or more players that learn. Set it to latest.")

    if isinstance(config.policies, str):
        alike: dict[str, list[str]] = {}
        for player, kind in kinds.items():
            alike.setdefault(kind if config.policies == "auto" else player, []).append(player)
        return {members[0]: members for members in alike.values()}

    policies = {
        name: [players[seat_of(player, players, "policies")] for player in _listed(members)]
        for name, members in config.policies.items()
    }
    listed = [player for members in policies.values() for player in members]
    for player in players:
        if listed.count(player) != (player in kinds):
            raise ConfigError(
                f"{player} is in {listed.count(player)} of the policies. Put each player in one "
                "policy, or else among the opponents."
            )
    for name, members in policies.items():
        if len({kinds[player] for player in members}) != 1:
            raise ConfigError(f"The policy {name} needs players, all with equal spaces. Split it.")
    return policies


def roles_of(players: Sequence[str], config: Config) -> int:
    """How many players a policy tells apart. An encoder of the user's expects no further input."""
    is_told = config.observe_player and config.encoder in PARTS["encoder"]
    return len(players) if is_told and 1 < len(players) <= MOST_ROLES else 0


def _listed(members: Any) -> tuple[str, ...]:
    members = list(map(str, members)) if isinstance(members, list | tuple) else str(members)
    names: tuple[str, ...] = coerce(members, tuple[str, ...])
    return names
