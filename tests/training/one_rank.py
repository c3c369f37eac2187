"""Started by torchrun: trains each recipe of a JSON table into a folder of that name."""

import json
import os
import signal
import sys
from pathlib import Path

import numpy as np
import torch

import trueppo
from tests.planning.features import ENV, together
from tests.support import weights
from trueppo.errors import ConfigError
from trueppo.system import machine


def tried(feature, path):
    """One of the table's features, paused and resumed. A refusal is written down."""
    try:
        trueppo.train(ENV, out=path, stop_at=1, **together(feature))
    except ConfigError as error:
        path.with_suffix(".refused").write_text(str(error))
    else:
        trueppo.resume(path)


machine.tune_process()  # as the command does
folder, recipes = Path(sys.argv[1]), json.loads(sys.argv[2])
for name, settings in recipes.items():
    if settings.get("is_tried"):
        tried(name, folder / name)
        continue
    env, dies_at = settings.pop("env", "CartPole-v1"), settings.pop("dies_at", None)
    if settings.get("encoder") == "unseeded":
        torch.manual_seed(int(os.environ["RANK"]))
        settings["encoder"] = torch.nn.Linear(4, 8)
    if not settings:
        trueppo.resume(folder / name)
        continue
    with trueppo.Run(env, trueppo.Config.from_preset("default", **settings), folder / name) as run:
        for iteration in run:
            if iteration.index == dies_at and os.environ["RANK"] == "1":
                os.kill(os.getpid(), signal.SIGKILL)
    np.save(folder / f"{name}-{os.environ['RANK']}", weights(run))
