"""Which method, environment and trial a log belongs to. What may differ is never pooled."""

import collections
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from trueppo.envs.atari import games
from trueppo.envs.source import short_name_of
from trueppo.runs.reading.result import Curve, Hints, Result

_ENV_ID = r"[A-Za-z][\w.-]*-v\d+"
# What tells one seed's folder from the next: 3, seed_3, exp_s3, run3, or SB3's own PPO_3.
_SEED = re.compile(
    r"^\d+$|(?i:(^|[-_. ])(seed|s|run|trial)[-_= ]?\d+(?=$|[-_ ]))|(?<=^[A-Z0-9]{3})_\d+$"
)
_UNKNOWN = "unknown"


def is_folder_of(name: str, env: str) -> bool:
    if game := games.benchmark_game(env):
        return game == games.benchmark_game(name)
    return re.sub(r"\W", "", short_name_of(env)) == re.sub(r"\W", "", name)


def placed(
    place: Path,
    library: str,
    curve: Curve,
    hints: Hints,
    env: str | None = None,
    recipe: Mapping[str, Any] | None = None,
) -> Result:
    """Another library's trial. `env` and `recipe` are what its own files state."""
    *_, fourth, third, second, last = *["ppo"] * 4, *place.resolve().parts[1:]
    env, known, notes = env or hints.env_name, dict(recipe or {}), list[str]()

    def names_env(name: str) -> bool:
        if env:
            return is_folder_of(name, env)
        return bool(re.fullmatch(_ENV_ID, name) or games.benchmark_game(name))

    if names_env(second):
        method, folder_of_env, trial = third, second, last
    elif (zoo := re.fullmatch(r"(.+?)_(\d+(_[-\w]{36})?)", last)) and names_env(zoo[1]):
        method, folder_of_env, trial = second, zoo[1], zoo[2]  # the RL Zoo's layout
    elif names_env(fourth) and second.isdecimal():
        method, folder_of_env, trial = third, fourth, f"{second}/{last}"  # Tianshou's examples'
    elif names_env(third) and last.isdecimal():
        method, folder_of_env, trial = second, third, last
    else:
        method, folder_of_env, trial = library, _UNKNOWN, f"{second}/{last}"
        named = [name for name in place.resolve().parts if re.fullmatch(_ENV_ID, name)]
        if not env and named:
            folder_of_env = named[-1]
        elif not env and library == "sb3" and last.isdecimal():
            method, folder_of_env, trial = third, second, last
            notes.append(
                "Some logs name no environment, so their folders are read as "
                "method/environment/trial. If that is wrong, give --env-name."
            )
        elif not env:
            notes.append("Some logs name no environment. Give it with --env-name.")
        if not (recipe and env):  # only the folders can say what belongs together
            known["folder"] = str(Path(*(_SEED.sub("", name) for name in place.resolve().parts)))
    if env and games.benchmark_game(env):
        known["env_id"] = env  # two ids of one game differ in their rules
    return Result(method, env or folder_of_env, trial, curve=curve, recipe=known, notes=notes)


def separate_recipes(results: list[Result]) -> None:
    """Rename the trials of a method that holds several recipes, after what tells them apart."""
    by_method = collections.defaultdict(list)
    for result in results:
        by_method[result.method].append(result)
    for method, trials in by_method.items():
        labels: list[tuple[str, ...]] = [()] * len(trials)
        for name in dict.fromkeys(name for trial in trials for name in trial.recipe):
            values = _values(name, trials)
            seen: dict[Any, set[str | None]] = collections.defaultdict(set)
            for trial, label, value in zip(trials, labels, values, strict=True):
                seen[trial.env, label] |= {value} - {None}
            if any(len(of_group) > 1 for of_group in seen.values()):
                labels = [
                    label if value is None else (*label, value)
                    for label, value in zip(labels, values, strict=True)
                ]
        for trial, label in zip(trials, labels, strict=True):
            if label:
                trial.method = f"{method}[{', '.join(label)}]"
                trial.notes.append(
                    f"The trials of {method} differ, or may, so each kind is a method of its own. "
                    "If they are seeds of one method, give --pool."
                )


def _values(name: str, trials: list[Result]) -> list[str | None]:
    values = [trial.recipe.get(name) for trial in trials]
    if name != "folder":
        return [None if value is None else f"{name}={value}" for value in values]
    shared = os.path.commonpath([value for value in values if value])
    return [value and os.path.relpath(value, shared) for value in values]


def scalars(table: Any, ignored: str, prefix: str = "") -> dict[str, Any]:
    """The settings of a nested table, without those that match `ignored` or hold an address."""
    flat: dict[str, Any] = {}
    for name, value in table.items() if isinstance(table, dict) else ():
        if re.search(ignored, name):
            continue
        if isinstance(value, dict):
            flat |= scalars(value, ignored, f"{prefix}{name}.")
        elif " at 0x" not in str(value):
            flat[prefix + name] = str(value)
    return flat
