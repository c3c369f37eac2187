"""Numba compilation with a disk cache that is optional and never stale."""

import functools
import inspect
import logging
import sys
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core import event

Array = np.ndarray
_CONSTANTS = (int, float, tuple, np.generic, np.ndarray)
F = TypeVar("F", bound=Callable[..., Any])

log = logging.getLogger(__name__)


class _Announcer(event.Listener):
    has_spoken = False

    def on_start(self, happening: Any) -> None:
        if not self.has_spoken and happening.data["dispatcher"].__module__.startswith("trueppo."):
            self.has_spoken = True
            log.info("Compiling kernels for this CPU. That takes some seconds, and only once.")

    def on_end(self, happening: Any) -> None:
        pass


event.register("numba:compile", _Announcer())


def _imported(function: Callable[..., Any]) -> list[Any]:
    """The constants and kernels that its module can reach, in itself and in modules of ours."""
    scopes = [function.__globals__]
    scopes += [
        vars(m)
        for m in scopes[0].values()
        if inspect.ismodule(m) and m.__name__.startswith("trueppo")
    ]
    values = (
        value for scope in scopes for name, value in scope.items() if not name.startswith("__")
    )
    # A kernel's name ends in its own checksum, which so covers all that it uses in turn.
    return [
        v.py_func.__qualname__ if hasattr(v, "py_func") else v
        for v in values
        if hasattr(v, "py_func") or isinstance(v, _CONSTANTS)
    ]


@functools.cache
def _checksum(folder: Path) -> int:
    return zlib.crc32(b"".join(file.read_bytes() for file in sorted(folder.glob("*.py"))))


def _compiled(function: F, decorator: Any, **options: Any) -> F:
    # Numba notices changes to a kernel's own file, but not to what that takes from other files.
    # Its own folder is covered, and this one, which has the vector instructions.
    sources = [_checksum(Path(file).parent) for file in (function.__code__.co_filename, __file__)]
    with np.printoptions(threshold=sys.maxsize, floatmode="unique"):
        text = ascii([sources, sorted(options), _imported(function)])
    function.__qualname__ += f"_{zlib.crc32(text.encode()):08x}"
    try:
        return cast(F, decorator(cache=True, error_model="numpy", **options)(function))
    except RuntimeError:  # neither the install nor the user's cache folder is writable
        return cast(F, decorator(error_model="numpy", **options)(function))


def kernel(function: F) -> F:
    """Compile `function` on first use. Its sums keep their order."""
    return _compiled(function, numba.njit, nogil=True, no_cfunc_wrapper=True, fastmath={"contract"})


def entry(function: F, nogil: bool = True) -> F:
    """A kernel that makes no array, and so compiles and starts sooner."""
    return _compiled(function, numba.njit, nogil=nogil, no_cfunc_wrapper=True, _nrt=False)


def routine(function: F) -> F:
    """Code that only other compiled code calls. It is cached as a part of that."""
    options: Any = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "_nrt": False}
    compiled = numba.njit(error_model="numpy", **options)(function)
    # Numba would compile it once more for each constant that a caller passes.
    typed = compiled.get_call_template
    compiled.get_call_template = lambda kinds, named: typed(
        map(numba.types.unliteral, kinds), named
    )
    return cast(F, compiled)


def job(function: Callable[[int, int, int], None], **options: Any) -> Callable[[], int]:
    """A C function of three integers. Calling the result compiles it, and gives its address."""
    as_c = functools.partial(numba.cfunc, "void(int64, int64, int64)")
    compiled: Any = functools.cache(lambda: _compiled(function, as_c, _nrt=False, **options))
    return lambda: int(compiled().address)
