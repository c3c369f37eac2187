"""Trials as Ray tasks. No file system is shared: run folders travel through one actor."""

import contextlib
import logging
import math
import os
import socket
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from trueppo.errors import ConfigError, require
from trueppo.experiments.plan import FollowUp, Trial
from trueppo.experiments.trial import record_failure, run_trial
from trueppo.runs import folder
from trueppo.system import machine, storage

Files = dict[str, bytes]
_RETRIES = 5
_POLL_S = 0.5
_SLICES = 10_000  # the finest that Ray cuts a GPU


class Mailbox:
    """The latest files of each running trial. It lives on the driver's node."""

    def __init__(self) -> None:
        self._files: dict[str, Files] = {}
        self._new: set[str] = set()

    def put(self, name: str, files: Files) -> None:
        self._files[name] = files
        self._new.add(name)

    def get(self, name: str) -> Files | None:
        return self._files.get(name)

    def news(self, ended: list[str]) -> dict[str, Files]:
        fresh, self._new = {name: self._files[name] for name in self._new}, set()
        for name in ended:
            self._files.pop(name, None)
        return fresh


def _task(trial: Trial, mailbox: Any, at_start: Files) -> None:
    import ray

    os.environ.update(machine.share(_cores(trial)))
    if not ray.get_gpu_ids():  # some versions of Ray show such a task every GPU
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    machine.tune_process()
    with tempfile.TemporaryDirectory() as scratch:
        path, sent = Path(scratch, "run"), None
        # On a retry, the mailbox has what the lost node had reached.
        _write(path, ray.get(mailbox.get.remote(trial.name)) or at_start)

        def send_if_saved() -> None:
            nonlocal sent
            saved = (path / folder.CHECKPOINT).stat()
            if sent != (sent := (saved.st_ino, saved.st_mtime_ns)):
                ray.get(mailbox.put.remote(trial.name, _read(path)))

        run_trial(trial, path, send_if_saved)
        ray.get(mailbox.put.remote(trial.name, _read(path)))


def run_on_ray(
    trials: list[Trial],
    out: Path,
    jobs: int | None,
    address: str,
    follow_up: FollowUp | None = None,
) -> Iterator[set[str]]:
    """Yields the names of the trials that have reported, twice a second."""
    if address == "local" and "ray" not in sys.modules:  # it reads these on import
        os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
        os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # listen on loopback only
    ray = require("ray", "ray")
    with _connected(ray, address, jobs):
        # Not soft: Ray would then move the mailbox off a busy node, to one that may die.
        here = ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy(
            ray.get_runtime_context().get_node_id(), soft=False
        )
        mailbox = ray.remote(Mailbox).options(num_cpus=0, scheduling_strategy=here).remote()
        # A search's runs are many and short, so they share processes. But PyTorch keeps the GPUs
        # that it first saw.
        is_shared = follow_up is not None and not ray.cluster_resources().get("GPU")
        task = ray.remote(max_retries=_RETRIES, max_calls=0 if is_shared else 1)(_task)
        waiting, running, heard = list(trials), dict[Any, str](), set[str]()
        placed, by_name = dict[str, dict[str, Any]](), dict[str, Trial]()
        try:
            while waiting or running:
                while waiting and len(running) < (jobs or len(trials)):
                    needs = _placement(ray, waiting[0], [placed[name] for name in running.values()])
                    if needs is None:
                        break
                    trial = waiting.pop(0)
                    placed[trial.name], by_name[trial.name] = needs, trial
                    files = _read(out / trial.name)
                    reference = task.options(**needs).remote(trial, mailbox, files)
                    running[reference] = trial.name
                ready, _ = ray.wait(list(running), timeout=_POLL_S)
                ended = {reference: running.pop(reference) for reference in ready}
                for name, files in ray.get(mailbox.news.remote(list(ended.values()))).items():
                    _write(out / name, files)
                    heard.add(name)
                for reference, name in ended.items():
                    try:
                        ray.get(reference)
                    except ray.exceptions.RayError as error:
                        record_failure(out / name, str(error))
                    waiting += follow_up(by_name[name]) if follow_up else []
                yield heard & set(running.values())
        finally:
            for reference in running:
                ray.cancel(reference, force=True)


@contextlib.contextmanager
def _connected(ray: Any, address: str, jobs: int | None) -> Iterator[None]:
    if ray.is_initialized():  # the caller's own connection stays open
        yield
        return
    options: dict[str, Any] = {"logging_level": logging.ERROR, "log_to_driver": False}
    if address == "local":
        options |= {"num_cpus": max(jobs or 1, machine.cores()), "include_dashboard": False}
    elif address != "auto":
        _check_reachable(address)
    try:
        ray.init(address, **options)
    except (ConnectionError, ValueError) as error:
        raise ConfigError(f"Cannot join Ray at {address}: {error} Check --ray.") from None
    try:
        yield
    finally:
        ray.shutdown()


def _check_reachable(address: str) -> None:
    """Ray itself would keep trying for many minutes."""
    host, _, port = address.removeprefix("ray://").rpartition(":")
    try:
        socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()
    except (OSError, ValueError, OverflowError):
        raise ConfigError(
            f"No Ray cluster answers at {address!r}. Give --ray local, auto, or its head's "
            "host:port."
        ) from None


def _cores(trial: Trial) -> int:
    return trial.config.threads if isinstance(trial.config.threads, int) else 1


def _placement(ray: Any, trial: Trial, running: list[dict[str, Any]]) -> dict[str, Any] | None:
    """The options of a trial's task. On a node with GPUs, its share of them is that of the cores.

    Where only some nodes have GPUs, a trial that could do without waits for the first free cores,
    whichever node has them: None says that there are none yet.
    """
    cores, device = _cores(trial), trial.config.device
    nodes = [(node["NodeID"], node["Resources"]) for node in ray.nodes() if node["Alive"]]
    nodes = [(node_id, has) for node_id, has in nodes if has.get("CPU", 0) >= cores]
    shares = {
        node_id: math.floor(_SLICES * min(1, cores * has.get("GPU", 0) / has["CPU"])) / _SLICES
        for node_id, has in nodes
    }
    if device == "cpu" or not any(shares.values()):
        return {"num_cpus": cores}
    if device != "auto" or all(shares.values()):
        return {"num_cpus": cores, "num_gpus": min(filter(None, shares.values()))}
    for node_id, has in sorted(nodes, key=lambda node: -shares[node[0]]):
        on_node = (
            o["num_cpus"]
            for o in running
            if getattr(o.get("scheduling_strategy"), "node_id", None) == node_id
        )
        if sum(on_node) + cores <= has["CPU"]:
            there = ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy(
                node_id, soft=True
            )
            return {"num_cpus": cores, "num_gpus": shares[node_id], "scheduling_strategy": there}
    return None


def _read(path: Path) -> Files:
    files = (file for file in path.glob("*") if file.is_file() and not file.name.startswith("."))
    return {file.name: file.read_bytes() for file in files}


def _write(path: Path, files: Files) -> None:
    """Logs first and `info.json` last, so that a folder cut off midway still resumes."""
    if folder.ERROR not in files:
        (path / folder.ERROR).unlink(missing_ok=True)
    with folder.starting(path):
        for name in sorted(files, key=lambda n: (n == folder.INFO, n == folder.CHECKPOINT)):
            write = _write_in_place if "tfevents" in name else storage.write_atomically
            write(path / Path(name).name, files[name])


def _write_in_place(file: Path, data: bytes) -> None:
    """TensorBoard follows an event file that grows, and not one that is replaced."""
    file.touch()
    with storage.writing(file), file.open("r+b") as stream:
        stream.write(data)
        stream.truncate()
