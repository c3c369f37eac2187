"""A run's random streams, all spawned from its seed."""

from typing import NamedTuple, Self

import numpy as np


class Streams(NamedTuple):
    """Its place fixes a stream's numbers, so a new one goes last."""

    weights: np.random.SeedSequence
    envs: np.random.SeedSequence
    actions: np.random.SeedSequence
    minibatches: np.random.SeedSequence
    evaluation_envs: np.random.SeedSequence
    evaluation_actions: np.random.SeedSequence
    parts: np.random.SeedSequence
    pool: np.random.SeedSequence
    imitation: np.random.SeedSequence

    @classmethod
    def of(cls, seed: int | list[int] | None) -> Self:
        return cls(*np.random.SeedSequence(seed).spawn(len(cls._fields)))


def episode_seed(seeds: np.random.SeedSequence, env: int, episode: int) -> int:
    """The seed that `seeds.spawn` would give this episode, with no state to save."""
    sequence = np.random.SeedSequence(seeds.entropy, spawn_key=(*seeds.spawn_key, env, episode))
    return int(sequence.generate_state(1)[0] >> 1)
