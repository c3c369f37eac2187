"""The one rule for a run that goes on: whatever differs is refused, or recorded with its step.

A recipe is all that a run is: its environment and settings, checksums of the code and data that
their names leave open, and what its inputs and outputs mean. Each checkpoint holds its own.
"""

import logging
import os
from collections.abc import Mapping
from typing import Any

from trueppo.config import Config
from trueppo.config.settings import FIXED_AT_THE_START, OF_THE_MACHINE, PARTS
from trueppo.config.stored import to_stored
from trueppo.envs.source import EnvSource, resolve
from trueppo.envs.spaces.layouts import first_difference
from trueppo.errors import ConfigError
from trueppo.planning.given import Given
from trueppo.runs.agent_files import agent_file
from trueppo.system import identity, usercode

log = logging.getLogger(__name__)

Recipe = dict[str, Any]
Change = dict[str, Any]  # its `step`, `name`, `from` and `to`


def checksums(source: EnvSource, config: Config, with_teacher: bool = True) -> dict[str, str]:
    """Of the user's code and data. A resume needs no teacher, which may be gone by then."""
    unnamed: dict[str, Any] = {
        name: _behind(getattr(config, name))
        for name, built_in in PARTS.items()
        if getattr(config, name) not in (None, *built_in)
    }
    if config.imitate is not None and with_teacher:
        unnamed["imitate"] = _behind(config.imitate)
    if config.opponents:
        unnamed["opponents"] = {
            p: _behind(who, is_agent=True) for p, who in config.opponents.items()
        }
    for name in ("env_kwargs", "eval_env_kwargs"):
        if not identity.is_plain(getattr(config, name)):
            unnamed[name] = getattr(config, name)

    by_name = {"env": source.checksum()} | {k: identity.checksum(v) for k, v in unnamed.items()}
    if config.eval_env is not None:
        by_name["eval_env"] = resolve(config.eval_env).checksum()
    return by_name


def _behind(given: Any, is_agent: bool = False) -> Any:
    """What a name stands for. A named object is all in its file's text, but for chance."""
    if isinstance(given, str) and usercode.names_code(given):
        code = usercode.import_object(given)
        is_definition = hasattr(code, "__qualname__")
        return code if is_definition else (usercode.module_of(given), given.rpartition(":")[2])
    if is_agent and hasattr(given, "_model"):
        return given._model.state_dict()
    if is_agent and isinstance(given, Mapping):
        return {player: _behind(agent, is_agent) for player, agent in given.items()}
    return agent_file(given) if is_agent and isinstance(given, str | os.PathLike) else given


def describe(source: EnvSource, config: Config, given: Given) -> Recipe:
    """All but `meaning`, which only the environments can tell."""
    sums = given.checksums or checksums(source, config, with_teacher=given.earlier is None)
    return {"settings": {"env": source.name, **to_stored(config)}, "checksums": dict(sums)}


def changes(then: Recipe, now: Recipe, step: int) -> list[Change]:
    """What differs. Raises where that would make the checkpoint mean something else."""
    entries = []
    for name, new in now["settings"].items():
        old = then["settings"][name]
        sums = [(r["checksums"] or {}).get(name) for r in (then, now)]
        is_known = then["checksums"] is not None and name != "imitate"
        is_code = name in PARTS and not {old, new} & {"off", *PARTS[name]}
        is_renamed = (is_code or name == "env") and not _is_id(old, new)
        if is_known and sums[0] != sums[1] and (old == new or all(sums)):
            old, new = f"{old} (checksum {sums[0]})", f"{new} (checksum {sums[1]})"
        elif old == new or (all(sums) and is_renamed):
            continue
        is_gained_or_lost = name == "value_learning_rate" and "off" in (old, new)
        is_gained_or_lost |= name == "limits" and old.keys() != new.keys()
        if is_gained_or_lost or (name in FIXED_AT_THE_START and not is_code):
            raise refusal(name, old, new)
        entries.append({"step": step, "name": name, "from": _short(old), "to": _short(new)})
    return entries


def _is_id(*names: str) -> bool:
    return any(not (usercode.names_code(name) or usercode.is_placeholder(name)) for name in names)


def _short(value: Any) -> Any:
    text = str(value)
    return value if len(text) <= 500 else f"{text:.480}... ({identity.checksum(text.encode())})"


def check_meaning(then: Recipe, meaning: dict[str, str]) -> None:
    if difference := first_difference(then["meaning"] or meaning, meaning):
        raise refusal(f"The {difference[0]}", *difference[1:])


def refusal(name: str, old: Any, new: Any) -> ConfigError:
    return ConfigError(
        f"{name} cannot change on resume: it was {old}, and now it is {new}. That would be another "
        "run. Undo the change, or start one from this agent with --init-from."
    )


def announce(entries: list[Change]) -> None:
    for entry in entries:
        if entry["name"] not in OF_THE_MACHINE:  # where those matter, the resume says so itself
            text = "From step {step:,} on, {name} is {to}, and not {from}. info.json records that."
            log.warning(text.format_map(entry))
