"""A run's checkpoints, and its status in `info.json`."""

import contextlib
import dataclasses
import math
import time
import uuid
from typing import Any

from trueppo.errors import Error
from trueppo.runs import folder
from trueppo.runs.sinks import Sink, passes
from trueppo.system import machine, storage
from trueppo.system.storage import State
from trueppo.training.start import Start
from trueppo.training.trainer import Trainer


class Clocks:
    """Seconds over all of a run's starts."""

    def __init__(self, training_s: float = 0.0, total_s: float = 0.0) -> None:
        self.training_s, self._zero = training_s, time.monotonic() - total_s

    @property
    def total_s(self) -> float:
        return time.monotonic() - self._zero


@dataclasses.dataclass
class Recorder:
    place: folder.Place
    trainer: Trainer
    agent: Any
    sinks: list[Sink]
    clocks: Clocks
    info: dict[str, Any]
    recipe: dict[str, Any]
    latest_is_good: bool = True  # else the next checkpoint must not push out the previous one

    def __post_init__(self) -> None:
        self._saved_at, self._saved_step = time.monotonic(), self.trainer.progress.global_step

    def checkpoint_is_due(self) -> bool:
        config, step = self.trainer.config, self.trainer.progress.global_step
        waited = time.monotonic() - self._saved_at >= (config.checkpoint_every_s or math.inf)
        return waited or passes(config.checkpoint_every, self._saved_step, step)

    def save(self, status: str, of_trainer: State, adjustments: State) -> None:
        state = {
            "run": {"training_s": self.clocks.training_s, "total_s": self.clocks.total_s},
            "recipe": self.recipe,
            "adjustments": adjustments,
            "changes": self.info["changes"],
            "machine": machine_state(self.trainer),
            "logs": self._sync_sinks(),  # first, so that no log lags behind a checkpoint
            "trainer": of_trainer,
        }
        folder.write_checkpoint(self.place.checked(), state, self.latest_is_good)
        self.agent.save(self.place.checked() / folder.AGENT)
        self._saved_at, self._saved_step = time.monotonic(), self.trainer.progress.global_step
        self.latest_is_good = True
        self.set_status(status)

    def _sync_sinks(self) -> State:
        self.place.checked()
        return {key: value for sink in self.sinks for key, value in sink.state_dict().items()}

    def set_status(self, status: str, **fields: Any) -> None:
        self.info |= {
            "status": status,
            "global_step": self._saved_step,
            **fields,
            "training_time_h": self.clocks.training_s / 3600,
            "total_time_h": self.clocks.total_s / 3600,
            **dataclasses.asdict(self.trainer.learners[0].choice),
            "workers": self.trainer.collector.envs.workers,
            "versions": machine.versions(),
            "hardware": machine.hardware() | {"gpu": self.trainer.learners[0].choice.gpu_name},
        }
        folder.write_info(self.place.checked(), self.info)

    def fail(self, status: str, error: BaseException) -> None:
        with contextlib.suppress(Error):  # the disk may be the cause
            self._sync_sinks()
        with contextlib.suppress(Error):
            self.set_status(status, error=str(error)[-2000:])


def new_info(recipe: dict[str, Any], start: Start | None) -> dict[str, Any]:
    return {
        "format_version": storage.FORMAT_VERSION,
        "id": uuid.uuid4().hex,
        "env": recipe["settings"]["env"],
        "seed": recipe["settings"]["seed"],
        "init_from": start and start.name,
        "checksums": recipe["checksums"] | ({"init_from": start.checksum} if start else {}),
        "changes": [],
        "status": "running",
        "eval_mean_reward": None,
    }


def machine_state(trainer: Trainer) -> State:
    """What decides the last bits of a result."""
    versions = {k: v for k, v in machine.versions().items() if k not in ("trueppo", "python")}
    choice = {k: v for k, v in vars(trainer.learners[0].choice).items() if k != "engine_reason"}
    choice |= {"gpu": trainer.learners[0].choice.gpu_name}
    return {**choice, "cpu": machine.cpu_name(), "cpu_features": machine.cpu_features(), **versions}


def differences(then: State, trainer: Trainer) -> str | None:
    """Why a checkpoint made on the machine `then` cannot go on bit for bit, if it cannot."""
    now = machine_state(trainer)
    if now["engine"] == "compiled":
        del now["threads"]
    changed = [f"{k} was {then[k]} and is {now[k]}" for k in now if then.get(k, now[k]) != now[k]]
    return ", ".join(changed) or None
