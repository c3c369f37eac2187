"""Finding every result under the paths that the user names."""

import collections
import logging
import math
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from trueppo.errors import FileError
from trueppo.runs import folder
from trueppo.runs.reading import events, identity, monitors, readers, summaries
from trueppo.runs.reading.result import Hints, Result
from trueppo.system import tables

log = logging.getLogger(__name__)

_NEARLY_ALL = 0.9  # of its longest sibling's steps, for a trial whose files state no status
_SUMMARIES = {
    "result.json": summaries.read_rllib,
    "progress.csv": summaries.read_progress,
    "progress.txt": summaries.read_progress,
}
_LOGS = (*_SUMMARIES, "evaluations.npz")


def find_results(paths: Sequence[Path], hints: Hints) -> list[Result]:
    """Every trial, each with a status. Planned ones that left no log are `missing` or `failed`."""
    found: list[tuple[Path, Result]] = []
    roots = {path.resolve(): path for path in paths}
    for root, path in roots.items():
        if not path.exists():
            raise FileError(f"There is nothing at {path}. Check the path.")
        if not roots.keys().isdisjoint(root.parents):
            continue
        of_path = list(_in_folder(path, hints) if path.is_dir() else _in_file(path, hints))
        if not of_path:
            raise FileError(
                f"{path} holds no results. Name an experiment, a run folder, a table of scores, or "
                "logs of Stable-Baselines3, Baselines, CleanRL, Spinning Up, Tianshou or RLlib."
            )
        for result in of_path:
            if sum(other.parent == root.parent for other in roots) > 1 and _is_monitor(path):
                result.trial += f"/{path.name}"
            found.append((path, result))
    results = [result for _, result in found]
    if not hints.pool:
        identity.separate_recipes(results)
    by_name: dict[str, Result] = {}
    for path, result in found:
        if by_name.setdefault(result.name, result) is not result:
            raise FileError(
                f"Trial {result.name} appears twice, the second time in {path}. Rename one "
                "of the methods or trials."
            )
    _settle_statuses(results)
    return results


def _is_monitor(file: Path) -> bool:
    return file.name.lower().endswith("monitor.csv")


def _in_file(path: Path, hints: Hints) -> list[Result]:
    is_log = _is_monitor(path) or "tfevents" in path.name or path.name.lower() in _LOGS
    return _of_one_place([path], hints) if is_log else readers.read_scores(path)


def _in_folder(path: Path, hints: Hints) -> Iterator[Result]:
    by_place: dict[Path, list[Result]] = {}
    for place, folders, names in os.walk(path):
        # What a run logs aside, such as its evaluations, is read last and only if need be.
        folders[:] = sorted((n for n in folders if n[0] != "."), key=lambda n: (_is_aside(n), n))
        files = [Path(place, name) for name in sorted(names) if name[0] != "."]
        has_run = any(r.curve for above in Path(place).parents for r in by_place.get(above, ()))
        if has_run:  # which its own TensorBoard log or evaluations would only repeat
            files = [f for f in files if "tfevents" not in f.name and f.suffix != ".npz"]
        if _is_aside(Path(place).name) and (has_run or by_place.get(Path(place).parent / "train")):
            files = [file for file in files if not _is_monitor(file) and file.suffix != ".npz"]
        by_place[Path(place)] = _of_one_place(files, hints)
        yield from by_place[Path(place)]
    known = {place.relative_to(path).as_posix() for place in by_place if by_place[place]}
    for name in folder.read_manifest(path):
        if name not in known:
            method, env, trial = name.split("/")
            failed = (path / name / folder.ERROR).exists()
            yield Result(method, env, trial, status="failed" if failed else "missing")


def _is_aside(name: str) -> bool:
    return name.lower().startswith("eval")


def _of_one_place(files: list[Path], hints: Hints) -> list[Result]:
    """A run may leave several logs. The one that says most about its training is read."""
    for result in (results := _of_best_log(files, hints)):
        result.recipe.setdefault("score", "training")
    if results:
        return results
    for file in files:
        if file.suffix.lower() in (".csv", ".tsv") and file.name.lower() not in _LOGS:
            try:
                results += readers.read_scores(file)
            except tables.NoHeader:
                log.warning(f"Skipped {file}: it lacks the columns method, env, trial and score.")
    return results


def _of_best_log(files: list[Path], hints: Hints) -> list[Result]:
    named = {file.name.lower(): file for file in files}
    if progress := named.get("progress.csv"):
        try:
            return [readers.read_progress(progress)]
        except tables.NoHeader:
            if folder.read_info(progress.parent, anyones=True).get("format_version"):
                raise
    if of_episodes := [file for file in files if _is_monitor(file)]:
        return monitors.read_monitors(of_episodes, hints)
    for name, reader in _SUMMARIES.items():
        if name in named and (result := reader(named[name], hints)):
            return [result]
    of_tensorboard = [file for file in files if "tfevents" in file.name]
    if of_tensorboard and (results := events.read_events(of_tensorboard, hints)):
        return results
    if "evaluations.npz" in named:
        return [summaries.read_evaluations(named["evaluations.npz"], hints)]
    if progress:
        raise FileError(
            f"{progress} has no columns of steps and scores: neither global_step and mean_reward, "
            "nor those of Stable-Baselines3, Baselines or RLlib. Stable-Baselines3 logs scores "
            "only around a Monitor. Name another log, or restore the header if it was lost."
        )
    if of_tensorboard:
        log.warning(f"Skipped {files[0].parent}: its TensorBoard log has no training scores.")
    return []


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
