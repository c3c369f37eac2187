"""Telling whether code or a value is the one that a run had before, where its name cannot."""

import contextlib
import functools
import inspect
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np

_PLAIN = (bool, int, float, str, bytes, type(None), np.generic)
_DEEPEST = 8


def fingerprint(value: Any) -> str:
    """A checksum of a value's contents; of code, its instructions and the constants bound in it."""
    return f"{zlib.crc32(ascii(_contents(value, 0)).encode()):08x}"


def _contents(value: Any, depth: int) -> Any:
    if isinstance(value, _PLAIN):
        return value
    if isinstance(value, np.ndarray) and value.dtype != object:
        return value.shape, zlib.crc32(value.tobytes())
    return [_contents(member, depth + 1) for member in _members(value)] if depth < _DEEPEST else ()


def _members(value: Any) -> Any:
    if isinstance(value, Mapping):
        return sorted(value.items(), key=lambda pair: str(pair[0]))
    if isinstance(value, list | tuple):
        return value
    if isinstance(value, functools.partial):
        return value.func, value.args, value.keywords
    if inspect.ismethod(value):
        return value.__name__, type(value.__self__)
    if inspect.iscode(value):  # not its source, where a comment or a moved line would count
        return value.co_code, value.co_names, value.co_consts
    if inspect.isfunction(value):
        # A list or an object that it refers to may be a counter or a log, and no part of it.
        constants = (name for name in value.__code__.co_names if name.isupper())
        bound = [*map(value.__globals__.get, constants), *(value.__defaults__ or ())]
        for cell in value.__closure__ or ():
            with contextlib.suppress(ValueError):  # its variable has no value yet
                bound.append(cell.cell_contents)
        return value.__code__, *(member for member in bound if isinstance(member, _PLAIN))
    if inspect.isclass(value):
        return [member for member in vars(value).values() if inspect.isfunction(member)]
    return [type(value)]  # an object's attributes may be its state, which training changes
