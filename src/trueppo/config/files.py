"""Settings in files: presets, users' config files and a run's `config.toml`."""

import re
import tomllib
from importlib import resources
from pathlib import Path
from typing import Any

from trueppo.errors import ConfigError, suggest
from trueppo.system.storage import read_text

_MOST_VALUES = 1_000_000
_PRESETS = resources.files("trueppo") / "presets"
# A value that TOML refuses for want of quotes, such as `steps = 10M` or `clip = off`.
_BARE_VALUE = re.compile(r"""(\s*[\w-]+\s*)[=:]\s*([^\s"'\[{#][^"\\#]*?)\s*(#.*)?""")


def preset_names() -> list[str]:
    return sorted(p.name.removesuffix(".toml") for p in _PRESETS.iterdir() if ".toml" in p.name)


def preset_text(name: str) -> str:
    known = str(name).strip().lower().replace("_", "-")
    if known not in preset_names():
        raise ConfigError(
            f"There is no preset {name!r}. {suggest(known, preset_names())} "
            "`trueppo presets` lists them."
        )
    return (_PRESETS / f"{known}.toml").read_text(encoding="utf-8")


def read_settings(path: Path, limit_mb: int = 1) -> dict[str, Any]:
    """The keys and values of a YAML file; or a TOML one, forgiving quotes that are left out."""
    text = read_text(path, limit_mb)
    if path.suffix.lower() in (".yaml", ".yml"):
        return _read_yaml(path, text)
    try:
        return tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError):
        pass
    try:
        return tomllib.loads("\n".join(map(_quote_bare_value, text.split("\n"))))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise ConfigError(
            f"{path} is not valid TOML: {error}. Write one `name = value` a line."
        ) from None


def _read_yaml(path: Path, text: str) -> dict[str, Any]:
    import yaml

    class Loader(yaml.SafeLoader):
        """The Zoo saves a run's settings as an OrderedDict, which is read as plain data."""

    Loader.add_constructor(
        "tag:yaml.org,2002:python/object/apply:collections.OrderedDict",
        lambda loader, node: dict(*loader.construct_sequence(node, deep=True)),  # type: ignore[arg-type]
    )
    try:
        stored = yaml.load(text, Loader)
    except (yaml.YAMLError, RecursionError, TypeError, ValueError) as error:
        problem = " ".join(str(error).split())[:300]
        raise ConfigError(f"{path} is not plain YAML: {problem}. Write `name: value`.") from None
    waiting, count = [stored], 0
    while waiting:  # a few aliases can stand for a billion values
        node = waiting.pop()
        waiting += (
            node.values() if isinstance(node, dict) else node if isinstance(node, list) else ()
        )
        if (count := count + 1) + len(waiting) > _MOST_VALUES:
            raise ConfigError(f"{path} stands for over {_MOST_VALUES:,} values. Use fewer aliases.")
    if not isinstance(stored, dict):
        raise ConfigError(f"{path} holds no settings. Write one `name: value` a line.")
    return {str(name): value for name, value in stored.items()}


def _quote_bare_value(line: str) -> str:
    try:
        tomllib.loads(line)
    except (tomllib.TOMLDecodeError, RecursionError):
        if len(line) < 1000 and (match := _BARE_VALUE.fullmatch(line)):
            word = match[2].lower()
            return f"{match[1]}= " + (word if word in ("true", "false") else f'"{match[2]}"')
    return line
