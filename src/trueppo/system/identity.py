"""Telling whether code or a value is the one that a run had before, where its name cannot.

The user's code is known by the text of their own source files, a library's by its name, and a data
file by its content. Whatever cannot be compared gets a checksum that equals no other.
"""

import argparse
import dataclasses
import hashlib
import inspect
import logging
import os
import secrets
import sys
from collections.abc import Iterator, Mapping, Set
from pathlib import Path
from typing import Any

import numpy as np

from trueppo.system import usercode

log = logging.getLogger(__name__)

_told: set[Path] = set()
_SCALARS = (bool, int, float, complex, bytes, type(None), np.generic)
_UNKNOWN = "unknown-"
_MOST_FILES = 10_000  # of a data folder


def checksum(value: object) -> str:
    try:
        return _Reader().digest(value)[:12]
    except (TypeError, OSError, RuntimeError):  # a lock, code with no source, an unreadable file
        return _UNKNOWN + secrets.token_hex(4)


def is_unknown(of_value: str) -> bool:
    return of_value.startswith(_UNKNOWN)


def is_plain(value: object) -> bool:
    """Whether it says all that there is to know: numbers and text that name no data file."""
    if isinstance(value, Mapping):
        return is_plain(list(value.values()))
    if isinstance(value, list | tuple):
        return all(map(is_plain, value))
    if isinstance(value, str):
        return value != usercode.LOST_ARGUMENT and not _data_files(value)
    return isinstance(value, _SCALARS)


class _Reader:
    def __init__(self) -> None:
        # By id. Each value is kept too, so that its id cannot pass to another.
        self._digests: dict[int, tuple[object, str]] = {}

    def digest(self, value: object) -> str:
        if id(value) not in self._digests:
            self._digests[id(value)] = value, "it holds itself"
            text = ascii(self._contents(value))
            self._digests[id(value)] = value, hashlib.sha256(text.encode()).hexdigest()
        return self._digests[id(value)][1]

    def _contents(self, value: Any) -> object:
        if isinstance(value, _SCALARS):
            return value
        if isinstance(value, str | os.PathLike):
            return [_content(file) for file in _data_files(value)] or os.fspath(value)
        if isinstance(value, np.ndarray) and value.dtype != object:
            return value.shape, str(value.dtype), hashlib.sha256(value.tobytes()).hexdigest()
        if isinstance(value, Set) or type(value) is dict:
            return sorted(map(self.digest, value.items() if type(value) is dict else value))
        return list(map(self.digest, _members(value)))


def _members(value: Any) -> Iterator[object]:
    if isinstance(value, list | tuple):
        yield from value
    elif inspect.ismodule(value):
        yield _text_of(vars(value)) or value.__name__
    elif inspect.isclass(value):
        yield from _members_of_class(value)
    elif inspect.isfunction(value):
        yield from _members_of_function(value)
    elif hasattr(type(value), "detach") and hasattr(value, "numpy"):
        yield value.detach().cpu().double().numpy()
    elif hasattr(value, "__dict__") and hasattr(value, "_ezpickle_args"):
        yield type(value), vars(value)  # its pickle would hold only its constructor's arguments
    elif isinstance(recipe := value.__reduce_ex__(4), str):
        yield recipe
    else:
        yield from (list(item) if isinstance(item, Iterator) else item for item in recipe)


def _members_of_class(kind: type) -> Iterator[object]:
    yield kind.__qualname__
    module = sys.modules.get(kind.__module__)
    if module is not None and not usercode.is_own(module.__name__, vars(module)):
        yield kind.__module__
        return
    yield (text := _text_of(vars(module) if module else {})), kind.__bases__
    for name, member in vars(kind).items():
        member = getattr(member, "__func__", getattr(member, "fget", member))
        # A file's text holds the class's attributes, unless a function has built the class.
        is_in_text = text and "<locals>" not in kind.__qualname__
        if inspect.isfunction(member) or not (is_in_text or name.startswith("_")):
            yield name, member


def _members_of_function(function: Any) -> Iterator[object]:
    code, scope = function.__code__, function.__globals__
    yield function.__qualname__
    if "<" in function.__qualname__:  # several may have this name
        yield code.co_firstlineno, max(column or 0 for *_, column in code.co_positions())
        cells = (cell for cell in function.__closure__ or () if "empty" not in repr(cell))
        yield [cell.cell_contents for cell in cells]
    if not usercode.is_own(function.__module__, scope):
        yield function.__module__
        return
    yield _text_of(scope) or inspect.getsource(function).encode()
    yield function.__defaults__, function.__kwdefaults__
    # A script may set these as it runs. But a list or a dict among them may be its log.
    for name in sorted(scope.keys() & code.co_names):
        if isinstance(value := scope[name], argparse.Namespace) or dataclasses.is_dataclass(value):
            yield [getattr(value, field, None) for field in code.co_names if field[0] != "_"]
        is_fixed = isinstance(value, (*_SCALARS, str, tuple, os.PathLike)) or inspect.ismodule(
            value
        )
        if is_fixed or "__file__" not in scope:  # in a notebook, no file's text holds the rest
            yield value


def _text_of(scope: Mapping[str, Any]) -> list[bytes]:
    """Of a module of the user's, and of theirs that it imports."""
    file = Path(scope.get("__file__") or "")
    is_own = usercode.is_own(scope.get("__name__", ""), scope) and file.is_file()
    texts = usercode.sources(file) if is_own else {}
    for edited in usercode.outdated(texts):
        if edited not in _told:
            _told.add(edited)
            log.warning(
                f"{edited} was edited after this process imported it, and the old code still runs "
                "here. To use the new, reload it or start Python again."
            )
        raise RuntimeError(edited)
    return sorted(text.encode() for text in texts.values())


def _data_files(name: str | os.PathLike[str]) -> list[Path]:
    """A bare word such as "train" is not taken for a folder, nor is one that we are working in."""
    path = Path(os.path.expanduser(name))  # noqa: PTH111
    if os.path.isfile(path):  # noqa: PTH113
        return [path]
    is_word = isinstance(name, str) and os.sep not in name
    if is_word or not os.path.isdir(path) or Path.cwd().is_relative_to(path.resolve()):  # noqa: PTH112
        return []
    files = [file for file, _ in zip(path.rglob("*"), range(_MOST_FILES + 1), strict=False)]
    return sorted(filter(Path.is_file, files)) if len(files) <= _MOST_FILES else [path]


def _content(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
