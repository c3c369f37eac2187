"""The one writer of a run folder."""

import contextlib
import dataclasses
import math
import time
import uuid
from pathlib import Path
from typing import Any

from trueppo.errors import Error
from trueppo.runs import folder
from trueppo.runs.logs import Logs, passes
from trueppo.system import machine, storage
from trueppo.system.storage import State
from trueppo.training.agent import Agent
from trueppo.training.trainer import Trainer


class Recorder:
    def __init__(self, path: Path, trainer: Trainer, agent: Agent, info: dict[str, Any]) -> None:
        self.path, self._trainer, self._agent, self._info = path, trainer, agent, info
        self.logs = Logs(path, trainer.config)
        self.latest_is_good = True
        self._saved_at = time.monotonic()
        self._saved_step = trainer.collector.global_step

    def checkpoint_is_due(self) -> bool:
        config, step = self._trainer.config, self._trainer.collector.global_step
        waited = time.monotonic() - self._saved_at >= (config.checkpoint_every_s or math.inf)
        return waited or passes(config.checkpoint_every, self._saved_step, step)

    def checkpoint(self, run_state: State) -> None:
        state = {
            "run": run_state,
            "machine": fingerprint(self._trainer),
            "logs": self.logs.state_dict(),  # synced first, so that they never lag a checkpoint
            "trainer": self._trainer.state_dict(),
        }
        folder.write_checkpoint(self.path, state, self.latest_is_good)
        self.latest_is_good = True
        self._agent.save(self.path / folder.AGENT)
        self._saved_at, self._saved_step = time.monotonic(), self._trainer.collector.global_step

    def set_status(self, status: str, **fields: Any) -> None:
        trainer = self._trainer
        self._info |= {
            "status": status,
            "global_step": self._saved_step,
            **fields,
            **dataclasses.asdict(trainer.choice),
            "workers": trainer.envs.workers,
            "versions": machine.versions(),
            "hardware": machine.hardware(),
        }
        folder.write_info(self.path, self._info)

    def fail(self, error: BaseException) -> None:
        with contextlib.suppress(Error):  # the disk may be the cause
            self.logs.flush()
        with contextlib.suppress(Error):
            interrupted = isinstance(error, KeyboardInterrupt)
            self.set_status("paused" if interrupted else "failed", error=str(error)[-2000:])


def new_info(env_name: str, seed: int | None, init_from: Path | None) -> dict[str, Any]:
    return {
        "format_version": storage.FORMAT_VERSION,
        "id": uuid.uuid4().hex,
        "env": env_name,
        "seed": seed,
        "init_from": init_from and str(init_from.resolve()),
        "status": "running",
        "eval_mean_reward": None,
    }


def fingerprint(trainer: Trainer) -> State:
    """What decides the last bits of a result."""
    versions = {k: v for k, v in machine.versions().items() if k not in ("trueppo", "python")}
    choice = {k: v for k, v in vars(trainer.choice).items() if k != "engine_reason"}
    return {**choice, "cpu": machine.cpu_name(), "cpu_features": machine.cpu_features(), **versions}


def differences(then: State, trainer: Trainer) -> str | None:
    """Why a checkpoint with the fingerprint `then` cannot go on bit for bit, if it cannot."""
    now = fingerprint(trainer)
    changed = [f"{k} was {then[k]} and is {now[k]}" for k in now if then.get(k, now[k]) != now[k]]
    return ", ".join(changed) or None
