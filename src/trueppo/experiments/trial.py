"""Running one trial from wherever it stands."""

import sys
import traceback
from collections.abc import Callable
from pathlib import Path

from trueppo.config.settings import PARTS
from trueppo.errors import Error
from trueppo.experiments.plan import OF_THE_MACHINE, Trial
from trueppo.runs import folder
from trueppo.system import machine

_HANDED_IN = ("stop_at", *PARTS, "env_kwargs", "eval_env_kwargs", *OF_THE_MACHINE)


def run_trial(trial: Trial, path: Path, after_iteration: Callable[[], None] = lambda: None) -> None:
    """A failure is recorded in the trial's folder, not raised."""
    from trueppo.diagnosis.training.live import Run  # imports torch, which the driver does not need

    path.mkdir(parents=True, exist_ok=True)
    (path / folder.ERROR).unlink(missing_ok=True)
    try:
        if (path / folder.INFO).exists():
            settings = {name: getattr(trial.config, name) for name in _HANDED_IN}
            run = Run.open(path, env=trial.env, **settings)
        else:
            run = Run(trial.env, trial.config, path, init_from=trial.init_from)
        with run:
            for _ in run:
                after_iteration()
    except Exception as error:
        record_failure(path, str(error) if isinstance(error, Error) else traceback.format_exc())


def record_failure(path: Path, text: str) -> None:
    path.mkdir(parents=True, exist_ok=True)
    (path / folder.ERROR).write_text(text.rstrip() + "\n", encoding="utf-8")


def run_as_child(trial: Trial, path: Path, connection: object) -> None:
    machine.tune_process()
    try:
        run_trial(trial, path)
    except KeyboardInterrupt:
        sys.exit(130)
