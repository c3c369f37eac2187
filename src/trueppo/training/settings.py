"""Cutting `Config`, the user's flat view, into the few settings that each package reads."""

import copy
import dataclasses
from typing import Any, TypeVar

from trueppo.config import Config
from trueppo.config.settings import PARTS
from trueppo.envs.settings import EnvSettings
from trueppo.system import usercode

Settings = TypeVar("Settings")


def select(kind: type[Settings], config: Config, **instead: Any) -> Settings:
    """A dataclass whose fields are named as settings, filled from `config` and `instead`."""
    names = (field.name for field in dataclasses.fields(kind))  # type: ignore[arg-type]
    return kind(
        **{name: instead[name] if name in instead else getattr(config, name) for name in names}
    )


def env_settings(config: Config, **instead: Any) -> EnvSettings:
    layout = "flat" if config.encoder == "mlp" else config.image_layout
    return select(EnvSettings, config, image_layout=layout, **instead)


def imported_parts(config: Config, names: tuple[str, ...] = tuple(PARTS)) -> dict[str, Any]:
    """These settings, with the user's code in place of its name.

    A module is imported once in a process, so objects are copied: each run starts from their
    first state. Parts that share an object share its copy.
    """
    values = {name: getattr(config, name) for name in names}
    named = {k: v for k, v in values.items() if isinstance(v, str) and v not in PARTS[k]}
    return values | copy.deepcopy({k: usercode.import_object(v) for k, v in named.items()})
