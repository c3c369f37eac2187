"""Ctrl-C and SIGTERM as a request to stop at the next safe point."""

import signal
import threading
from typing import Any

from trueppo.errors import Interrupted


class StopRequest:
    """A context that may nest. Outside it, the process has its own handlers."""

    def __init__(self) -> None:
        self.made = False
        self._depth = 0
        self._replaced: dict[int, Any] = {}

    def __enter__(self) -> None:
        self._depth += 1
        if self._depth == 1 and threading.current_thread() is threading.main_thread():
            numbers = (signal.SIGINT, signal.SIGTERM)
            self._replaced = {n: signal.signal(n, self._handle) for n in numbers}

    def __exit__(self, *exception: object) -> None:
        self._depth -= 1
        while self._depth == 0 and self._replaced:
            number, handler = self._replaced.popitem()
            signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def _handle(self, number: int, frame: object) -> None:
        if self.made and number == signal.SIGINT:
            raise Interrupted("Left at once. The last checkpoint is whole.")
        self.made = True
