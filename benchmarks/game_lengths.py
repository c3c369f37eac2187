"""How many frames a game of random play lasts. A report tells frames from steps by that.

python -m benchmarks.game_lengths
"""

import statistics
from pathlib import Path

import numpy as np

from trueppo import Config
from trueppo.envs.atari import games
from trueppo.envs.atari.env import AtariEnv

TABLE = Path(games.__file__).parents[2] / "data/atari_random_frames.csv"
SEEDS, MOST_FRAMES = (1, 2, 3), 20_000


def frames(game: AtariEnv, seed: int) -> int:
    game.reset(seed=seed)
    random, actions = np.random.default_rng(seed), game.ale.getMinimalActionSet()
    while not game.ale.game_over():
        action = actions[random.integers(len(actions))]
        for _ in range(4):
            game.ale.act(action)
    return game.ale.getEpisodeFrameNumber()


if __name__ == "__main__":
    lines = ["game,frames"]
    for name in games.human_and_random():
        game = AtariEnv(games.rom_id(name), Config(max_episode_frames=MOST_FRAMES))
        lines.append(f"{name},{statistics.median(frames(game, seed) for seed in SEEDS)}")
    TABLE.write_text("\n".join(lines) + "\n")
