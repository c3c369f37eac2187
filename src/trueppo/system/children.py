"""Child processes: one way to start them, talk to them and end them.

A child is a fresh interpreter, so the user's script needs no `__main__` guard, and the child
imports only what its job needs. It leads a process group, which ends with it.
"""

import contextlib
import os
import pickle
import select
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from multiprocessing.connection import Connection
from pathlib import Path
from typing import IO, Any

import cloudpickle

from trueppo.errors import ConfigError
from trueppo.system import machine


def packed(value: object) -> bytes:
    try:
        return bytes(cloudpickle.dumps(value))
    except Exception as error:
        raise ConfigError(
            f"The environment or a part cannot be sent to another process: {error}. Build "
            "what it needs inside its factory or constructor."
        ) from None


class Child:
    def __init__(
        self,
        job: Callable[["Connection[Any, Any]"], object],
        variables: Mapping[str, str],
        *,
        grace_s: float = 0.0,
        output: IO[bytes] | int | None = None,
        descriptors: Sequence[int] = (),
    ) -> None:
        """Run `job(connection)`. If this process dies, the child has `grace_s` to end by itself."""
        if os.name != "posix":
            raise ConfigError("Workers and experiments need Linux or macOS. Train with workers 0.")
        pickled = packed(job)
        ours, theirs = socket.socketpair()
        import_path = os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path)
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                pass_fds=[theirs.fileno(), *descriptors],
                start_new_session=True,
                env={**os.environ, **variables, "PYTHONPATH": import_path},
            )
        self._connection: Connection[Any, Any] = Connection(ours.detach())
        self._poll = select.poll()
        self._poll.register(self._connection, select.POLLIN)
        self.send(pickle.dumps((os.getpid(), grace_s, pickled)))

    def send(self, message: bytes) -> None:
        with contextlib.suppress(OSError):  # the child has died, which `receive` reports
            self._connection.send_bytes(message)

    def receive(self, timeout_s: float | None) -> bytes:
        """Raises TimeoutError if the child is silent, and EOFError, saying how, if it has ended."""
        if not self._poll.poll(timeout_s and timeout_s * 1000):
            raise TimeoutError
        try:
            return self._connection.recv_bytes()
        except (EOFError, OSError):
            status = self.end(5)
            raise EOFError(f"signal {-status}" if status < 0 else f"exit status {status}") from None

    def hang_up(self) -> None:
        self._connection.close()

    def end(self, wait_s: float | None = 0) -> int:
        """Let it end by itself for so long, then kill its group. Returns its exit status."""
        self.hang_up()
        try:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.process.wait(wait_s)
        finally:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self.process.pid, signal.SIGKILL)
        return self.process.wait()


def _leave_with(parent: int, grace_s: float) -> None:
    """A job that hangs never reads its closed connection, so a thread watches the parent."""
    while os.getppid() == parent:
        time.sleep(0.25)
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(grace_s)
    os.killpg(0, signal.SIGKILL)


def _main() -> None:
    connection: Connection[Any, Any] = Connection(int(sys.argv[1]))
    os.set_inheritable(connection.fileno(), False)
    parent, grace_s, job = pickle.loads(connection.recv_bytes())
    threading.Thread(target=_leave_with, args=(parent, grace_s), daemon=True).start()
    machine.begin_start_up()
    run = pickle.loads(job)  # which imports what the job needs
    machine.end_start_up()
    run(connection)


if __name__ == "__main__":
    _main()
