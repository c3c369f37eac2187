"""Settings in TOML: presets, users' config files and a run's `config.toml`."""

import re
import tomllib
from importlib import resources
from pathlib import Path
from typing import Any

from trueppo.errors import ConfigError, suggest
from trueppo.system.storage import read_text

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
    """The keys and values of a TOML file, forgiving the quotes that people leave out."""
    text = read_text(path, limit_mb)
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


def _quote_bare_value(line: str) -> str:
    try:
        tomllib.loads(line)
    except (tomllib.TOMLDecodeError, RecursionError):
        if len(line) < 1000 and (match := _BARE_VALUE.fullmatch(line)):
            word = match[2].lower()
            return f"{match[1]}= " + (word if word in ("true", "false") else f'"{match[2]}"')
    return line
