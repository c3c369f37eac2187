"""Names of the user's own Python objects: `path/to/file.py:name` and `module:name`."""

import importlib
import importlib.util
import inspect
import operator
import sys
import zlib
from pathlib import Path
from types import ModuleType
from typing import Any

from trueppo.errors import ConfigError, suggest

LOST_ARGUMENT = "<Python object>"  # what a file holds in place of such a value of env_kwargs


def names_code(name: str) -> bool:
    """Whether following this name would import a file or module."""
    return ":" in name or name.endswith(".py")


def placeholder(value: object) -> str:
    """What a file holds in place of a Python object, which must be handed in again."""
    return f"<{getattr(value, '__name__', type(value).__name__).strip('<>')}>"


def is_placeholder(value: object) -> bool:
    return isinstance(value, str) and value.startswith("<")


def absolute(name: str) -> str:
    """The same name, valid from any working directory."""
    source, _, attribute = name.rpartition(":")
    return f"{Path(source).expanduser().resolve()}:{attribute}" if source.endswith(".py") else name


def import_object(name: str) -> Any:
    source, _, attribute = name.rpartition(":")
    if not source or not attribute:
        raise ConfigError(f"{name!r} names no object. Write it as path/to/file.py:Name.")
    module = _import_file(Path(source)) if source.endswith(".py") else import_module(source)
    try:
        return operator.attrgetter(attribute)(module)
    except AttributeError:
        public = [key for key, value in vars(module).items() if callable(value)]
        raise ConfigError(
            f"{source} defines no {attribute!r}. {suggest(attribute, public)}"
        ) from None


def import_module(name: str) -> ModuleType:
    if not all(word.isidentifier() for word in name.split(".")):
        raise ConfigError(f"{name!r} is not a module. Write module:Name or path/to/file.py:Name.")
    _make_importable(Path.cwd())  # a console script, unlike `python -m`, lacks this
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise  # an import inside the user's module: their traceback says where
        raise ConfigError(
            f"There is no module {name!r}. Install it, or name a file as path/to/file.py:Name."
        ) from None


def _import_file(path: Path) -> ModuleType:
    path = path.expanduser().resolve()
    if not path.is_file():
        raise ConfigError(f"There is no file {path}. Check the path before the colon.")
    name = f"_trueppo_user_{zlib.crc32(bytes(path) + path.read_bytes()):08x}"
    if name not in sys.modules:
        _make_importable(path.parent)
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec is not None and spec.loader is not None
        sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(sys.modules[name])
        except BaseException as error:
            del sys.modules[name]
            if isinstance(error, SystemExit):
                raise ConfigError(
                    f"Importing {path} called sys.exit({error.code!r}). Put its script under "
                    '`if __name__ == "__main__":`.'
                ) from None
            raise
    return sys.modules[name]


def _make_importable(folder: Path) -> None:
    if str(folder) not in sys.path:
        sys.path.append(str(folder))


def built(factory: Any, *offered: Any) -> Any:
    """Call a class or function with as many of the `offered` arguments as it requires."""
    parameters = inspect.signature(factory).parameters.values()
    required = [p for p in parameters if p.default is p.empty and p.kind < p.VAR_POSITIONAL]
    if len(required) > len(offered):
        raise ConfigError(f"{placeholder(factory)} needs {required[-1].name}. Give it a default.")
    return factory(*offered[: len(required)])
