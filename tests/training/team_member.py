"""Started by torchrun: trains each recipe of a JSON table into a folder of that name."""

import json
import os
import signal
import sys
from pathlib import Path

import trueppo
from trueppo.system import machine

machine.tune_process()  # as the command does
folder, recipes = Path(sys.argv[1]), json.loads(sys.argv[2])
for name, settings in recipes.items():
    env, dies_at = settings.pop("env", "CartPole-v1"), settings.pop("dies_at", None)
    if not settings:
        trueppo.resume(folder / name)
        continue
    with trueppo.Run(env, trueppo.Config.from_preset("default", **settings), folder / name) as run:
        for iteration in run:
            if iteration.index == dies_at and os.environ["RANK"] == "1":
                os.kill(os.getpid(), signal.SIGKILL)
