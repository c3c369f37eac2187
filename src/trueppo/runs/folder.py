"""The files of a run folder that describe it, and its checkpoints."""

import contextlib
import itertools
import json
import logging
import os
import shlex
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import filelock
import tomli_w

from trueppo.config import Config
from trueppo.config.files import is_yaml, read_settings
from trueppo.config.stored import to_stored
from trueppo.errors import ConfigError, FileError, RunError
from trueppo.runs import migrate
from trueppo.system import storage
from trueppo.system.storage import State

log = logging.getLogger(__name__)

CONFIG, INFO, LOCK = "config.toml", "info.json", ".lock"
AGENT, BEST, IMITATED = "agent.safetensors", "best.safetensors", "imitated.safetensors"
CHECKPOINT, PREVIOUS = "checkpoint.safetensors", "checkpoint.previous.safetensors"
MANIFEST = "experiment.json"  # the planned trials, so that a report can name missing ones
SEARCH = "search.json"  # in the folder of `tune`
ERROR = "error.txt"  # in the folder of a trial that failed
_STARTING = ".starting"
_OF_A_RUN = (CONFIG, INFO, AGENT, BEST, CHECKPOINT, PREVIOUS, "progress.csv", "episodes.csv")


def refuse_overwrite(path: Path) -> None:
    if path.exists() and not path.is_dir():
        raise ConfigError(f"{path} is a file. Give --out a new folder.")
    if (path / INFO).exists():
        raise ConfigError(
            f"{path} already holds a run. Choose another --out, or go on with it: "
            f"{resume_command(path)}"
        )
    for name in _OF_A_RUN:
        if (path / name).exists() and not (path / _STARTING).exists():
            raise ConfigError(
                f"{path} already holds a {name}, which a run would replace. Choose another --out."
            )


@contextlib.contextmanager
def starting(path: Path) -> Iterator[None]:
    """Marks files that are no run until `info.json` joins them. A new start may replace them."""
    with storage.writing(path):
        path.mkdir(parents=True, exist_ok=True)
        (path / _STARTING).touch()
    yield
    (path / _STARTING).unlink()


def resume_command(path: Path) -> str:
    return f"trueppo resume {shlex.quote(str(path))}"


def lock(path: Path) -> filelock.BaseFileLock:
    """The right to write. The system takes it back when its holder dies."""
    held = filelock.FileLock(path / LOCK, thread_local=False)
    with storage.writing(path):
        path.mkdir(parents=True, exist_ok=True)
        try:
            held.acquire(blocking=False)
        except filelock.Timeout:
            raise ConfigError(
                f"Another process is writing to {path}. Wait for it, or stop it first."
            ) from None
    return held


class Place:
    """A locked run folder. It is found by its absolute path, whatever the working directory."""

    def __init__(self, path: Path) -> None:
        self.path, self._identity = path.absolute(), path.stat()

    def checked(self) -> Path:
        """Its path, unless the folder has left it. Writing on would leave half a run there."""
        if not (self.path.exists() and os.path.samestat(self.path.stat(), self._identity)):
            raise RunError(
                f"{self.path} was moved or deleted while its run was training. If it was moved, "
                "its last checkpoint is whole: resume it where it is now."
            )
        return self.path


@contextlib.contextmanager
def claimed(parent: Path, name: str) -> Iterator[Path]:
    """A new folder `name-N`, which no other process can get. It is taken back if nothing starts."""
    made = [] if parent.exists() else [parent]
    with storage.writing(parent):
        for number in itertools.count(1):
            with contextlib.suppress(FileExistsError):
                (path := parent / f"{name}-{number}").mkdir(parents=True)
                break
    try:
        yield path
    except BaseException:
        for empty in (path, *made):
            with contextlib.suppress(OSError):
                empty.rmdir()
        raise


def write_config(path: Path, env_name: str, config: Config, name: str = CONFIG) -> None:
    text = tomli_w.dumps({"env": env_name, **to_stored(config)})
    storage.write_atomically(path / name, text.encode())


def read_settings_file(path: Path, limit_mb: int = 1) -> dict[str, Any]:
    text = storage.read_text(path, limit_mb)
    return migrate.settings(read_settings(path, text if is_yaml(path) else migrate.toml_text(text)))


def read_config(path: Path) -> tuple[str, Config]:
    """The name of a run's environment, and its settings."""
    settings = {key.lower(): value for key, value in read_settings_file(path / CONFIG, 64).items()}
    if not isinstance(env_name := settings.pop("env", None), str):
        raise FileError(f'{path / CONFIG} names no environment. Restore its line `env = "..."`.')
    return env_name, Config().overlaid(("file", settings))


def write_info(path: Path, info: dict[str, Any]) -> None:
    storage.write_atomically(path / INFO, (json.dumps(info, indent=2) + "\n").encode())


def read_info(path: Path, anyones: bool = False) -> dict[str, Any]:
    """With `anyones`, it may be absent or another library's."""
    if not (path / INFO).is_file():
        if anyones:
            return {}
        raise FileError(f"{path} is not a run folder: it has no {INFO}. Check the path.")
    try:
        stored = json.loads(storage.read_text(path / INFO, limit_mb=64))
        info = stored if isinstance(stored, dict) else {}
        if "format_version" in info or not anyones:
            storage.check_version(path / INFO, int(info["format_version"]))
            info = migrate.info(info)
    except (ValueError, KeyError, TypeError, OverflowError, RecursionError):
        raise FileError(
            f"{path / INFO} is damaged, or is not trueppo's. Copy it again from where it came."
        ) from None
    return info


def read_agent(path: Path) -> State:
    stored, version = storage.read_state(path, "agent")
    needed = {"env", "settings", "network", "observation_space", "action_space"}
    with contextlib.suppress(KeyError, TypeError, AttributeError):
        agents = (
            [stored["policies"][name] for name in stored["players"]]
            if "players" in stored
            else [stored]
        )
        if all(needed <= agent.keys() for agent in agents):
            return migrate.agent(stored, version)
    raise FileError(f"{path} is not a whole agent. Copy it again.")


def write_checkpoint(path: Path, state: State, latest_is_good: bool) -> None:
    data = storage.encode_state("checkpoint", state)
    storage.write_atomically(path / CHECKPOINT, data, path / PREVIOUS if latest_is_good else None)


def read_checkpoint(path: Path) -> tuple[State, bool]:
    """The newest whole checkpoint, and whether that is the latest one."""
    try:
        return migrate.checkpoint(*storage.read_state(path / CHECKPOINT, "checkpoint"), path), True
    except storage.NewerFormatError:
        raise
    except FileError as problem:
        try:
            state = migrate.checkpoint(*storage.read_state(path / PREVIOUS, "checkpoint"), path)
        except FileError:
            raise problem from None
    how = "damaged" if (path / CHECKPOINT).exists() else "missing"
    log.warning(f"{path / CHECKPOINT} is {how}. Going on from the previous one, {PREVIOUS}.")
    return state, False


def read_manifest(path: Path) -> list[str]:
    """Each planned trial, as method/env/number."""
    if not (path / MANIFEST).is_file():
        return []
    try:
        stored = json.loads(storage.read_text(path / MANIFEST, limit_mb=16))
        storage.check_version(path / MANIFEST, int(stored["format_version"]))
        return ["{}/{}/{}".format(*name.split("/")) for name in stored["trials"]]
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise FileError(
            f"{path / MANIFEST} is damaged. Delete it: the trials stay whole."
        ) from None


def read_search(path: Path) -> dict[str, Any]:
    """Where the search in this folder stands. It is empty if there is none."""
    if not (path / SEARCH).is_file():
        return {}
    try:
        state: dict[str, Any] = json.loads(storage.read_text(path / SEARCH, limit_mb=64))
        storage.check_version(path / SEARCH, int(state["format_version"]))
        state["stage"], state["spent_s"] = str(state["stage"]), float(state["spent_s"])
    except (ValueError, LookupError, TypeError, OverflowError, RecursionError):
        raise FileError(f"{path / SEARCH} is damaged. Copy it again from where it came.") from None
    return migrate.search(state)


def add_to_manifest(path: Path, names: Iterable[str]) -> None:
    stored = {
        "format_version": storage.FORMAT_VERSION,
        "trials": sorted({*read_manifest(path), *names}),
    }
    storage.write_atomically(path / MANIFEST, (json.dumps(stored, indent=1) + "\n").encode())
