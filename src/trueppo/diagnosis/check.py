"""Probing an environment in a process of its own, so that a hang or a crash is a finding."""

import collections
import contextlib
import functools
import os
import pickle
import sys
from collections.abc import Callable, Iterator
from typing import Any

from trueppo.config import Config
from trueppo.config.settings import PARTS, SETTINGS
from trueppo.diagnosis.environment import atari_wrappers, repeatability
from trueppo.diagnosis.environment.batched import BatchedPlayer
from trueppo.diagnosis.environment.games import GamePlay
from trueppo.diagnosis.environment.player import Broken, Player, calling
from trueppo.diagnosis.environment.random_play import RandomPlay
from trueppo.diagnosis.findings import Finding, ranked, report
from trueppo.envs.source import EnvLike, EnvSource, resolve
from trueppo.envs.vector.foreign import is_in_use
from trueppo.errors import ConfigError, Error
from trueppo.system import machine
from trueppo.system.children import Child

Send = Callable[[str, Any], None]
_CALL_S, _BUILD_S, _START_S = 5.0, 20.0, 120.0
_STANDARD_ERROR = 2  # where the environment's prints go, away from a JSON result
_FACTS = ("steps", "episodes", "random_score", "random_score_std", "steps_per_s")


def check(env: EnvLike, *, preset: str | None = None, **settings: Any) -> dict[str, Any]:
    """Play `env` at random for some seconds. Returns what `trueppo check --json` prints.

    The settings are those that it would be trained with.
    """
    source = resolve(env)
    findings, facts = examine(source, Config.from_preset(preset or source.preset, **settings))
    return {"env": source.name, "findings": [finding.as_dict() for finding in findings], **facts}


def examine(source: EnvSource, config: Config) -> tuple[list[Finding], dict[str, Any]]:
    if source.vector is not None and is_in_use(source.vector):
        raise ConfigError("A run is training in this vector environment. Check another, or later.")
    heard: dict[str, list[Any]] = collections.defaultdict(list)
    if os.name == "posix" and source.vector is None:
        for kind, value in _messages(source, config):
            heard[kind].append(value)
    else:  # No child process on Windows, or for a ready simulator. A hang goes unnoticed.
        probe(source, config, lambda kind, value: heard[kind].append(value))
    for error in heard["error"]:
        raise error
    return ranked(heard["finding"]), next(iter(heard["facts"]), dict.fromkeys(_FACTS))


def _limit_s(method: str, config: Config) -> float:
    if (
        config.worker_timeout_s != SETTINGS["worker_timeout_s"].default
    ):  # the user has said what is slow
        return config.worker_timeout_s or 1e6
    return _BUILD_S if method == "__init__" else _CALL_S


def _messages(source: EnvSource, config: Config) -> Iterator[tuple[str, Any]]:
    """The probe's findings and facts. If it hangs or dies, that is the last finding."""
    # The user's parts play no role here, and unpickling them would import torch.
    no_parts = {name: SETTINGS[name].default for name in PARTS if callable(getattr(config, name))}
    job = functools.partial(_probe_as_child, source, config.replace(**no_parts, opponents={}))
    child = Child(job, machine.share(1), output=_STANDARD_ERROR)
    method, limit_s = "import", _START_S
    try:
        while (message := pickle.loads(child.receive(limit_s)))[0] != "done":
            if message[0] == "calling":
                method, limit_s = message[1], _limit_s(message[1], config)
            else:
                yield message
    except TimeoutError:
        yield "finding", report("hangs", method=method, seconds=limit_s)
    except EOFError as how:
        yield "finding", report("raises.died", method=method, how=how)
    finally:
        child.end()


def probe(source: EnvSource, config: Config, send: Send) -> None:
    """What happens is told as it happens, in (kind, value) messages."""
    players: list[Player] = []
    announce = functools.partial(send, "calling")

    def fresh() -> Player:
        players.append(Player(source, config, announce))
        return players[-1]

    def tell(findings: Any) -> None:
        for finding in findings:
            send("finding", finding)

    def play_at_random(player: Player | BatchedPlayer) -> None:
        play = RandomPlay(player, config)
        play.play(first_seed=0)
        send("facts", play.facts())
        tell(play.findings())

    # With num_envs 1 it may be a device, or a port, that cannot be opened twice.
    may_copy = config.num_envs > 1 or source.spec is not None
    try:
        with calling("__init__", announce):
            source = source.examined(config.env_kwargs)
        if source.players:
            (game := GamePlay(source, config, announce)).play()
            send("facts", game.facts())
            tell(game.findings())
            return
        if source.vector is not None:
            with contextlib.closing(BatchedPlayer(source, config, announce)) as copies:
                play_at_random(copies)
                tell(copies.findings())
            return
        player = fresh()
        first = repeatability.trace(player)
        play_at_random(player)
        tell(atari_wrappers.findings(player))
        tell(repeatability.findings(first, player, fresh if may_copy else None))
        for player in players:
            player.close()
    except Broken as broken:
        send("finding", broken.finding)


def _probe_as_child(source: EnvSource, config: Config, connection: Any) -> None:
    try:
        probe(source, config, lambda kind, value: connection.send((kind, value)))
    except Error as error:
        connection.send(("error", error))
    sys.stdout.flush()
    connection.send(("done", None))
