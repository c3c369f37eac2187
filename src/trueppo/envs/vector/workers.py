"""Environments in worker processes, which write their results to shared memory.

Workers are fresh interpreters. They need no `__main__` guard in the user's script, and they do
not import torch.
"""

import dataclasses
import itertools
import os
import pickle
import select
import socket
import subprocess
import sys
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

import cloudpickle
import numpy as np

from trueppo.config import Config
from trueppo.envs.contract import Buffers, Episode, VectorEnv
from trueppo.envs.spaces import tree
from trueppo.envs.spaces.actions import ActionLayout
from trueppo.envs.spaces.observations import Arrays, ObservationLayout
from trueppo.envs.vector import worker
from trueppo.envs.vector.shared import SharedAllocator, anonymous_file
from trueppo.errors import ConfigError, RunError
from trueppo.system import machine
from trueppo.system.storage import State

_START_TIMEOUT_S = 120.0


class WorkerCrash(RuntimeError):
    """The user's environment raised in a worker. The message is its traceback."""


def how_it_ended(status: int) -> str:
    return f"signal {-status}" if status < 0 else f"exit status {status}"


class _Worker:
    def __init__(self, number: int, indices: range, memory: int) -> None:
        self.indices = indices
        self.name = f"Worker {number} (environments {indices[0]} to {indices[-1]})"
        ours, theirs = socket.socketpair()
        with theirs:
            arguments = (theirs.fileno(), memory, os.getpid())
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", worker.__name__, *map(str, arguments)],
                stdin=subprocess.DEVNULL,
                pass_fds=arguments[:2],
                start_new_session=True,
                env={**os.environ, **machine.share(1), **machine.import_path()},
            )
        self.connection: Connection[Any, Any] = Connection(ours.detach())
        self._poll = select.poll()
        self._poll.register(self.connection, select.POLLIN)
        self._busy = False

    def send(self, message: bytes) -> None:
        self._busy = True
        try:
            self.connection.send_bytes(message)
        except OSError:
            raise self._died() from None

    def receive(self, timeout_s: float | None) -> tuple[str, Any]:
        if not self._poll.poll(timeout_s and timeout_s * 1000):
            raise RunError(
                f"{self.name} gave no answer in {timeout_s:g} s, so an environment has hung. If "
                "it is only slow, raise worker_timeout_s."
            )
        try:
            reply = self.connection.recv_bytes()
        except (EOFError, OSError):
            raise self._died() from None
        self._busy = False
        return ("ok", []) if reply == worker.NOTHING else pickle.loads(reply)

    def _died(self) -> RunError:
        self.stop()
        how = how_it_ended(self.process.returncode)
        return RunError(
            f"{self.name} died with {how}. Look for a crash in the environment, or a lack of "
            "memory."
        )

    def stop(self) -> None:
        self.connection.close()
        try:
            self.process.wait(0.5 if self._busy else 5)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()


class WorkerEnvs(VectorEnv):
    def __init__(
        self, factory: Callable[[], Any], config: Config, seeds: np.random.SeedSequence, count: int
    ) -> None:
        if os.name != "posix":
            raise ConfigError("Worker processes need Linux or macOS. Set workers to 0.")
        self.num_envs, self.workers = config.num_envs, count
        self._timeout_s = config.worker_timeout_s
        self._workers: list[_Worker] = []
        self._memory: int | None = anonymous_file()
        try:
            self._start(factory, config, seeds, self._memory)
        except BaseException:
            self.close()
            raise

    def _start(
        self, factory: Callable[[], Any], config: Config, seeds: np.random.SeedSequence, memory: int
    ) -> None:
        try:
            recipe = cloudpickle.dumps((factory, without_torch(config)))
        except Exception as error:
            raise ConfigError(
                f"The environment cannot be sent to a worker: {error}. Build what it needs inside "
                "its factory, or set workers to 0."
            ) from None
        edges = [self.num_envs * i // self.workers for i in range(self.workers + 1)]
        for number, (start, stop) in enumerate(itertools.pairwise(edges)):
            self._workers.append(_Worker(number, range(start, stop), memory))
        for each in self._workers:
            each.send(pickle.dumps(("start", (recipe, seeds, each.indices), {})))
        replies = self._collect(self._timeout_s and max(self._timeout_s, _START_TIMEOUT_S))
        (observation_space, action_space), prestacked, self.time_limit = replies[0]
        if any(reply != replies[0] for reply in replies):
            raise ConfigError("The workers' environments differ in their spaces. Make them alike.")
        self.observations = ObservationLayout(tree.from_json(observation_space), config, prestacked)
        self.actions = ActionLayout(tree.from_json(action_space), config)
        allocate = SharedAllocator(memory)
        self.buffers = Buffers(self.observations, self.actions, self.num_envs, allocate)
        self._actions = worker.shared_actions(self, self.num_envs, allocate)

    def _collect(self, timeout_s: float | None) -> list[Any]:
        # Every reply is read before any is raised, so that the next request starts in step.
        replies = [each.receive(timeout_s) for each in self._workers]
        for each, (status, value) in zip(self._workers, replies, strict=True):
            if status == "error":
                raise value
            if status == "crash":
                raise WorkerCrash(f"{each.name} raised an exception:\n\n{value}")
        return [value for _, value in replies]

    def _ask(self, name: str, /, *args: Any, **kwargs: Any) -> list[Any]:
        message = cloudpickle.dumps((name, args, kwargs))
        for each in self._workers:
            each.send(message)
        return self._collect(self._timeout_s)

    def reset(self) -> None:
        self.masked = any(self._ask("reset"))

    def step(self, actions: Arrays) -> list[Episode]:
        for key, array in self._actions.items():
            array[...] = actions[key]
        for each in self._workers:
            each.send(worker.STEP)
        return _joined(self._collect(self._timeout_s))

    def call(self, name: str, *args: Any, **kwargs: Any) -> list[Any]:
        return _joined(self._ask("call", name, *args, **kwargs))

    def get_attr(self, name: str) -> list[Any]:
        return _joined(self._ask("get_attr", name))

    def set_attr(self, name: str, value: Any) -> None:
        self._ask("set_attr", name, value)

    def state_dict(self) -> list[State]:
        return _joined(self._ask("state_dict"))

    def load_state_dict(self, states: list[State], obstacle: str | None) -> dict[int, str]:
        for each in self._workers:
            share = [states[index] for index in each.indices]
            each.send(pickle.dumps(("load_state_dict", (share, obstacle), {})))
        # A replay is many steps, so one step's timeout does not apply.
        return {index: why for reply in self._collect(None) for index, why in reply.items()}

    def close(self) -> None:
        for each in self._workers:
            each.connection.close()
        while self._workers:
            self._workers.pop().stop()
        if self._memory is not None:
            os.close(self._memory)
            self._memory = None


def without_torch(config: Config) -> Config:
    """The config less the user's modules, whose unpickling would import torch in a worker."""
    encoder = "mlp" if config.encoder == "mlp" else "auto"
    return dataclasses.replace(config, encoder=encoder, extra_loss=None)


def _joined(lists: list[list[Any]]) -> list[Any]:
    return [item for items in lists for item in items]
