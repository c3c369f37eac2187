"""Numba compilation with a disk cache that is optional and never stale."""

import functools
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np

Array = np.ndarray
F = TypeVar("F", bound=Callable[..., Any])

# Reordering sums lets loops vectorise. The flags that assume away NaN and infinity stay off.
# A loop that vectorises must not both sum floats and write to an array. It would get a vector and
# a scalar version, which add in different orders, and the arrays' addresses would choose between
# them. The one in `log_softmax` does both, and is safe only while it compiles to scalar code.
_REORDER = {"reassoc", "contract", "nsz"}


@functools.cache
def _digest(folder: Path) -> str:
    return f"{zlib.crc32(b''.join(p.read_bytes() for p in sorted(folder.glob('*.py')))):08x}"


def kernel(function: F) -> F:
    """Compile `function` on first use. It may call kernels of its own folder only."""
    # Numba notices changes to a kernel's own file, but not to the files of those that it calls.
    function.__qualname__ += "_" + _digest(Path(function.__code__.co_filename).parent)
    options = {"fastmath": _REORDER, "error_model": "numpy", "nogil": True}
    try:
        return cast(F, numba.njit(cache=True, **options)(function))
    except RuntimeError:  # neither the install nor the user's cache folder is writable
        return cast(F, numba.njit(**options)(function))
