"""Names of the user's own Python objects: `path/to/file.py:name` and `module:name`."""

import ast
import functools
import importlib
import importlib.machinery
import importlib.util
import inspect
import operator
import re
import struct
import sys
import sysconfig
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

import cloudpickle

from trueppo.errors import ConfigError, suggest

_LIBRARIES = (Path(sysconfig.get_path("stdlib")).resolve(), Path(__file__).resolve().parents[1])
# Like a registered id, these name a library's own games and optimisers, and no stranger's code.
_PUBLISHED = re.compile(
    r"(pettingzoo\.(classic|butterfly|sisl|atari)|mpe2)(\.[a-z]\w*)+:(parallel_|raw_)?env"
    r"|torch\.optim:[A-Z]\w*"
)
_ENTRY = re.compile(r"([\w.]+):[\w./-]+")
_first_seen: dict[str, tuple[object, str]] = {}  # of a module: its spec, and its file's text then
_imported_by_files: dict[str, str] = {}  # the modules that a named file brought in, with their text
LOST_ARGUMENT = "<Python object>"  # what a file holds in place of such a value of env_kwargs


def names_code(name: str) -> bool:
    """Whether following this name would import a file or module."""
    return ":" in name or name.endswith(".py")


def needs_consent(name: object) -> bool:
    """Whether a file that holds this name must not be followed, unless the user names it too."""
    return isinstance(name, str) and names_code(name) and not _PUBLISHED.fullmatch(name)


def placeholder(value: object) -> str:
    """What a file holds in place of a Python object, which must be handed in again."""
    return f"<{getattr(value, '__name__', type(value).__name__).strip('<>')}>"


def is_placeholder(value: object) -> bool:
    return isinstance(value, str) and value.startswith("<")


def absolute(name: str) -> str:
    """The same name, valid from any working directory."""
    source, _, attribute = name.rpartition(":")
    return f"{Path(source).expanduser().resolve()}:{attribute}" if source.endswith(".py") else name


def module_of(name: str) -> ModuleType:
    source, _, attribute = name.rpartition(":")
    if not source or not attribute:
        raise ConfigError(f"{name!r} names no object. Write it as path/to/file.py:Name.")
    return _import_file(Path(source)) if source.endswith(".py") else import_module(source)


def import_object(name: str) -> Any:
    module, (source, _, attribute) = module_of(name), name.rpartition(":")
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
    _make_importable(path.parent)
    texts = sources(path)
    name = f"_trueppo_user_{zlib.crc32(ascii(sorted(texts.items())).encode()):08x}"
    if name in sys.modules:
        return sys.modules[name]
    _forget_edited(texts)
    before = set(sys.modules)
    sys.modules[name] = module = ModuleType(name)
    module.__file__ = str(path)
    try:
        # From its text: Python's cache misses an edit of the same size within one second.
        exec(compile(texts[path], path, "exec"), vars(module))
    except BaseException as error:
        del sys.modules[name]
        if isinstance(error, SystemExit):
            raise ConfigError(
                f"Importing {path} called sys.exit({error.code!r}). Put its script under "
                '`if __name__ == "__main__":`.'
            ) from None
        raise
    for new in sys.modules.keys() - before - {name}:
        if (file := Path(vars(sys.modules[new]).get("__file__") or "").resolve()) in texts:
            _imported_by_files[new] = texts[file]
    cloudpickle.register_pickle_by_value(module)  # no other process could import it by this name
    return module


def _forget_edited(texts: Mapping[Path, str]) -> None:
    """Once one of the modules that a file has brought in is edited, they are all imported anew."""
    names = _imported_by_files.keys() & sys.modules.keys()
    files = {name: Path(str(sys.modules[name].__file__)).resolve() for name in names}
    ours = [name for name in names if files[name] in texts]
    if any(texts[files[name]] != _imported_by_files[name] for name in ours):
        for name in ours:
            Path(importlib.util.cache_from_source(str(files[name]))).unlink(missing_ok=True)
            del sys.modules[name]


def is_own(module_name: str, scope: Mapping[str, Any]) -> bool:
    """Whether a module is the user's, and no library's. A notebook's has no file."""
    file = scope.get("__file__")
    return _is_own_file(Path(file).resolve()) if file else module_name == "__main__"


def _is_own_file(file: Path) -> bool:
    is_installed = {"site-packages", "dist-packages"} & set(file.parts)
    return file.suffix == ".py" and not (is_installed or any(map(file.is_relative_to, _LIBRARIES)))


def sources(file: Path) -> dict[Path, str]:
    """The text of a file, and of the user's own files that it imports, at once or later."""
    texts, waiting = dict[Path, str](), [file.resolve()]
    while waiting:
        if (file := waiting.pop()) not in texts:
            texts[file] = importlib.util.decode_source(file.read_bytes())
            waiting += filter(_is_own_file, _imported_files(file, texts[file]))
    return texts


def outdated(texts: Mapping[Path, str]) -> list[Path]:
    """Those of these files that were edited after this process imported them."""
    stems, edited = {name for file in texts for name in (file.stem, file.parent.name)}, []
    for name in [name for name in sys.modules if name.rpartition(".")[2] in stems]:
        scope = vars(sys.modules[name])
        if (file := Path(scope.get("__file__") or "").resolve()) not in texts:
            continue
        if _first_seen.get(name, [None])[0] is not scope["__spec__"]:  # a reload makes a new one
            _first_seen[name] = (
                scope["__spec__"],
                texts[file] if _is_as_compiled(file, scope) else "",
            )
        edited += [file] if _first_seen.get(name, (None, texts[file]))[1] != texts[file] else []
    return edited


def _is_as_compiled(file: Path, scope: Mapping[str, Any]) -> bool:
    """Python's cache keeps the time and size that the file had at its import."""
    cache, now = Path(importlib.util.cache_from_source(str(file))), file.stat()
    is_pythons = type(scope.get("__loader__")) is importlib.machinery.SourceFileLoader
    if sys.dont_write_bytecode or not (is_pythons and cache.is_file()):
        return True
    is_by_hash, *then = struct.unpack_from("<3L", cache.read_bytes(), 4)
    return bool(is_by_hash) or then == [int(now.st_mtime) % 2**32, now.st_size]


def _imported_files(file: Path, text: str) -> Iterator[Path]:
    """Nothing is imported to find them."""
    for level, dotted in _imports(text):
        names = dotted.split(".")
        if level:
            roots = [folder / names[0] for folder in file.parents[level - 1 : level]]
        elif module := sys.modules.get(names[0]):
            roots = _places(vars(module).get("__path__"), vars(module).get("__file__"))
        else:
            spec = importlib.util.find_spec(names[0])
            roots = _places(spec.submodule_search_locations, spec.origin) if spec else []
        for root in roots:
            for place in (root.joinpath(*names[1:depth]) for depth in range(1, len(names) + 1)):
                candidates = Path(f"{place}.py"), place / "__init__.py"
                yield from (candidate.resolve() for candidate in candidates if candidate.is_file())


def _places(folders: Any, file: str | None) -> list[Path]:
    return list(map(Path, folders or [str(file).removesuffix(".py")]))


@functools.lru_cache(1024)
def _imports(text: str) -> list[tuple[int, str]]:
    """Each dotted name that may be a module, with the count of dots before it."""
    try:
        nodes = list(ast.walk(ast.parse(text)))
    except SyntaxError:  # its import will say so
        return []
    names = [(0, a.name) for node in nodes if isinstance(node, ast.Import) for a in node.names]
    for node in (node for node in nodes if isinstance(node, ast.ImportFrom)):
        names += [(node.level, f"{node.module or ''}.{a.name}".lstrip(".")) for a in node.names]
    # Text imports too, as an entry point or through `importlib.import_module`.
    texts = [node.value for node in nodes if isinstance(node, ast.Constant)]
    names += [(0, found[1]) for t in texts if isinstance(t, str) and (found := _ENTRY.fullmatch(t))]
    for call in (node for node in nodes if isinstance(node, ast.Call) and node.args):
        if ast.unparse(call.func).endswith("import_module") and (first := call.args[0]):
            names += [(0, str(first.value))] if isinstance(first, ast.Constant) else []
    return [(level, name) for level, name in names if name.partition(".")[0].isidentifier()]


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
