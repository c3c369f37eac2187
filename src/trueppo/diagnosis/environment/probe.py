"""Probing an environment. What happens is told as it happens, in (kind, value) messages."""

import sys
import time
from collections.abc import Callable
from typing import Any

from trueppo.config import Config
from trueppo.diagnosis.environment import atari_wrappers, repeatability
from trueppo.diagnosis.environment.player import Broken, Player
from trueppo.diagnosis.environment.random_play import RandomPlay
from trueppo.envs.source import EnvSource
from trueppo.errors import Error

Send = Callable[[str, Any], None]
_PULSE_S = 0.05


class _Pulse:
    """Tells which of the environment's methods is running, and that it is not the same call."""

    def __init__(self, send: Send) -> None:
        self._send, self._method, self._at = send, "", 0.0

    def __call__(self, method: str) -> None:
        if method != self._method or time.monotonic() - self._at > _PULSE_S:
            self._method, self._at = method, time.monotonic()
            self._send("calling", method)


def probe(source: EnvSource, config: Config, send: Send) -> None:
    pulse, players = _Pulse(send), list[Player]()

    def fresh() -> Player:
        players.append(Player(source, config, pulse))
        return players[-1]

    def report(findings: Any) -> None:
        for finding in findings:
            send("finding", finding)

    # With num_envs 1 it may be a device, or a port, that cannot be opened twice.
    may_copy = config.num_envs > 1 or source.spec is not None
    try:
        player = fresh()
        first = repeatability.trace(player)
        play = RandomPlay(player, config)
        play.play(first_seed=0)
        send("facts", play.facts())
        report(play.findings())
        report(atari_wrappers.findings(player))
        report(repeatability.findings(first, player, fresh if may_copy else None))
        for player in players:
            player.close()
    except Broken as broken:
        send("finding", broken.finding)


def run_as_child(source: EnvSource, config: Config, connection: Any) -> None:
    try:
        probe(source, config, lambda kind, value: connection.send((kind, value)))
    except Error as error:
        connection.send(("error", error))
    sys.stdout.flush()
    connection.send(("done", None))
