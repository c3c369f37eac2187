"""Trials side by side on this machine, each in a process with its share of the cores."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import cloudpickle

from trueppo.errors import ConfigError
from trueppo.experiments import trial as program
from trueppo.experiments.plan import Trial
from trueppo.system import machine, storage

_OUTPUT = "output.txt"
_POLL_S = 0.1


def run_locally(trials: list[Trial], out: Path, jobs: int | None) -> Iterator[set[str]]:
    """Yields the names of the running trials, several times a second."""
    threads = max(t.config.threads if isinstance(t.config.threads, int) else 1 for t in trials)
    jobs = min(jobs or max(1, machine.cores() // threads), len(trials))
    waiting, gpus = list(trials), _gpus(trials)
    running: dict[int, tuple[Trial, subprocess.Popen[bytes]]] = {}
    try:
        while waiting or running:
            for slot in range(jobs):
                if slot not in running and waiting:
                    variables = machine.share(max(1, machine.cores() // jobs))
                    if gpus:
                        variables["CUDA_VISIBLE_DEVICES"] = gpus[slot % len(gpus)]
                    trial = waiting.pop(0)
                    running[slot] = trial, _start(trial, out / trial.name, variables)
            yield {trial.name for trial, _ in running.values()}
            time.sleep(_POLL_S)
            for slot, (trial, process) in list(running.items()):
                if process.poll() is not None:
                    del running[slot]
                    _ended(process, out / trial.name)
    finally:
        _stop([process for _, process in running.values()])


def _gpus(trials: list[Trial]) -> list[str]:
    if any(trial.config.device not in ("auto", "cuda") for trial in trials):
        return []
    if not any(map(shutil.which, ("nvidia-smi", "rocm-smi"))):  # spares the import
        return []
    import torch

    count, visible = torch.cuda.device_count(), os.environ.get("CUDA_VISIBLE_DEVICES")
    return visible.split(",")[:count] if visible else [str(index) for index in range(count)]


def _start(trial: Trial, path: Path, variables: dict[str, str]) -> subprocess.Popen[bytes]:
    with storage.writing(path):
        path.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile() as job, (path / _OUTPUT).open("ab") as output:
            job.write(pickled(trial, path))
            job.seek(0)
            return subprocess.Popen(
                [sys.executable, "-P", "-m", program.__name__, str(job.fileno())],
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                pass_fds=[job.fileno()],
                start_new_session=True,
                env={**os.environ, **variables, **machine.import_path()},
            )


def pickled(trial: Trial, path: Path) -> bytes:
    try:
        return bytes(cloudpickle.dumps((trial, path)))
    except Exception as error:
        raise ConfigError(
            f"Trial {trial.name} cannot be sent to its process: {error}. Build what the "
            "environment needs inside its factory."
        ) from None


def _ended(process: subprocess.Popen[bytes], path: Path) -> None:
    assert process.stdin is not None
    process.stdin.close()
    if process.returncode not in (0, 130):
        said = (path / _OUTPUT).read_text(errors="replace")[-2000:]
        program.record_failure(path, f"{said}Its process ended with status {process.returncode}.")


def _stop(processes: list[subprocess.Popen[bytes]]) -> None:
    """Each finishes its iteration and saves. Another Ctrl-C meanwhile ends them at once."""
    try:
        for process in processes:
            assert process.stdin is not None
            process.stdin.close()
        for process in processes:
            process.wait()
    finally:
        for process in processes:
            process.kill()
