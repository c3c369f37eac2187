"""Settings in files: presets, users' config files and a run's `config.toml`."""

import tomllib
from importlib import resources
from pathlib import Path
from typing import Any

from trueppo.config import yaml_files
from trueppo.errors import ConfigError, suggest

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
        return yaml_files.read(path, text)
    try:
        return tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise ConfigError(
            f"{path} is not valid TOML: {error}. Write one `name = value` a line."
        ) from None


def is_yaml(path: Path) -> bool:
    return path.suffix.lower() in (".yaml", ".yml")
