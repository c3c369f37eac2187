"""The order in which an epoch visits a rollout."""

import numpy as np

from trueppo.config import Config


def sequence_length(config: Config) -> int:
    return 1 if config.memory == "none" else min(config.sequence_length, config.rollout_steps)


def sequences(valid: np.ndarray, length: int) -> np.ndarray:
    """[S, length] sample numbers: consecutive steps of one environment. -1 is no sample."""
    steps, envs = valid.shape
    samples = np.full((steps + -steps % length, envs), -1)
    samples[:steps] = np.where(valid, np.arange(valid.size).reshape(valid.shape), -1)
    cut = samples.reshape(-1, length, envs).transpose(0, 2, 1).reshape(-1, length)
    return np.asarray(cut[cut.max(axis=1) >= 0])


def bounds(count: int, length: int, config: Config) -> np.ndarray:
    """Where minibatches begin and end among `count` sequences, in samples."""
    if config.minibatch_size is not None:  # the last minibatch takes what is left
        edges = np.append(np.arange(0, count, max(1, config.minibatch_size // length)), count)
    else:
        pieces = min(config.num_minibatches or 4, count)
        edges = np.arange(pieces + 1) * count // max(pieces, 1)
    return np.asarray(edges * length)
