"""Running one trial from wherever it stands."""

import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

from trueppo.config.settings import PARTS, TABLES
from trueppo.envs import gymnasium_api as api
from trueppo.envs.source import EnvSource
from trueppo.errors import Error
from trueppo.experiments.plan import ANYWHERE, Trial
from trueppo.runs import folder
from trueppo.system import machine, watchdog

_START_S = 120.0  # that building an environment may always take
_HANDED_IN = ("stop_at", *PARTS, *TABLES, *ANYWHERE)


def run_trial(trial: Trial, path: Path, after_iteration: Callable[[], None] = lambda: None) -> None:
    """A failure is recorded in the trial's folder, not raised."""
    from trueppo.diagnosis.training.live import Run  # imports torch, which the driver does not need

    path.mkdir(parents=True, exist_ok=True)
    (path / folder.ERROR).unlink(missing_ok=True)
    try:
        if (limit_s := trial.config.worker_timeout_s) is not None:
            _watch(limit_s, path)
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


def _watch(limit_s: float, path: Path) -> None:
    """End this process if one call of the user's code takes longer than `limit_s`."""
    from trueppo.ppo.parts import Part

    def give_up(where: str, waited_s: float) -> None:
        record_failure(
            path,
            f"{where}The trial has hung: that call gave no answer in {waited_s:g} s. If it is only "
            "slow, raise worker_timeout_s.",
        )

    limits = dict.fromkeys([api.step, api.reset, Part.__call__], limit_s)
    watchdog.watch(limits | {EnvSource.make: max(limit_s, _START_S)}, give_up)


def record_failure(path: Path, text: str) -> None:
    path.mkdir(parents=True, exist_ok=True)
    (path / folder.ERROR).write_text(text.rstrip() + "\n", encoding="utf-8")


def run_as_child(trial: Trial, path: Path, connection: Any) -> None:
    machine.tune_process()
    try:
        run_trial(trial, path)
    except KeyboardInterrupt:
        sys.exit(130)
    connection.send_bytes(b"")  # it has ended as planned, which an exit status of 0 does not prove
