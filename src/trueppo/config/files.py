"""Settings in files: presets, users' config files and a run's `config.toml`."""

import tomllib
from importlib import resources
from pathlib import Path
from typing import Any

from trueppo.errors import ConfigError, suggest

_MOST_VALUES = 1_000_000
_PRESETS = resources.files("trueppo") / "presets"


def preset_names() -> list[str]:
    return sorted(p.name.removesuffix(".toml") for p in _PRESETS.iterdir() if ".toml" in p.name)


def preset_name(name: str) -> str:
    """As it is listed, from any spelling."""
    known = str(name).strip().lower().replace("_", "-")
    if known not in preset_names():
        raise ConfigError(
            f"There is no preset {name!r}. {suggest(known, preset_names())} "
            "`trueppo presets` lists them."
        )
    return known


def preset_text(name: str) -> str:
    return (_PRESETS / f"{preset_name(name)}.toml").read_text(encoding="utf-8")


def preset_settings(name: str) -> dict[str, Any]:
    return tomllib.loads(preset_text(name))


def read_settings(path: Path, text: str) -> dict[str, Any]:
    """The keys and values in the text of a YAML or TOML file."""
    if is_yaml(path):
        return _read_yaml(path, text)
    try:
        return tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise ConfigError(
            f"{path} is not valid TOML: {error}. Write one `name = value` a line."
        ) from None


def is_yaml(path: Path) -> bool:
    return path.suffix.lower() in (".yaml", ".yml")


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
