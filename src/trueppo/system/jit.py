"""Numba compilation with a disk cache that is optional and never stale."""

import inspect
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np

from trueppo.system.fingerprints import fingerprint

Array = np.ndarray
_CONSTANTS = (int, float, tuple, np.generic, np.ndarray)
F = TypeVar("F", bound=Callable[..., Any])

# Reordering sums lets loops vectorise. The flags that assume away NaN and infinity stay off.
# A loop that vectorises must not both sum floats and write to an array. It would get a vector and
# a scalar version, which add in different orders, and the arrays' addresses would choose between
# them. The one in `log_softmax` does both, and is safe only while it compiles to scalar code.
_REORDER = {"reassoc", "contract", "nsz"}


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


def kernel(function: F) -> F:
    """Compile `function` on first use."""
    # Numba notices changes to a kernel's own file, but not to what that takes from other files.
    own_file = Path(function.__code__.co_filename).read_bytes()
    function.__qualname__ += "_" + fingerprint(
        [zlib.crc32(own_file), sorted(_REORDER), _imported(function)]
    )
    options = {"fastmath": _REORDER, "error_model": "numpy", "nogil": True}
    try:
        return cast(F, numba.njit(cache=True, **options)(function))
    except RuntimeError:  # neither the install nor the user's cache folder is writable
        return cast(F, numba.njit(**options)(function))
