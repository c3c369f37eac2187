"""Keep the thinned curve of a Pong run, and plot it beside the published one.

trueppo train Pong --seed 1 --stop-at 2000000 --out runs/pong
python -m benchmarks.pong runs/pong
"""

import json
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

from benchmarks import results
from trueppo.diagnosis import published
from trueppo.system import tables

PLOT = Path(__file__).parents[1] / "docs/pong.png"

if __name__ == "__main__":
    run = Path(sys.argv[1])
    info = json.loads((run / "info.json").read_text())
    games = tables.read_numbers(run / "episodes.csv", ["global_step", "score"])
    steps = np.append(np.arange(50_000, info["global_step"], 50_000), info["global_step"])
    ends = np.searchsorted(games["global_step"], steps, side="right")
    last_20, last_100 = (
        [games["score"][:end][-count:].mean() for end in ends] for count in (20, 100)
    )
    table, header = np.column_stack([steps, last_20, last_100]), "global_step,last_20,last_100"
    np.savetxt(
        results.FOLDER / "pong.csv", table, ["%d", "%.2f", "%.2f"], ",", header=header, comments=""
    )
    figures = {key: info[key] for key in ("seed", "global_step", "precision", "threads", "workers")}
    results.keep("pong", "run", figures | {"last_20": last_20[-1], "last_100": last_100[-1]})

    figure, axes = plt.subplots(figsize=(6.4, 3.2), layout="constrained")
    at, scores = published.curve("Pong")
    shown = at <= 2e6
    axes.plot(
        at[shown] / 1e6,
        scores[shown],
        "o--",
        color="grey",
        label="OpenAI Baselines, mean of 6 runs",
    )
    axes.plot(steps / 1e6, last_100, color="#0072b2", label="trueppo, seed 1, last 100 games")
    axes.plot(steps / 1e6, last_20, color="#0072b2", alpha=0.35, label="the same, last 20 games")
    axes.set(xlabel="million steps", ylabel="Pong score", ylim=(-21, 21))
    axes.legend(frameon=False)
    figure.savefig(PLOT, dpi=110)
