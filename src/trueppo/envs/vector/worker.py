"""The program that a worker process runs: some of the environments, on the run's command."""

import contextlib
import os
import pickle
import signal
import sys
import threading
import time
import traceback
from multiprocessing.connection import Connection
from typing import Any

import cloudpickle
import numpy as np

from trueppo.envs.contract import VectorEnv
from trueppo.envs.spaces import tree
from trueppo.envs.spaces.observations import Arrays
from trueppo.envs.vector.local import LocalEnvs
from trueppo.envs.vector.shared import SharedAllocator
from trueppo.errors import Error

# The messages of a step that ends no episode. They skip pickling, as most steps do.
STEP = NOTHING = b""


def shared_actions(envs: VectorEnv, count: int, allocate: SharedAllocator) -> Arrays:
    return {k: allocate((count, *shape), t) for k, (shape, t) in envs.actions.shapes().items()}


class _Server:
    def __init__(self, memory: int) -> None:
        self._allocate = SharedAllocator(memory)

    def start(self, recipe: bytes, seeds: np.random.SeedSequence, indices: range) -> Any:
        factory, config = pickle.loads(recipe)
        self.envs = envs = LocalEnvs(factory, config, seeds, indices, self._allocate)
        actions = shared_actions(envs, config.num_envs, self._allocate)
        self.actions = {key: array[indices.start : indices.stop] for key, array in actions.items()}
        spaces = [tree.to_json(layout.space) for layout in (envs.observations, envs.actions)]
        return spaces, envs.observations.prestacked, envs.time_limit

    def reset(self) -> bool:
        self.envs.reset()
        return self.envs.masked

    def answer(self, message: bytes) -> bytes:
        try:
            if message == STEP:
                episodes = self.envs.step(self.actions)
                return pickle.dumps(("ok", episodes)) if episodes else NOTHING
            name, args, kwargs = pickle.loads(message)
            method = getattr(self if name in ("start", "reset") else self.envs, name)
            return bytes(cloudpickle.dumps(("ok", method(*args, **kwargs))))
        except Error as error:
            return pickle.dumps(("error", error))
        except Exception:
            return pickle.dumps(("crash", traceback.format_exc()))


def _leave_with(parent: int) -> None:
    """An environment that hangs never reads the closed socket, so a thread watches too."""
    while os.getppid() == parent:
        time.sleep(0.25)
    os._exit(1)


def main() -> None:
    socket, memory, parent = map(int, sys.argv[1:])
    # Schedulers signal every process of a job. The run needs us until it has saved.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    # Woken as a batch job, we do not take the core from a run that has other workers yet to wake.
    with contextlib.suppress(AttributeError, OSError):
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    threading.Thread(target=_leave_with, args=(parent,), daemon=True).start()
    connection: Connection[Any, Any] = Connection(socket)
    server = _Server(memory)
    try:
        while True:
            connection.send_bytes(server.answer(connection.recv_bytes()))
    except (EOFError, OSError):
        if hasattr(server, "envs"):
            server.envs.close()


if __name__ == "__main__":
    main()
