"""`experiment.json`: the trials that were planned, so that a report can name missing ones."""

import json
from collections.abc import Iterable
from pathlib import Path

from trueppo.errors import FileError
from trueppo.system import storage

NAME = "experiment.json"
ERROR = "error.txt"  # in the folder of a trial that failed


def read(path: Path) -> list[str]:
    """Each planned trial, as method/env/number."""
    if not (path / NAME).is_file():
        return []
    try:
        stored = json.loads(storage.read_text(path / NAME, limit_mb=16))
        storage.check_version(path / NAME, int(stored["format_version"]))
        return ["{}/{}/{}".format(*name.split("/")) for name in stored["trials"]]
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise FileError(f"{path / NAME} is damaged. Delete it: the trials stay whole.") from None


def add(path: Path, names: Iterable[str]) -> None:
    stored = {"format_version": storage.FORMAT_VERSION, "trials": sorted({*read(path), *names})}
    storage.write_atomically(path / NAME, (json.dumps(stored, indent=1) + "\n").encode())
