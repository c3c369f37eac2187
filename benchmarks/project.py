"""Imitation, and training for longer, on the inventory example with seeds 1 to 3.

python -m benchmarks.project
"""

import statistics
import tempfile

import trueppo
from benchmarks import results
from examples.inventory import Inventory, base_stock

SEEDS, STEPS = (1, 2, 3), 60_000
QUIET = {"critic": "state", "eval_episodes": 0, "threads": 1}


def cost(player, episodes: int = 100) -> int:
    """With sampled actions, on the same episodes for every player."""
    return round(-trueppo.evaluate(player, Inventory, episodes, seed=1000).mean)


def imitation() -> dict:
    figures = {"rule": cost(base_stock), "imitated": [], "worst_in_training": [], "trained": []}
    for seed in SEEDS:
        config = trueppo.Config.from_preset("default", imitate=base_stock, seed=seed, steps=STEPS)
        with trueppo.Run(Inventory, config.replace(**QUIET)) as run:
            figures["imitated"].append(cost(run.agent))
            # Every copy ends its episode on the same day, so these are means of 16.
            ended = [[-episode.score for episode in iteration.episodes] for iteration in run]
        figures["worst_in_training"].append(round(max(map(statistics.fmean, filter(None, ended)))))
        figures["trained"].append(cost(run.agent))
    return figures


def longer() -> dict:
    figures = {"before": [], "extended": [], "planned": []}
    for seed in SEEDS:
        with tempfile.TemporaryDirectory() as folder:
            first = trueppo.train(Inventory, out=folder, seed=seed, steps=STEPS, **QUIET)
            extended = trueppo.resume(folder, env=Inventory, steps=2 * STEPS)
        planned = trueppo.train(Inventory, seed=seed, steps=2 * STEPS, **QUIET)
        for name, run in zip(figures, (first, extended, planned), strict=True):
            figures[name].append(cost(run.agent))
    return figures


if __name__ == "__main__":
    for part in (imitation, longer):
        results.keep("project", part.__name__, part() | {"steps": STEPS})
