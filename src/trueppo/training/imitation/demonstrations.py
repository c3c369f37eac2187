"""Recorded observations and actions: a Minari dataset, an `.npz` file, or a table of arrays."""

import json
import os
import re
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from trueppo.envs.contract import MASK_NAME
from trueppo.envs.spaces import tree
from trueppo.envs.spaces.layouts import Layouts
from trueppo.errors import ConfigError, FileError, require, suggest
from trueppo.system import machine, usercode

_NAMES = {
    "observations": ("observations", "observation", "obs", "states"),
    "actions": ("actions", "action", "acts"),
    "starts": ("episode_starts", "starts"),
    "ends": (
        "dones",
        "terminals",
        "terminations",
        "terminated",
        "timeouts",
        "truncations",
        "truncated",
    ),
    "masks": (MASK_NAME, f"{MASK_NAME}s", "masks"),
}


class Stretch(NamedTuple):
    """Consecutive steps. Each field is an array with a row for each, nested as its space is."""

    observations: Any
    actions: Any
    masks: Any
    starts: np.ndarray  # the step is an episode's first


def read(given: Any, layouts: Layouts) -> Iterator[Stretch]:
    if usercode.is_placeholder(given):
        raise ConfigError(
            f"imitate was the Python object {given}. Hand it in again, or set it off."
        )
    if isinstance(given, str | os.PathLike):
        path = Path(given).expanduser()
        is_file = path.is_file() or path.suffix.lower() == ".npz"
        given = _read_npz(path) if is_file else _open_minari(str(given), path)
    if isinstance(given, Mapping):
        yield _of_table(given, layouts)
    elif hasattr(given, "iterate_episodes"):
        for episode in given.iterate_episodes():
            count, masks = len(episode.rewards), (episode.infos or {}).get(MASK_NAME)
            yield Stretch(episode.observations, episode.actions, masks, np.arange(count) == 0)
    else:
        raise ConfigError(
            f"imitate is {given!r:.60}. Give a function, a Minari dataset or an .npz."
        )


def _read_npz(path: Path) -> dict[str, np.ndarray]:
    try:
        with zipfile.ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
        machine.require_memory(3 * size, str(path), "the number of demonstrations")
        with np.load(path, allow_pickle=False) as arrays:
            return dict(arrays)
    except ConfigError:
        raise
    except Exception as error:  # zipfile, zlib and NumPy each have errors of their own
        raise FileError(
            f"Cannot read {path}: {error}. Write it with numpy.savez(path, observations=..., "
            "actions=...), with an array for each key of a Dict, as in observations/key."
        ) from None


def _open_minari(name: str, path: Path) -> Any:
    minari = require("minari", "minari")
    folder = path if path.is_dir() else minari.storage.get_dataset_path(name)
    folder = folder / "data" if (folder / "data").is_dir() else folder
    try:
        metadata = json.loads((folder / "metadata.json").read_bytes())
        # Without its spaces, Minari would build the environment that the file names.
        _ = metadata["observation_space"], metadata["action_space"]
        return minari.MinariDataset(folder)
    except (OSError, ValueError, KeyError, TypeError):
        raise FileError(
            f"{name} is no whole Minari dataset on this machine. See `minari list local`; or name "
            "an .npz, or a function as file.py:name."
        ) from None


def _of_table(table: Mapping[str, Any], layouts: Layouts) -> Stretch:
    by_role: dict[str, dict[str, Any]] = {role: {} for role in _NAMES}
    for key, array in table.items():
        first, *rest = re.split("[/.]", key, maxsplit=1)
        for role in (role for role, names in _NAMES.items() if first.strip().lower() in names):
            by_role[role][first if role == "ends" else "".join(rest).replace("/", ".")] = array
    observations = _nested(by_role, "observations", layouts.observations.space, table)
    actions = _nested(by_role, "actions", layouts.actions.space, table)
    count = len(np.atleast_1d(tree.pick(actions, layouts.actions.leaves[0].path)))
    starts = np.arange(count) == 0
    for role, shift in (("starts", 0), ("ends", 1)):
        for flags in map(np.ravel, by_role[role].values()):
            if len(flags) != count:
                raise FileError(
                    f"There are {len(flags)} flags of {role} for {count} actions. Match them."
                )
            starts |= np.roll(flags != 0, shift)
    return Stretch(observations, actions, by_role["masks"].get(""), starts)


def _nested(by_role: Mapping[str, Any], role: str, space: Any, table: Mapping[str, Any]) -> Any:
    arrays = by_role[role]
    if "" in arrays:
        return arrays[""]
    names = [tree.dotted(path, "") for path, _ in tree.leaves(space)]
    if not arrays or "" in names:
        example = f"{role}/{names[0]}".rstrip("/")
        raise FileError(f"The demonstrations have no array {example!r}. {suggest(example, table)}")
    return tree.nest(space, map(arrays.get, names))  # a missing one is named where it is read
