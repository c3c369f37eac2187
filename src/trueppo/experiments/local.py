"""Trials side by side on this machine, each in a process with its share of the cores."""

import contextlib
import os
import pickle
import shutil
import time
from collections.abc import Iterator
from pathlib import Path

from trueppo.experiments.plan import FollowUp, Trial
from trueppo.experiments.trial import OUTPUT, record_failure, serve
from trueppo.runs import folder
from trueppo.system import machine, storage
from trueppo.system.children import Child, packed

_POLL_S, _TO_EXIT_S = 0.05, 10.0
# How long a trial may take to finish its iteration and save. Then its last checkpoint must do.
_AFTER_CTRL_C_S, _AS_AN_ORPHAN_S = 120.0, 10.0


def run_locally(
    trials: list[Trial], out: Path, jobs: int | None, follow_up: FollowUp | None = None
) -> Iterator[set[str]]:
    """Yields the names of the running trials, several times a second.

    Each trial has a fresh process. With `follow_up` they are many and short, and share `jobs`.
    """
    threads = max(t.config.threads if isinstance(t.config.threads, int) else 1 for t in trials)
    waiting, gpus = list(trials), _gpus(trials)
    # Each process on a GPU holds a context of hundreds of MB there, so only one slot gets each GPU.
    # Further slots keep to the CPU; unless the trials demand a GPU, or the user has set `jobs`.
    shares_gpus, demands_gpu = jobs is not None, any(t.config.device == "cuda" for t in trials)
    jobs = jobs or (len(gpus) if gpus and demands_gpu else max(1, machine.cores() // threads))
    jobs = jobs if follow_up else min(jobs, len(trials))
    children, running = dict[int, Child](), dict[int, Trial]()
    try:
        while waiting or running:
            for slot in range(jobs):
                if slot not in running and waiting:
                    variables = machine.share(max(1, machine.cores() // jobs))
                    if gpus:
                        has_one = shares_gpus or slot < len(gpus)
                        variables["CUDA_VISIBLE_DEVICES"] = gpus[slot % len(gpus)] * has_one
                    if slot not in children:
                        children[slot] = Child(serve, variables, grace_s=_AS_AN_ORPHAN_S)
                    running[slot] = trial = waiting.pop(0)
                    _hand_over(children[slot], trial, out / trial.name)
            yield {trial.name for trial in running.values()}
            time.sleep(_POLL_S)
            for slot, trial in list(running.items()):
                if _has_ended(children[slot], out / trial.name):
                    del running[slot]
                    if follow_up is None or children[slot].process.poll() is not None:
                        children.pop(slot).end(_TO_EXIT_S)
                    waiting += follow_up(trial) if follow_up else []
    finally:
        _pause(list(children.values()))


def _gpus(trials: list[Trial]) -> list[str]:
    if any(trial.config.device not in ("auto", "cuda") for trial in trials):
        return []
    if not any(map(shutil.which, ("nvidia-smi", "rocm-smi"))):  # spares the import
        return []
    import torch

    count, visible = torch.cuda.device_count(), os.environ.get("CUDA_VISIBLE_DEVICES")
    return visible.split(",")[:count] if visible else [str(index) for index in range(count)]


def _hand_over(child: Child, trial: Trial, path: Path) -> None:
    message = pickle.dumps((packed(trial), path))
    with storage.writing(path):
        path.mkdir(parents=True, exist_ok=True)
        (path / folder.ERROR).unlink(missing_ok=True)
        (path / OUTPUT).touch()
    child.send(message)


def _has_ended(child: Child, path: Path) -> bool:
    """Only a trial that says so has ended well. One that has failed may have said why."""
    try:
        child.receive(timeout_s=0)
        return True
    except TimeoutError:
        if child.process.poll() is None:
            return False
    except EOFError:
        pass
    status = child.end()
    if not (path / folder.ERROR).exists():
        output = (path / OUTPUT).read_bytes()[-2000:].decode(errors="replace")
        record_failure(path, f"{output}Its process ended early, with status {status}.")
    return True


def _pause(children: list[Child]) -> None:
    """Each finishes its iteration and saves. Another Ctrl-C meanwhile ends them at once."""
    deadline = time.monotonic() + _AFTER_CTRL_C_S
    with contextlib.ExitStack() as endings:
        for child in children:
            endings.callback(child.end)
            child.process.terminate()
            child.hang_up()
        for child in children:
            child.end(max(0, deadline - time.monotonic()))
