"""From a run folder back to a trainer that goes on where it stopped."""

import collections
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from trueppo.config import Config
from trueppo.config.settings import CHANGEABLE_ON_RESUME, PARTS, overlay
from trueppo.envs.source import EnvLike, EnvSource, resolve, resolve_stored
from trueppo.errors import ConfigError, Error, FileError
from trueppo.runs import folder, recorder
from trueppo.system import machine, usercode
from trueppo.system.storage import State
from trueppo.training import assembly
from trueppo.training.trainer import Trainer

log = logging.getLogger(__name__)


def recipe(path: Path, env: EnvLike | None, changes: Mapping[str, Any]) -> tuple[EnvSource, Config]:
    """A run's environment and settings, with what its files cannot hold handed in again."""
    changes = overlay({}, {name: value for name, value in changes.items() if value is not None})
    for name in changes.keys() - set(CHANGEABLE_ON_RESUME):
        raise ConfigError(
            f"{name} cannot change on resume: that would be another run. Start one from this "
            "agent with --init-from."
        )
    env_name, config = folder.read_config(path)
    config = config.replace(**changes)
    for name in PARTS:
        if usercode.is_placeholder(getattr(config, name)):
            raise ConfigError(
                f"The run's {name} was the Python object {getattr(config, name)}, which a file "
                f"cannot hold. Hand it in again with {name}=, or --{name.replace('_', '-')}."
            )
    source = resolve_stored(env_name, trusted=True) if env is None else resolve(env)
    return source, config


def settings_for(
    path: Path, state: State, env: EnvLike | None, changes: dict[str, Any]
) -> tuple[EnvSource, Config, dict[str, Any]]:
    """The environment, the settings, and what `auto` became before and can be again."""
    source, config = recipe(path, env, changes)
    changed = {name for name, value in overlay({}, changes).items() if value is not None}
    then = state["machine"]
    possible = {
        "threads": then["threads"] <= machine.cores(),
        "precision": then["precision"] == "fp32" or machine.has_native_bf16(),
        "engine": then["engine"] == "torch" or not {"device", "precision"} & changed,
        "device": then["device"] == "cpu",
    }
    earlier = {k: then[k] for k, can in possible.items() if can and getattr(config, k) == "auto"}
    return source, config, earlier


def restore(trainer: Trainer, state: State, path: Path) -> None:
    changed = recorder.differences(state["machine"], trainer)
    if len(state["trainer"]["envs"]) != trainer.config.num_envs:
        raise _misfit(path, f"it has {len(state['trainer']['envs'])} environments")
    try:
        assembly.restore_learning(trainer, state["trainer"])
    except (KeyError, ValueError, TypeError, RuntimeError) as error:
        raise _misfit(path, str(error)) from None
    fresh = assembly.restore_episodes(trainer, state["trainer"], changed)
    if not trainer.progress.is_finished:
        for reason, count in collections.Counter(fresh.values()).items():
            log.warning(
                f"This resume is not exact: {count} of {trainer.config.num_envs} environments "
                f"start fresh episodes, because {reason}."
            )


def _misfit(path: Path, why: str) -> Error:
    return FileError(
        f"The checkpoint in {path} does not fit its settings or environment: {why}. Undo any "
        f"change to {folder.CONFIG}, the spaces or the encoder."
    )
