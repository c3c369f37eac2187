"""A trainer with its environments, its evaluations and, if wanted, its run folder."""

import contextlib
import dataclasses
import logging
import os
import secrets
import time
from collections.abc import Iterator
from pathlib import Path
from types import MappingProxyType
from typing import Any, Self

from trueppo.config import Config
from trueppo.diagnosis.training.live import Watch
from trueppo.envs.build import build_envs
from trueppo.envs.contract import EnvHandle
from trueppo.envs.source import EnvLike, EnvSource, resolve
from trueppo.errors import ConfigError, Interrupted
from trueppo.runs import folder, recorder, reopening
from trueppo.runs.logs import passes
from trueppo.runs.reading import own
from trueppo.runs.reading.history import History
from trueppo.runs.signals import StopRequest
from trueppo.system import storage
from trueppo.training.agent import Agent, load_weights
from trueppo.training.evaluation import Evaluation, evaluate_model
from trueppo.training.streams import Streams
from trueppo.training.trainer import Iteration, Trainer

log = logging.getLogger(__name__)
PathLike = str | os.PathLike[str]


class Run:
    """Iterate it to train. Leaving its `with` block early saves it and leaves it paused.

    `env` is an id, a factory or a Gymnasium vector environment. Without `out` nothing is
    written. `init_from` names an agent whose weights and normalisers to start from.
    """

    _recorder: recorder.Recorder | None
    _watch: Watch

    def __init__(
        self,
        env: EnvLike,
        config: Config | None = None,
        out: PathLike | None = None,
        *,
        init_from: PathLike | None = None,
    ) -> None:
        source = resolve(env)
        self.path = None if out is None else Path(out).expanduser()
        if self.path is not None:
            folder.refuse_overwrite(self.path)
        with contextlib.ExitStack() as self._resources:
            self._build(source, _completed(config or Config.from_preset(source.preset), source))
            file = None if init_from is None else folder.agent_file(init_from)
            if file is not None:
                load_weights(self._trainer.model, storage.read_state(file, "agent"), file)
            precision = self._trainer.choice.precision
            self._watch = Watch(History(source.name, {}, {}, {}, self.config, precision, not file))
            if self.path is not None:
                self._resources.callback(folder.lock(self.path).release)
                folder.refuse_overwrite(self.path)  # again, now that no other can write
                info = recorder.new_info(source.name, self.config.seed, file)
                self._recorder = recorder.Recorder(self.path, self._trainer, self.agent, info)
                with folder.starting(self.path):
                    folder.write_config(self.path, source.name, self.config)
                    self._save("running")
            self._resources = self._resources.pop_all()

    @classmethod
    def open(cls, path: PathLike, *, env: EnvLike | None = None, **settings: Any) -> Self:
        """Go on from a run folder's checkpoint.

        Hand in again what a file cannot hold: `env`, `encoder`, `extra_loss`, `env_kwargs`.
        `stop_at` and the machine settings may be given too.
        """
        self = cls.__new__(cls)
        self.path = path = Path(path).expanduser()
        folder.read_info(path)
        with contextlib.ExitStack() as self._resources:
            self._resources.callback(folder.lock(path).release)
            info = folder.read_info(path)
            state, latest_is_good = folder.read_checkpoint(path)
            source, config, running = reopening.settings_for(path, state, env, settings)
            self._build(source, _completed(config, source), running)
            reopening.restore(self._trainer, state, path)
            self._training_s, self._total_s = state["run"]["training_s"], state["run"]["total_s"]
            self._best = state["run"]["best"]
            self._recorder = recorder.Recorder(path, self._trainer, self.agent, info)
            self._recorder.latest_is_good = latest_is_good
            self._recorder.logs.load_state_dict(state["logs"])
            self._watch = Watch(own.so_far(path, info), state["run"].get("warned", ()))
            self._was_done = info.get("status") == "done" and self._trainer.is_finished
            if not self._was_done:
                self._recorder.set_status("running", error=None)
            self._resources = self._resources.pop_all()
        return self

    def _build(
        self, source: EnvSource, config: Config, running: dict[str, Any] | None = None
    ) -> None:
        self._started_at = time.monotonic()
        self._source, self.config, self._streams = source, config, Streams.of(config.seed)
        envs = build_envs(source, config, self._streams.envs)
        self._resources.callback(envs.close)
        self._trainer = Trainer(envs, config, self._streams, running)
        self.envs = EnvHandle(envs)
        self.agent = Agent(self._trainer.model, source)
        self.evaluation: Evaluation | None = None  # the latest
        self.status = "running"
        self._recorder = None
        self._stop = StopRequest()
        self._training_s = self._total_s = 0.0
        self._best: float | None = None
        self._was_done = False
        choice = self._trainer.choice
        log.info(
            f"{source.short_name}, seed {config.seed}: {choice.engine} engine "
            f"({choice.engine_reason}), {choice.device}, {choice.precision}, threads "
            f"{choice.threads}, workers {envs.workers}."
        )
        for note in self._trainer.model.notes():
            log.warning(note)

    @property
    def global_step(self) -> int:
        return self._trainer.collector.global_step

    def __enter__(self) -> Self:
        if self._recorder is not None and self.status == "running":
            self._resources.enter_context(self._stop)
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Iteration:
        if self.status == "running":
            with self._guarded():
                # Saving comes first, so that it holds what the user's loop body changed.
                if self._trainer.is_finished:
                    self._finish()
                elif self._stop.made or self.global_step >= (self.config.stop_at or 2**63):
                    self._save("paused")
                else:
                    if self._recorder is not None and self._recorder.checkpoint_is_due():
                        self._save("running")
                    return self._iterate()
            if self._stop.made and self.status == "paused":
                assert self.path is not None
                raise Interrupted(
                    f"Saved at step {self.global_step:,}. Go on with: "
                    f"{folder.resume_command(self.path)}"
                )
        raise StopIteration

    def close(self) -> None:
        """Save, unless the run has failed, and release the environments and the folder."""
        if self.status == "running":
            with self._guarded():
                self._finish() if self._trainer.is_finished else self._save("paused")

    @contextlib.contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            with self._stop if self._recorder is not None else contextlib.nullcontext():
                yield
        except BaseException as error:  # half an iteration must never be saved
            self.status = "paused" if isinstance(error, KeyboardInterrupt) else "failed"
            if self._recorder is not None:
                self._recorder.fail(error)
            raise
        finally:
            if self.status != "running":
                self._resources.close()

    def _iterate(self) -> Iteration:
        before, started_at = self.global_step, time.monotonic()
        iteration = next(self._trainer)
        self._training_s += time.monotonic() - started_at
        row = {**iteration.metrics, "elapsed_s": round(self._elapsed_s(), 4)}
        iteration = dataclasses.replace(iteration, metrics=MappingProxyType(row))
        if self._recorder is not None:
            self._recorder.logs.add_iteration(iteration, before, self._trainer.model)
        if self.config.live_diagnosis:
            vitals = self._watch.add(iteration, self._trainer.model)
            if vitals is not None and self._recorder is not None:
                self._recorder.logs.add_vitals(vitals)
        if passes(self.config.eval_every, before, self.global_step):
            result = self._evaluate()
            is_best = self._best is None or result.mean > self._best
            self._best = result.mean if is_best else self._best
            if self._recorder is not None:
                self._recorder.logs.add_evaluation(self.global_step, result)
                if is_best:
                    self.agent.save(self._recorder.path / folder.BEST)
        return iteration

    def _evaluate(self) -> Evaluation:
        config = self.config
        self.evaluation = evaluate_model(
            self._trainer.model,
            self._source,
            config.eval_episodes,
            config.eval_deterministic,
            self._streams,
            {**config.env_kwargs, **(config.eval_env_kwargs or {})},
        )
        return self.evaluation

    def _finish(self) -> None:
        if not self._was_done:
            self._save("running")
            self._trainer.envs.close()  # the evaluation may need what they hold
            score = self._evaluate().mean if self.config.eval_episodes else None
            if self._recorder is not None:
                self._recorder.set_status("done", eval_mean_reward=score, **self._hours())
        self.status = "done"

    def _save(self, status: str) -> None:
        if self._recorder is not None:
            clocks = {"training_s": self._training_s, "total_s": self._elapsed_s()}
            self._recorder.checkpoint({**clocks, "best": self._best, "warned": self._watch.warned})
            self._recorder.set_status(status, **self._hours())
        self.status = status

    def _elapsed_s(self) -> float:
        return self._total_s + time.monotonic() - self._started_at

    def _hours(self) -> dict[str, float]:
        return {
            "training_time_h": self._training_s / 3600,
            "total_time_h": self._elapsed_s() / 3600,
        }


def _completed(config: Config, source: EnvSource) -> Config:
    if not isinstance(config, Config):
        raise ConfigError(f"config is {config!r:.60}. Build one with trueppo.Config.from_preset.")
    if config.seed is None:
        config = config.replace(seed=secrets.randbits(32))
    if source.vector is None:
        return config
    if config.eval_every is not None or config.eval_env_kwargs:
        raise ConfigError(
            "eval_every and eval_env_kwargs need environments of their own, and a ready vector "
            "environment cannot be copied. Hand in a factory, or evaluate in your own loop."
        )
    return config.replace(num_envs=source.vector.num_envs)
