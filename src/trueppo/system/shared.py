"""Arrays in memory that several processes see."""

import math
import mmap
import os
import tempfile
from typing import Any, NamedTuple

import numpy as np


def anonymous_file() -> int:
    """A file with no name, so that it cannot outlive the processes that hold it."""
    if hasattr(os, "memfd_create"):
        return os.memfd_create("trueppo")
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())


class _Place(NamedTuple):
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
        array: np.ndarray = self.opened(place)
        self._places[array.ctypes.data] = place
        return array

    def places(self, arrays: Any) -> Any:
        """Of an array from `zeros`, or dicts of them."""
        if isinstance(arrays, dict):
            return {key: self.places(array) for key, array in arrays.items()}
        return self._places[arrays.ctypes.data]

    def opened(self, places: Any) -> Any:
        if isinstance(places, dict):
            return {key: self.opened(place) for key, place in places.items()}
        memory = mmap.mmap(self._descriptor, _pages(places), offset=places.offset)
        return np.ndarray(places.shape, places.dtype, buffer=memory)


def _pages(place: _Place) -> int:
    page = mmap.ALLOCATIONGRANULARITY
    return int(math.prod(place.shape) * place.dtype.itemsize // page + 1) * page
