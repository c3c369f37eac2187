"""From a run folder back to a trainer that goes on where it stopped."""

import collections
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from trueppo.config import Config
from trueppo.config.settings import (
    CHANGEABLE_ON_RESUME,
    OF_THE_MACHINE,
    PARTS,
    checked,
    respelt,
    to_stored,
)
from trueppo.envs.source import EnvLike, EnvSource, resolve, resolve_stored
from trueppo.errors import ConfigError, Error, FileError
from trueppo.runs import folder, recipe, recorder
from trueppo.system import machine, usercode
from trueppo.system.storage import State
from trueppo.training.team import Team
from trueppo.training.trainer import Trainer

log = logging.getLogger(__name__)


def stored_run(
    path: Path, env: EnvLike | EnvSource | None, handed_in: Mapping[str, Any]
) -> tuple[EnvSource, Config]:
    """A run's environment and settings, with what its files cannot hold handed in again."""
    given = respelt({name: value for name, value in handed_in.items() if value is not None})
    env_name, stored = folder.read_config(path)
    for name in given.keys() - set(CHANGEABLE_ON_RESUME):
        if (new := checked(name, given[name])) != getattr(stored, name):
            raise recipe.refusal(
                name, to_stored(stored)[name], list(new) if isinstance(new, tuple) else new
            )
    config = stored.replace(**given)
    for name in (*PARTS, "eval_env"):
        if usercode.is_placeholder(getattr(config, name)):
            raise ConfigError(
                f"The run's {name} was the Python object {getattr(config, name)}, which a file "
                f"cannot hold. Hand it in again with {name}=, or --{name.replace('_', '-')}."
            )
    source = resolve_stored(env_name, trusted=True) if env is None else resolve(env)
    return source, config


def settings_for(
    path: Path, state: State, env: EnvLike | EnvSource | None, changes: dict[str, Any]
) -> tuple[EnvSource, Config, dict[str, Any]]:
    """The environment, the settings, and what `auto` became before and can be again."""
    source, config = stored_run(path, env, changes)
    changed = {name for name, value in respelt(changes).items() if value is not None}
    then = state["machine"]
    possible = {
        "threads": then["engine"] == "torch" and then["threads"] <= machine.cores(),
        "precision": then["precision"] == "fp32"
        or (then["precision"] == "bf16" and machine.has_native_bf16()),
        "engine": then["engine"] == "torch"
        or not ({"device", "precision"} & changed or Team.launched().size > 1),
        "device": then["device"] == "cpu",
    }
    earlier = {k: then[k] for k, can in possible.items() if can and getattr(config, k) == "auto"}
    return source, config, earlier


def restore(assembly: Any, trainer: Trainer, state: State, path: Path) -> list[dict[str, Any]]:
    """Returns a change for each reason why some episodes could not go on."""
    changed = trainer.progress.team.leaders(recorder.differences(state["machine"], trainer))
    if len(state["trainer"]["envs"]) != trainer.config.num_envs:
        raise _misfit(path, f"it has {len(state['trainer']['envs'])} environments")
    try:
        assembly.restore_learning(trainer, state["trainer"])
    except (KeyError, ValueError, TypeError, RuntimeError) as error:
        raise _misfit(path, str(error)) from None
    fresh = assembly.restore_episodes(trainer, state["trainer"], changed)
    entries, step = [], trainer.progress.global_step
    for reason, count in collections.Counter(fresh).items():
        share = f"{count} of {trainer.config.num_envs} environments"
        text = f"{share} start fresh episodes, because {reason}"
        entries.append({"step": step, "name": "episodes", "from": "open", "to": text})
        if not trainer.progress.is_finished and trainer.progress.team.leads:
            log.warning(f"This resume is not exact: {text}.")
    return entries


def _misfit(path: Path, why: str) -> Error:
    return FileError(
        f"The checkpoint in {path} does not fit its settings or environment: {why}. Undo any "
        f"change to {folder.CONFIG}, the spaces or the encoder."
    )


def keep_changes(path: Path, source: EnvSource, config: Config, names: set[str]) -> None:
    """Write what has changed to config.toml, so that the next resume does not change it back.

    Machine settings hold for one resume only.
    """
    if names := names - set(OF_THE_MACHINE):
        env_name, stored = folder.read_config(path)
        stored = stored.replace(**{name: getattr(config, name) for name in names - {"env"}})
        folder.write_config(path, source.name if "env" in names else env_name, stored)
