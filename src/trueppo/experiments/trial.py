"""Running one trial from wherever it stands. As a program, it is a local job."""

import os
import pickle
import signal
import sys
import threading
import traceback
from collections.abc import Callable
from pathlib import Path

from trueppo.errors import Error
from trueppo.experiments.plan import OF_THE_MACHINE, Trial
from trueppo.runs import folder, manifest
from trueppo.system import machine

_HANDED_IN = ("stop_at", "encoder", "extra_loss", "env_kwargs", "eval_env_kwargs", *OF_THE_MACHINE)


def run_trial(trial: Trial, path: Path, after_iteration: Callable[[], None] = lambda: None) -> None:
    """A failure is recorded in the trial's folder, not raised."""
    from trueppo.runs.run import Run  # with torch, which the process that only directs can spare

    path.mkdir(parents=True, exist_ok=True)
    (path / manifest.ERROR).unlink(missing_ok=True)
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
    (path / manifest.ERROR).write_text(text.rstrip() + "\n", encoding="utf-8")


def _pause_when_input_ends() -> None:
    """The experiment closes our input to stop us. So does the system, if the experiment dies."""
    while os.read(0, 1):
        pass
    os.kill(os.getpid(), signal.SIGTERM)


def main() -> None:
    threading.Thread(target=_pause_when_input_ends, daemon=True).start()
    trial, path = pickle.load(os.fdopen(int(sys.argv[1]), "rb"))
    machine.tune_process()
    try:
        run_trial(trial, path)
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()
