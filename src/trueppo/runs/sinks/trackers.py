"""MLflow and Weights & Biases. Each runs on a thread of its own, so it can never stop a run."""

import contextlib
import logging
import math
import os
import queue
import re
import tempfile
import threading
import time
import zlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from trueppo.errors import require
from trueppo.runs import folder
from trueppo.runs.sinks.events import Scalars
from trueppo.system.storage import State

log = logging.getLogger(__name__)

_PATIENCE_S, _MOST_WAITING = 60.0, 10_000
_LONGEST_VALUE, _LONGEST_NAME = 500, 240
_ID_TAG = "trueppo.id"


class _Mlflow:
    """It finds the store, and the experiment, by MLflow's own environment variables."""

    def __init__(
        self, mlflow: Any, run_id: str, name: str, settings: State, _: Path | None
    ) -> None:
        self._entities, self._client = mlflow.entities, (client := mlflow.MlflowClient())
        title = os.environ.get("MLFLOW_EXPERIMENT_NAME")
        experiment = None if title else os.environ.get("MLFLOW_EXPERIMENT_ID")
        if not experiment:
            with contextlib.suppress(mlflow.MlflowException):  # it exists already
                client.create_experiment(title or "trueppo")
            experiment = client.get_experiment_by_name(title or "trueppo").experiment_id
        self._names: dict[str, str] = {}
        earlier = client.search_runs([experiment], f"tags.`{_ID_TAG}` = '{run_id}'")
        run = (
            earlier[0]
            if earlier
            else client.create_run(experiment, tags={_ID_TAG: run_id}, run_name=name)
        )
        self._id, known = run.info.run_id, run.data.params
        # A killed run has logged past its checkpoint, and will now repeat those steps.
        self._logged_to = run.data.metrics.get("global_step", -1)
        texts = {key: str(value)[:_LONGEST_VALUE] for key, value in settings.items()}
        new = [self._entities.Param(key, text) for key, text in texts.items() if key not in known]
        # MLflow lets no parameter change, so one that a resume has changed is a tag.
        changed = [
            self._entities.RunTag(k, text)
            for k, text in texts.items()
            if known.get(k, text) != text
        ]
        client.log_batch(self._id, params=new, tags=changed)
        client.update_run(self._id, "RUNNING")

    def log(self, step: int, values: Mapping[str, float]) -> None:
        if step > self._logged_to:
            now, row = int(time.time() * 1000), {**values, "global_step": step}
            metrics = [self._entities.Metric(self._name(k), v, now, step) for k, v in row.items()]
            self._client.log_batch(self._id, metrics)

    def _name(self, column: str) -> str:
        """MLflow refuses a whole batch for one name that is long, or is no normal path."""
        if column not in self._names:
            parts = re.sub(r"[^\w./-]", "_", column).split("/")
            name = "/".join(re.sub(r"^\.+|^$", "_", part) for part in parts)[:_LONGEST_NAME]
            name = re.sub(r"[/.]$", "_", name)
            is_taken = name != column and name in self._names.values()
            self._names[column] = (
                f"{name}_{zlib.crc32(ascii(column).encode()):08x}" if is_taken else name
            )
        return self._names[column]

    def end(self, status: str, agent: Path | None) -> None:
        if agent is not None:
            self._client.log_artifact(self._id, str(agent))
        self._client.set_terminated(
            self._id, {"done": "FINISHED", "failed": "FAILED"}.get(status, "KILLED")
        )


class _Wandb:
    def __init__(
        self, wandb: Any, run_id: str, name: str, settings: State, path: Path | None
    ) -> None:
        options = {
            "id": run_id,
            "name": name,
            "resume": "allow",
            "reinit": "create_new",
            "dir": path,
        }
        options |= {"project": os.environ.get("WANDB_PROJECT", "trueppo")}
        self._run = wandb.init(**options, settings=wandb.Settings(console="off", quiet=True))
        self._run.config.update(settings, allow_val_change=True)
        self._run.define_metric("*", step_metric="global_step")

    def log(self, step: int, values: Mapping[str, float]) -> None:
        self._run.log({**values, "global_step": step})

    def end(self, status: str, agent: Path | None) -> None:
        if agent is not None:
            self._run.log_artifact(agent, name=f"agent-{self._run.id}", type="model")
        self._run.finish(exit_code=int(status == "failed"))


_SERVICES = {"mlflow": _Mlflow, "wandb": _Wandb}


class Tracker(Scalars):
    def __init__(
        self, kind: str, agent: Any, run_id: str, settings: State, path: Path | None
    ) -> None:
        super().__init__(agent.config)
        self._kind, self._agent, self._has_failed = kind, agent, False
        name = path.name if path else f"{settings['env']}-{settings['seed']}"
        self._start = (require(kind, kind), run_id, name, settings, path)
        self._calls: queue.Queue[Callable[[Any], None] | None] = queue.Queue()
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    def _serve(self) -> None:
        service = None
        while True:
            call = self._calls.get()
            try:
                service = service or _SERVICES[self._kind](*self._start)
                if call is not None:
                    call(service)
            except Exception as error:  # the next call tries again
                self._complain(f"failed ({error!r:.300})")
            if call is None:
                return

    def _complain(self, how: str) -> None:
        if not self._has_failed:
            self._has_failed = True
            log.warning(
                f"The tracker {self._kind} {how}. Training goes on, and its own logs are whole."
            )

    def scalars(self, step: int, values: Mapping[str, float]) -> None:
        known = {name: float(value) for name, value in values.items() if math.isfinite(value)}
        if self._calls.qsize() < _MOST_WAITING:
            self._calls.put(lambda service: service.log(step, known))

    def close(self, status: str) -> None:
        with tempfile.TemporaryDirectory() as scratch:
            agent = Path(scratch, folder.AGENT) if status == "done" else None
            if agent is not None:
                self._agent.save(agent)
            self._calls.put(lambda service: service.end(status, agent))
            self._calls.put(None)
            self._thread.join(_PATIENCE_S)
        if self._thread.is_alive():
            self._complain(f"has given no answer in {_PATIENCE_S:g} s")
