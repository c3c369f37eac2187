"""Arrays that a run and its workers share."""

import math
import mmap
import os
import tempfile
from typing import Any

import numpy as np


def anonymous_file() -> int:
    """A file with no name, so that it cannot outlive the processes that hold it."""
    if hasattr(os, "memfd_create"):
        return os.memfd_create("trueppo")
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())


class SharedAllocator:
    """Processes that ask for the same arrays in the same order get the same memory."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._offset = 0

    def __call__(self, shape: tuple[int, ...], dtype: Any) -> np.ndarray:
        page = mmap.ALLOCATIONGRANULARITY
        size = (math.prod(shape) * np.dtype(dtype).itemsize // page + 1) * page
        # Writing the spare last byte grows the file. Truncating could shrink it under another.
        os.pwrite(self._descriptor, b"\0", self._offset + size - 1)
        memory = mmap.mmap(self._descriptor, size, offset=self._offset)
        self._offset += size
        return np.ndarray(shape, dtype, buffer=memory)
