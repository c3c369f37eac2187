"""Arrays in memory that several processes see."""

import dataclasses
import math
import mmap
import os
import tempfile
from typing import Any

import numpy as np
import optree


def anonymous_file() -> int:
    """A file with no name, so that it cannot outlive the processes that hold it."""
    if hasattr(os, "memfd_create"):
        return os.memfd_create("trueppo")
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())


@dataclasses.dataclass(frozen=True)
class _Place:
    offset: int
    shape: tuple[int, ...]
    dtype: Any


class SharedMemory:
    """One process makes the arrays. Others that hold the same file open them by their places."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor, self._size = descriptor, 0
        self._places: dict[int, _Place] = {}  # by the array's address

    def zeros(self, shape: tuple[int, ...], dtype: Any) -> np.ndarray:
        place = _Place(self._size, shape, np.dtype(dtype))
        self._size += _pages(place)
        os.ftruncate(self._descriptor, self._size)
        array = self._array_at(place)
        self._places[array.ctypes.data] = place
        return array

    def places(self, arrays: Any) -> Any:
        """Of an array from `zeros`, or dicts of them."""
        return optree.tree_map(lambda array: self._places[array.ctypes.data], arrays)

    def opened(self, places: Any) -> Any:
        return optree.tree_map(self._array_at, places)

    def _array_at(self, place: _Place) -> np.ndarray:
        memory = mmap.mmap(self._descriptor, _pages(place), offset=place.offset)
        return np.ndarray(place.shape, place.dtype, buffer=memory)


def _pages(place: _Place) -> int:
    page = mmap.ALLOCATIONGRANULARITY
    return int(math.prod(place.shape) * place.dtype.itemsize // page + 1) * page
