"""Independent random streams from one seed."""

from typing import NamedTuple, Self

import numpy as np


class Streams(NamedTuple):
    """A stream's place here fixes its numbers, so a new one goes last."""

    weights: np.random.SeedSequence
    envs: np.random.SeedSequence
    actions: np.random.SeedSequence
    minibatches: np.random.SeedSequence
    evaluation_envs: np.random.SeedSequence
    evaluation_actions: np.random.SeedSequence
    parts: np.random.SeedSequence

    @classmethod
    def of(cls, seed: int | None) -> Self:
        return cls(*np.random.SeedSequence(seed).spawn(len(cls._fields)))
