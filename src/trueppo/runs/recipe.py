"""The one rule for a run that goes on: whatever differs is refused, or recorded with its step.

A recipe is a flat table of all that a run is: its environment, its settings, checksums of the code
and values that their names leave open, and what its inputs and outputs mean. Each checkpoint holds
the recipe that made it.
"""

import logging
from pathlib import Path
from typing import Any

from trueppo.config import Config
from trueppo.config.settings import OF_THE_MACHINE, OF_THE_WEIGHTS, PARTS, TABLES, to_stored
from trueppo.envs.source import EnvSource
from trueppo.envs.spaces.layouts import first_difference
from trueppo.errors import ConfigError, Error
from trueppo.runs import folder
from trueppo.system import storage, usercode
from trueppo.system.fingerprints import fingerprint
from trueppo.system.storage import State

log = logging.getLogger(__name__)

Recipe = dict[str, Any]
_FIXED = (*OF_THE_WEIGHTS, "seed", "num_envs", "rollout_steps", "optimizer", "self_play")


def checksums(source: EnvSource, config: Config) -> dict[str, str]:
    """Of the user's code, and of arguments that a file cannot hold."""
    by_name, stored = {"env": source.fingerprint()}, to_stored(config)
    for name, built_in in PARTS.items():
        if (code := getattr(config, name)) is not None and code not in built_in:
            by_name[name] = fingerprint(
                usercode.import_object(code) if isinstance(code, str) else code
            )
    for name in TABLES:
        if usercode.LOST_ARGUMENT in str(stored[name]):
            by_name[name] = fingerprint(getattr(config, name))
    return by_name


def describe(source: EnvSource, config: Config) -> Recipe:
    """All but `meaning`, which only the environments can tell."""
    return {
        "settings": {"env": source.name, **to_stored(config)},
        "checksums": checksums(source, config),
    }


def of_checkpoint(path: Path, state: State) -> Recipe:
    if "recipe" in state:
        recipe: Recipe = state["recipe"]
        # A setting that is newer than the checkpoint had the behaviour of its default.
        return recipe | {"settings": to_stored(Config()) | recipe["settings"]}
    from trueppo.training.agent import stored_layouts  # with torch, which a report can spare

    try:  # the first release wrote no recipe, but the agent beside the checkpoint has most of one
        agent = storage.read_state(path / folder.AGENT, "agent")
        settings = {"env": agent["env"], **to_stored(Config(**agent["settings"]))}
        return {"settings": settings, "checksums": {}, "meaning": stored_layouts(agent).meaning()}
    except Error:
        env_name, config = folder.read_config(path)
        return {"settings": {"env": env_name, **to_stored(config)}, "checksums": {}}


def changes(then: Recipe, now: Recipe, step: int) -> list[dict[str, Any]]:
    """What differs. Raises where that would make the checkpoint mean something else."""
    entries = []
    for name, new in now["settings"].items():
        old, sums = then["settings"][name], [r["checksums"].get(name) for r in (then, now)]
        is_code = name in PARTS and not {old, new} & {"off", *PARTS[name]}
        if all(sums) and sums[0] != sums[1]:
            old, new = f"{old} (checksum {sums[0]})", f"{new} (checksum {sums[1]})"
        elif old == new or (all(sums) and (is_code or name == "env") and not _is_id(old, new)):
            continue  # the same, or the same code under another name
        if name in _FIXED and not is_code:
            raise refusal(name, old, new)
        entries.append({"step": step, "name": name, "from": _short(old), "to": _short(new)})
    return entries


def _is_id(*names: str) -> bool:
    return any(not (usercode.names_code(name) or usercode.is_placeholder(name)) for name in names)


def _short(value: Any) -> Any:
    return value if len(str(value)) <= 500 else f"{value!s:.480}... ({fingerprint(value)})"


def check_meaning(then: Recipe, meaning: dict[str, str]) -> None:
    if difference := first_difference(then.get("meaning") or meaning, meaning):
        raise refusal(f"The {difference[0]}", *difference[1:])


def refusal(name: str, old: Any, new: Any) -> ConfigError:
    return ConfigError(
        f"{name} cannot change on resume: it was {old}, and now it is {new}. That would be another "
        "run. Undo the change, or start one from this agent with --init-from."
    )


def announce(entries: list[dict[str, Any]]) -> None:
    for entry in entries:
        if entry["name"] not in OF_THE_MACHINE:  # where those matter, the resume says so itself
            text = "From step {step:,} on, {name} is {to}, and not {from}. info.json records that."
            log.warning(text.format_map(entry))
