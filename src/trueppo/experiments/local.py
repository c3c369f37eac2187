"""Trials side by side on this machine, each in a process with its share of the cores."""

import contextlib
import functools
import os
import shutil
import time
from collections.abc import Iterator
from pathlib import Path

from trueppo.experiments.plan import Trial
from trueppo.experiments.trial import record_failure, run_as_child
from trueppo.runs import folder
from trueppo.system import machine, storage
from trueppo.system.children import Child

_OUTPUT = "output.txt"
_POLL_S = 0.1
# How long a trial may take to finish its iteration and save. Then its last checkpoint must do.
_AFTER_CTRL_C_S, _AS_AN_ORPHAN_S = 120.0, 10.0


def run_locally(trials: list[Trial], out: Path, jobs: int | None) -> Iterator[set[str]]:
    """Yields the names of the running trials, several times a second."""
    threads = max(t.config.threads if isinstance(t.config.threads, int) else 1 for t in trials)
    waiting, gpus = list(trials), _gpus(trials)
    # Each process on a GPU holds a context of hundreds of MB there, so only one slot gets each GPU.
    # Further slots keep to the CPU; unless the trials demand a GPU, or the user has set `jobs`.
    shares_gpus, demands_gpu = jobs is not None, any(t.config.device == "cuda" for t in trials)
    jobs = jobs or (len(gpus) if gpus and demands_gpu else max(1, machine.cores() // threads))
    jobs = min(jobs, len(trials))
    running: dict[int, tuple[Trial, Child]] = {}
    try:
        while waiting or running:
            for slot in range(jobs):
                if slot not in running and waiting:
                    variables = machine.share(max(1, machine.cores() // jobs))
                    if gpus:
                        has_one = shares_gpus or slot < len(gpus)
                        variables["CUDA_VISIBLE_DEVICES"] = gpus[slot % len(gpus)] * has_one
                    trial = waiting.pop(0)
                    running[slot] = trial, _start(trial, out / trial.name, variables)
            yield {trial.name for trial, _ in running.values()}
            time.sleep(_POLL_S)
            for slot, (trial, child) in list(running.items()):
                if child.process.poll() is not None:
                    del running[slot]
                    _record_ending(child, out / trial.name)
    finally:
        _pause([child for _, child in running.values()])


def _gpus(trials: list[Trial]) -> list[str]:
    if any(trial.config.device not in ("auto", "cuda") for trial in trials):
        return []
    if not any(map(shutil.which, ("nvidia-smi", "rocm-smi"))):  # spares the import
        return []
    import torch

    count, visible = torch.cuda.device_count(), os.environ.get("CUDA_VISIBLE_DEVICES")
    return visible.split(",")[:count] if visible else [str(index) for index in range(count)]


def _start(trial: Trial, path: Path, variables: dict[str, str]) -> Child:
    with storage.writing(path):
        path.mkdir(parents=True, exist_ok=True)
        (path / folder.ERROR).unlink(missing_ok=True)
        with (path / _OUTPUT).open("ab") as output:
            job = functools.partial(run_as_child, trial, path)
            return Child(job, variables, grace_s=_AS_AN_ORPHAN_S, output=output)


def _record_ending(child: Child, path: Path) -> None:
    """Only a trial that says so has ended well. One that has failed may have said why."""
    with contextlib.suppress(EOFError, TimeoutError):
        child.receive(timeout_s=0.1)
        child.end()
        return
    status = child.end()
    if not (path / folder.ERROR).exists():
        output = (path / _OUTPUT).read_bytes()[-2000:].decode(errors="replace")
        record_failure(path, f"{output}Its process ended early, with status {status}.")


def _pause(children: list[Child]) -> None:
    """Each finishes its iteration and saves. Another Ctrl-C meanwhile ends them at once."""
    deadline = time.monotonic() + _AFTER_CTRL_C_S
    with contextlib.ExitStack() as endings:
        for child in children:
            endings.callback(child.end)
            child.process.terminate()
        for child in children:
            child.end(max(0, deadline - time.monotonic()))
