"""Probing an environment in a process of its own, so that a hang or a crash is a finding."""

import collections
import functools
import os
import pickle
from collections.abc import Iterator
from typing import Any

from trueppo.config import Config
from trueppo.config.settings import PARTS
from trueppo.diagnosis.environment import probe
from trueppo.diagnosis.findings import Finding, ranked
from trueppo.envs.source import EnvLike, EnvSource, resolve
from trueppo.errors import ConfigError
from trueppo.system import machine
from trueppo.system.children import Child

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
    if source.vector is not None:
        raise ConfigError("A check needs one environment, not a vector. Give its id or a factory.")
    heard: dict[str, list[Any]] = collections.defaultdict(list)
    if os.name == "posix":
        for kind, value in _messages(source, config):
            heard[kind].append(value)
    else:  # Windows has no child processes of ours, so a hang goes unnoticed there
        probe.probe(source, config, lambda kind, value: heard[kind].append(value))
    for error in heard["error"]:
        raise error
    return ranked(heard["finding"]), next(iter(heard["facts"]), dict.fromkeys(_FACTS))


def _limit_s(method: str, config: Config) -> float:
    if config.worker_timeout_s != Config().worker_timeout_s:  # the user has said what is slow
        return config.worker_timeout_s or 1e6
    return _BUILD_S if method == "__init__" else _CALL_S


def _hang(method: str, limit_s: float) -> Finding:
    return Finding(
        "hangs",
        "error",
        f"Its {method} gave no answer in {limit_s:g} s.",
        "Look for an endless loop, or a wait for input. If it is only slow, set worker_timeout_s.",
        {"seconds": limit_s},
    )


def _messages(source: EnvSource, config: Config) -> Iterator[tuple[str, Any]]:
    """The probe's findings and facts. If it hangs or dies, that is the last finding."""
    # The user's parts play no role here, and unpickling them would import torch.
    no_parts = {name: getattr(Config(), name) for name in PARTS if callable(getattr(config, name))}
    job = functools.partial(probe.run_as_child, source, config.replace(**no_parts))
    child = Child(job, machine.share(1), output=_STANDARD_ERROR)
    method, limit_s = "import", _START_S
    try:
        while (message := pickle.loads(child.receive(limit_s)))[0] != "done":
            if message[0] == "calling":
                method, limit_s = message[1], _limit_s(message[1], config)
            yield message
    except TimeoutError:
        yield "finding", _hang(method, limit_s)
    except EOFError as how:
        text = f"Its {method} ended the process with {how}."
        cure = "Look for a crash in native code, or a lack of memory."
        yield "finding", Finding("raises", "error", text, cure)
    finally:
        child.end()
