"""Probing an environment in a process of its own, so that a hang or a crash is a finding."""

import collections
import contextlib
import dataclasses
import functools
import inspect
import logging
import math
import numbers
import os
import pickle
import sys
import sysconfig
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from trueppo.config import Config
from trueppo.config.settings import PARTS, SETTINGS, added_up
from trueppo.diagnosis.environment import atari_wrappers, repeatability
from trueppo.diagnosis.environment.batched import BatchedPlayer
from trueppo.diagnosis.environment.games import GamePlay
from trueppo.diagnosis.environment.player import Broken, Player, calling
from trueppo.diagnosis.environment.random_play import RandomPlay
from trueppo.diagnosis.findings import Finding, ranked, report
from trueppo.diagnosis.task.lab import Lab
from trueppo.diagnosis.task.probes import Conclusion, Probes, untested
from trueppo.envs.contract import PreparedEnv
from trueppo.envs.description import Specimen
from trueppo.envs.source import EnvLike, EnvSource, resolve
from trueppo.envs.spaces.layouts import require_same_meaning
from trueppo.envs.vector.foreign import is_in_use
from trueppo.errors import ConfigError, Error
from trueppo.planning import effects
from trueppo.planning.given import Given
from trueppo.planning.values import settle
from trueppo.system import machine, usercode
from trueppo.system.children import Child

log = logging.getLogger(__name__)
Send = Callable[[str, Any], None]
_CALL_S, _BUILD_S, _START_S = 5.0, 20.0, 120.0
_OUR_OWN = "examination"  # in place of a method, while none of the environment's runs
_STANDARD_ERROR = 2  # where the environment's prints go, away from a JSON result
_FACTS = ("steps", "episodes", "random_score", "random_score_std", "steps_per_s")
_CHECK_S, _DIAGNOSE_S = 5.0, 22.0  # from the start, by when the experiments on a task end
_LEAST_S, _QUIET_S = 1.5, 0.2  # for those experiments; between two messages that name one method
INTERFACE = "spaces, values and masks in random play, and whether seeds repeat"
BEHAVIOUR = "what the agent does"


class Trained(NamedTuple):
    """An agent to watch. It is loaded where the environment runs."""

    path: Path
    handed_in: dict[str, Any]


class Examination(NamedTuple):
    findings: list[Finding]
    facts: dict[str, Any]
    task: Conclusion
    shows_time: bool


def check(
    env: EnvLike, *, preset: str | None = None, seconds: float | None = None, **settings: Any
) -> dict[str, Any]:
    """Play `env` at random for some seconds. Returns what `trueppo check --json` prints.

    The settings are those that it would be trained with. The experiments on the task may
    take up to `seconds`, or 5.
    """
    return checked(resolve(env), Given(preset, options=settings), seconds)


def checked(source: EnvSource, given: Given, seconds: float | None) -> dict[str, Any]:
    findings, facts, task, _ = examine(source, given, seconds)
    result = {"env": source.name, "findings": [finding.as_dict() for finding in findings], **facts}
    return result | {"checked": task.checked, "unchecked": task.unchecked}


def examine(
    source: EnvSource, given: Given, seconds: float | None, trained: Trained | None = None
) -> Examination:
    if seconds is None:
        seconds = _CHECK_S if trained is None else _DIAGNOSE_S
    elif not (isinstance(seconds, numbers.Real) and 0 < float(seconds) < math.inf):
        raise ConfigError(f"seconds is {seconds!r}. Give a number above 0, such as 60.")
    if source.simulator is not None and is_in_use(source.simulator):
        raise ConfigError("A run is training in this vector environment. Check another, or later.")
    heard: dict[str, list[Any]] = collections.defaultdict(list)
    if os.name == "posix" and source.simulator is None:
        for kind, value in _messages(source, given, seconds, trained):
            heard[kind].append(value)
    else:  # No child process on Windows, or for a ready simulator. A hang goes unnoticed.
        probe(source, given, seconds, lambda kind, value: heard[kind].append(value), trained)
    for error in heard["error"]:
        raise error
    for note in heard["note"]:
        log.warning(note)
    facts = next(iter(heard["facts"]), dict.fromkeys(_FACTS))
    task = next(iter(heard["task"]), untested("an error came first"))
    # Where no action acts, or none is paid for itself, the experiments only find its symptoms.
    is_known = any(f.code in ("actions-ignored", "shared-reward") for f in heard["finding"])
    findings = ranked([*heard["finding"], *(() if is_known else task.findings)])
    return Examination(findings, facts, task, any(heard["shows_time"]))


def _limit_s(method: str, given: Given) -> float:
    if method == _OUR_OWN:
        return _START_S
    usual = SETTINGS["worker_timeout_s"].default
    if (limit_s := given.value("worker_timeout_s", usual)) != usual:  # the user knows what is slow
        return float(limit_s or 1e6)
    return _BUILD_S if method == "__init__" else _CALL_S


def _messages(
    source: EnvSource, given: Given, seconds: float, trained: Trained | None
) -> Iterator[tuple[str, Any]]:
    """The probe's findings and facts. If it hangs or dies, that is the last finding."""
    job = functools.partial(_probe_as_child, source, _without_objects(given), seconds, trained)
    child = Child(job, machine.share(1), output=_STANDARD_ERROR)
    method, limit_s = "import", _START_S
    try:
        while (message := pickle.loads(child.receive(limit_s)))[0] != "done":
            if message[0] == "calling":
                method, limit_s = message[1], _limit_s(message[1], given)
            else:
                yield message
    except TimeoutError:
        yield "finding", report("hangs", method=method, seconds=limit_s)
    except EOFError as how:
        yield "finding", report("raises.died", method=method, how=how)
    finally:
        child.end()


def _without_objects(given: Given) -> Given:
    """Names stand for the user's parts and opponents. Unpickling those would import torch."""
    options = added_up(given.file, given.options)
    names: dict[str, Any] = {
        n: usercode.placeholder(options[n]) for n in PARTS if callable(options.get(n))
    }
    if "opponents" in options:
        names["opponents"] = dict.fromkeys(given.value("opponents", {}), "random")
    return given.with_options(**names, eval_opponent=None)


class _Announcer:
    """A message for every step would take longer than most steps do."""

    def __init__(self, send: Send) -> None:
        self._send, self._method, self._said_at = send, "", 0.0

    def __call__(self, method: str) -> None:
        if method != self._method or time.monotonic() > self._said_at + _QUIET_S:
            self._send("calling", method)
            self._method, self._said_at = method, time.monotonic()


def probe(
    source: EnvSource, given: Given, seconds: float, send: Send, trained: Trained | None
) -> None:
    """What happens is told as it happens, in (kind, value) messages."""
    deadline = time.monotonic() + seconds
    try:
        with calling("__init__", _Announcer(send)):
            specimen = Specimen(source, given.to_build_with())
        with specimen:
            config = settle(specimen.description, given)
            on_task = functools.partial(_on_task, specimen, config, trained, deadline, send)
            for finding in _findings(specimen, config, send, on_task):
                send("finding", finding)
        for note in effects.notes_on(specimen.description, given, config):
            send("note", note)
    except Broken as broken:
        send("finding", broken.finding)


def _on_task(
    specimen: Specimen,
    config: Config,
    trained: Trained | None,
    deadline: float,
    send: Send,
    player: Player | BatchedPlayer | None,
) -> None:
    send("calling", _OUR_OWN)
    agent, obstacles = _loaded(trained, specimen)
    if player is None:
        task = untested("a game has several players")
    elif isinstance(player.env, PreparedEnv):
        task = untested("an Atari game is taken to be sound")
    elif specimen.vector is None and not specimen.description.may_open_twice(config):
        task = untested("with num_envs 1 it may be hardware (if not, give --num-envs 2)")
    else:
        deadline = max(deadline, time.monotonic() + _LEAST_S)
        task = Probes(Lab(player), config, deadline, agent).conclusion()
    if trained is not None and not task.behaviour:
        reasons = [*obstacles, *(item.partition(": ")[2] for item in task.unchecked), "it is slow"]
        task.unchecked.append(f"{BEHAVIOUR}: {reasons[0]}")
    if _is_installed(specimen.source):
        task.findings[:] = [
            dataclasses.replace(finding, severity="note", is_hunch=False)
            for finding in task.findings
        ]
    send("task", task._replace(checked=[INTERFACE, *task.checked]))


def _loaded(trained: Trained | None, specimen: Specimen) -> tuple[Any, list[str]]:
    """The agent, or why it cannot be watched."""
    env = specimen.description
    if trained is None or env.kind == "atari":
        return None, []
    from trueppo.runs import agent_files  # with torch, which a check can spare

    try:
        agent: Any = agent_files.load(trained.path, **trained.handed_in)
    except Error as error:
        return None, [str(error).rstrip(".")]
    if isinstance(agent, Mapping) != (env.kind == "game"):
        raise ConfigError(f"Of the run and {env.name}, only one is a game. Name the run's own.")
    if env.kind != "game":
        require_same_meaning(agent._meaning(), env.layouts(agent.config).meaning(), env.name)
    return agent, []


def _is_installed(source: EnvSource) -> bool:
    """A package's task, by its id, is as its authors meant it, and not the user's to correct."""
    module = source.spec and inspect.getmodule(source.code())
    file = Path(getattr(module, "__file__", None) or "")
    return file.is_relative_to(sysconfig.get_path("purelib"))


def _findings(
    specimen: Specimen,
    config: Config,
    send: Send,
    on_task: Callable[[Player | BatchedPlayer | None], None],
) -> Iterator[Finding]:
    env, announce = specimen.description, _Announcer(send)
    players: list[Player] = []

    def fresh() -> Player:
        players.append(Player(specimen, config, announce))
        return players[-1]

    def at_random(player: Player | BatchedPlayer) -> Iterator[Finding]:
        play = RandomPlay(player, config)
        play.play(first_seed=0)
        send("facts", play.facts())
        send("shows_time", play.shows_time)
        yield from play.findings()

    for action, name in list(env.likely_pointers.items())[:1]:
        yield report(
            "looks-like-pointer", {"pointers": dict(env.likely_pointers)}, action=action, set=name
        )
    if env.kind == "game":
        (game := GamePlay(specimen, config, announce)).play()
        send("facts", game.facts())
        yield from game.findings()
        on_task(None)
    elif specimen.vector is not None:
        with contextlib.closing(BatchedPlayer(specimen, config, announce)) as copies:
            yield from at_random(copies)
            yield from copies.findings()
            on_task(copies)
    else:
        if env.may_open_twice(config) and not env.is_published:
            specimen.close()  # describing it may have reset it, so it is no longer new
        first = repeatability.trace(player := fresh())
        yield from at_random(player)
        yield from atari_wrappers.findings(player)
        yield from repeatability.findings(
            first, player, fresh if env.may_open_twice(config) else None
        )
        on_task(player)
        for player in players:
            player.close()


def _probe_as_child(
    source: EnvSource, given: Given, seconds: float, trained: Trained | None, connection: Any
) -> None:
    try:
        probe(source, given, seconds, lambda kind, value: connection.send((kind, value)), trained)
    except Error as error:
        connection.send(("error", error))
    sys.stdout.flush()
    connection.send(("done", None))
