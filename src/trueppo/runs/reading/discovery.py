"""Finding every result under the paths that the user names."""

import collections
import logging
import math
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from trueppo.errors import FileError
from trueppo.runs import folder
from trueppo.runs.reading import readers
from trueppo.runs.reading.readers import Result
from trueppo.system import tables

log = logging.getLogger(__name__)

_NEARLY_ALL = 0.9  # of its longest sibling's steps, for a trial whose files state no status


def find_results(paths: Sequence[Path]) -> list[Result]:
    """Every trial, each with a status. Planned ones that left no log are `missing` or `failed`."""
    results: dict[str, Result] = {}
    roots = {path.resolve(): path for path in paths}
    for root, path in roots.items():
        if not path.exists():
            raise FileError(f"There is nothing at {path}. Check the path.")
        if not roots.keys().isdisjoint(root.parents):
            continue
        of_path = list(_in_folder(path) if path.is_dir() else _in_file(path))
        if not of_path:
            raise FileError(
                f"{path} holds no results. Name an experiment, a run folder, a folder of "
                "progress.csv, monitor.csv or CleanRL logs, or a table of scores."
            )
        for result in of_path:
            if results.setdefault(result.name, result) is not result:
                raise FileError(
                    f"Trial {result.name} appears twice, the second time in {path}. Rename one "
                    "of the methods or trials."
                )
    _settle_statuses(list(results.values()))
    return list(results.values())


def _in_file(path: Path) -> list[Result]:
    name = path.name.lower()
    if name.endswith("monitor.csv"):
        return [readers.read_monitors([path])]
    if "tfevents" in name:
        return list(filter(None, [readers.read_events([path])]))
    return [readers.read_progress(path)] if name == "progress.csv" else readers.read_scores(path)


def _in_folder(path: Path) -> Iterator[Result]:
    of_path = []
    for place, folders, names in os.walk(path):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        of_path += _of_one_place([Path(place, name) for name in sorted(names) if name[0] != "."])
    yield from of_path
    known = {result.name for result in of_path}
    for name in folder.read_manifest(path):
        failed = (path / name / folder.ERROR).exists()
        method, env, trial = name.split("/")
        planned = Result(method, env, trial, status="failed" if failed else "missing")
        if planned.name not in known:
            yield planned


def _of_one_place(files: list[Path]) -> list[Result]:
    monitors = [file for file in files if file.name.lower().endswith("monitor.csv")]
    if monitors:  # Stable-Baselines3 may keep a progress.csv of its own beside them
        return [readers.read_monitors(monitors)]
    for file in files:
        if file.name.lower() == "progress.csv":
            return [readers.read_progress(file)]
    if events := [file for file in files if "tfevents" in file.name]:
        if result := readers.read_events(events):
            return [result]
        log.warning(f"Skipped {events[0].parent}: its TensorBoard log has no CleanRL scores.")
    results = []
    for file in files:
        if file.suffix.lower() in (".csv", ".tsv"):
            try:
                results += readers.read_scores(file)
            except tables.NoHeader:
                log.warning(f"Skipped {file}: it lacks the columns method, env, trial and score.")
    return results


def _settle_statuses(results: list[Result]) -> None:
    longest: dict[tuple[str, str], int] = collections.defaultdict(int)
    for result in results:
        key = result.method, result.env
        longest[key] = max(longest[key], result.steps or 0)
    for result in results:
        short = (result.steps or math.inf) < _NEARLY_ALL * longest[result.method, result.env]
        result.status = result.status or ("unfinished" if short else "done")
        if result.status == "done" and math.isnan(result.score):
            result.status = "without a score"
