"""Hundreds of lost lives and resets in the games that are known to end inside the fire steps.

python -m benchmarks.lives
"""

import numpy as np

from benchmarks import results
from tests.support import discrete, vectorised
from trueppo import Config

ENDINGS = 200

if __name__ == "__main__":
    random = np.random.default_rng(0)
    for game in ("Atlantis", "BankHeist", "YarsRevenge"):
        endings = games = steps = 0
        with vectorised(game, Config.from_preset("atari", num_envs=1, workers=0)) as envs:
            while endings < ENDINGS:
                step = envs.step(discrete([random.integers(envs.layouts.actions.options)]))
                games += int(step.finished[0])
                endings, steps = endings + int(step.terminated[0]), steps + 1
        results.keep("lives", game, {"lives_lost": endings, "games": games, "steps": steps})
