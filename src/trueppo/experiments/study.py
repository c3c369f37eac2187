"""An experiment: its trials, where each stands, and running those that are not done."""

import contextlib
import dataclasses
import functools
import math
import os
from collections.abc import Generator, Mapping, Sequence
from pathlib import Path

from trueppo.envs.source import EnvLike
from trueppo.errors import ConfigError, FileError
from trueppo.experiments import plan
from trueppo.experiments.local import run_locally
from trueppo.experiments.on_ray import run_on_ray
from trueppo.planning.given import Given
from trueppo.runs import folder
from trueppo.runs.reading.history import STRENGTH
from trueppo.training.distributed.ranks import Ranks

_TAIL_BYTES = 16_384


@dataclasses.dataclass(frozen=True)
class TrialState:
    path: Path
    seed: int | None
    status: str  # waiting, running, paused, done or failed
    global_step: int
    mean_reward: float
    error: str | None


class Study:
    def __init__(
        self,
        envs: Sequence[EnvLike],
        trials: int,
        methods: Mapping[str, Given],
        out: str | os.PathLike[str],
    ) -> None:
        self.path = Path(out).expanduser()
        if Ranks.launched().size > 1:
            raise ConfigError("An experiment starts its own processes. Run it without torchrun.")
        if self.path.is_file() or (self.path / folder.INFO).exists():
            raise ConfigError(f"{self.path} is a file or a single run. Give --out another folder.")
        self.trials = plan.trials_of(self.path, envs, trials, methods)

    def run(self, jobs: int | None, ray: str | None) -> Generator[set[str], None, None]:
        """Yields the names of the running trials, often. Closing it pauses them."""
        if jobs is not None and jobs < 1:
            raise ConfigError(f"jobs is {jobs}, but must be 1 or more.")
        with contextlib.ExitStack() as held:
            for method in {trial.name.partition("/")[0] for trial in self.trials}:
                held.callback(folder.lock(self.path / method).release)
            folder.add_to_manifest(self.path, (trial.name for trial in self.trials))
            if left := [trial for trial in self.trials if self.state(trial).status != "done"]:
                path = self.path.resolve()
                run = functools.partial(run_on_ray, address=ray) if ray else run_locally
                yield from run(left, path, jobs)

    def state(self, trial: plan.Trial, running: bool = False) -> TrialState:
        path, status, error = self.path / trial.name, "waiting", None
        with contextlib.suppress(FileError):
            status = "done" if folder.read_info(path).get("status") == "done" else "paused"
        if running:
            status = "running"
        elif status != "done" and (path / folder.ERROR).exists():
            status, error = "failed", (path / folder.ERROR).read_text("utf-8", "replace").strip()
        return TrialState(path, trial.config.seed, status, *_latest(path), error)


def _latest(path: Path) -> tuple[int, float]:
    """The step and score of the last whole row of progress.csv."""
    try:
        with (path / "progress.csv").open("rb") as file:
            names = file.readline().rstrip().split(b",")
            file.seek(max(0, file.seek(0, os.SEEK_END) - _TAIL_BYTES))
            row = file.read().split(b"\n")[-2].split(b",")
        is_zero_sum = STRENGTH.encode() in names and b"wins_vs_random" in names
        return int(row[0]), float(
            row[names.index(STRENGTH.encode()) if is_zero_sum else 1] or "nan"
        )
    except (OSError, ValueError, IndexError):
        return 0, math.nan
