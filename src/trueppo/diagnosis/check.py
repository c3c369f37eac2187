"""Probing an environment in a process of its own, so that a hang or a crash is a finding."""

import contextlib
import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator
from typing import IO, Any

import cloudpickle

from trueppo.config import Config
from trueppo.diagnosis.environment import probe
from trueppo.diagnosis.findings import Finding, ranked
from trueppo.envs.source import EnvLike, EnvSource, resolve
from trueppo.envs.vector.workers import how_it_ended, without_torch
from trueppo.errors import ConfigError
from trueppo.system import machine

_CALL_S, _BUILD_S, _START_S = 5.0, 20.0, 120.0
_FACTS = ("steps", "episodes", "random_score", "random_score_std", "steps_per_s")


def check(env: EnvLike, *, preset: str | None = None, **settings: Any) -> dict[str, Any]:
    """Play `env` at random for some seconds. Returns what `trueppo check --json` prints.

    The settings are those that it would be trained with.
    """
    source = resolve(env)
    findings, facts = examine(source, Config.from_preset(preset or source.preset, **settings))
    return {"env": source.name, "findings": [each.as_dict() for each in findings], **facts}


def examine(source: EnvSource, config: Config) -> tuple[list[Finding], dict[str, Any]]:
    findings, facts = list[Finding](), dict.fromkeys(_FACTS)
    method, limit_s = "", _START_S
    with _probing(source, config) as (process, messages):
        while True:
            try:
                kind, value = messages.get(timeout=limit_s)
            except queue.Empty:
                return ranked([*findings, _hang(method, limit_s)]), facts
            match kind:
                case "calling":
                    method, limit_s = value, _limit_s(value, config)
                case "finding":
                    findings.append(value)
                case "facts":
                    facts = value
                case "error":
                    raise value
                case "died":
                    return ranked([*findings, _death(method, process.wait())]), facts
                case "done":
                    return ranked(findings), facts


def _limit_s(method: str, config: Config) -> float:
    if config.worker_timeout_s != Config().worker_timeout_s:  # the user has said what is slow
        return config.worker_timeout_s or threading.TIMEOUT_MAX
    return _BUILD_S if method == "__init__" else _CALL_S


def _hang(method: str, limit_s: float) -> Finding:
    return Finding(
        "hangs",
        "error",
        f"Its {method or 'import'} gave no answer in {limit_s:g} s.",
        "Look for an endless loop, or a wait for input. If it is only slow, set worker_timeout_s.",
        {"seconds": limit_s},
    )


def _death(method: str, status: int) -> Finding:
    return Finding(
        "raises",
        "error",
        f"Its {method or 'import'} ended the process with {how_it_ended(status)}.",
        "Look for a crash in native code, or a lack of memory.",
    )


@contextlib.contextmanager
def _probing(
    source: EnvSource, config: Config
) -> Iterator[tuple["subprocess.Popen[bytes]", "queue.Queue[tuple[str, Any]]"]]:
    if source.vector is not None:
        raise ConfigError("A check needs one environment, not a vector. Give its id or a factory.")
    try:
        job = cloudpickle.dumps((source, without_torch(config)))
    except Exception as error:
        raise ConfigError(
            f"The environment cannot be sent to the process that checks it: {error}. Build what "
            "it needs inside its factory."
        ) from None
    messages: queue.Queue[tuple[str, Any]] = queue.Queue()
    with subprocess.Popen(
        [sys.executable, "-P", "-m", probe.__name__],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        start_new_session=True,
        env={**os.environ, **machine.share(1), **machine.import_path()},
    ) as process:
        assert process.stdin is not None
        reader = threading.Thread(target=_read, args=(process.stdout, messages), daemon=True)
        reader.start()
        try:
            pickle.dump(job, process.stdin)
            process.stdin.flush()
            yield process, messages
        finally:
            if os.name == "posix":  # with any process that the environment started
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.killpg(process.pid, signal.SIGKILL)
            process.kill()
            reader.join(_CALL_S)


def _read(pipe: IO[bytes], messages: "queue.Queue[tuple[str, Any]]") -> None:
    with contextlib.suppress(EOFError, OSError, ValueError, pickle.UnpicklingError):
        while True:
            messages.put(pickle.load(pipe))
    messages.put(("died", None))
