"""Ending a process whose main thread is stuck in one call."""

import contextlib
import faulthandler
import os
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Mapping
from typing import Any

_LOOK_EVERY_S = 0.25


@contextlib.contextmanager
def watching(
    limits_s: Mapping[Any, float], last_words: Callable[[str, float], None]
) -> Iterator[None]:
    """`limits_s` is by function. `last_words` is given the stuck call's stack, and its limit."""
    by_code = {function.__code__: limit_s for function, limit_s in limits_s.items()}
    arguments = (threading.get_ident(), by_code, last_words, is_over := threading.Event())
    (watcher := threading.Thread(target=_look, args=arguments, daemon=True)).start()
    try:
        yield
    finally:
        is_over.set()
        watcher.join()
        faulthandler.cancel_dump_traceback_later()


def _look(
    thread: int,
    limits_s: dict[Any, float],
    last_words: Callable[[str, float], None],
    is_over: threading.Event,
) -> None:
    call, since = None, 0.0
    while not is_over.is_set() and (top := sys._current_frames().get(thread)):
        # Native code that hangs may keep this thread from running. This timer needs no Python.
        faulthandler.dump_traceback_later(max(limits_s.values()), exit=True, file=2)
        watched = (frame for frame, _ in traceback.walk_stack(top) if frame.f_code in limits_s)
        if (now := next(watched, None)) is not call:
            call, since = now, time.monotonic()
        elif call is not None and time.monotonic() - since > limits_s[call.f_code]:
            last_words("".join(traceback.format_stack(top, 5)), limits_s[call.f_code])
            os._exit(1)
        is_over.wait(_LOOK_EVERY_S)
