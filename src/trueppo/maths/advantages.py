"""Advantages and returns."""

from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from trueppo.maths.shapes import check_shapes
from trueppo.system.jit import kernel

A = TypeVar("A", bound=Any)  # a NumPy array or a tensor


def gae(
    *,
    rewards: NDArray[Any],
    values: NDArray[Any],
    next_values: NDArray[Any],
    terminated: NDArray[Any],
    truncated: NDArray[Any],
    gamma: float,
    gae_lambda: float,
) -> NDArray[np.float64]:
    """Generalised advantage estimates. All arrays are [T, N].

        delta[t] = rewards[t] + gamma * next_values[t] - values[t]
        A[t] = delta[t] + gamma * gae_lambda * A[t + 1],  A[T] = 0

    Termination drops next_values[t]; either ending drops A[t + 1]. Where truncated,
    next_values[t] must be the final observation's value.

    Source: Schulman et al. 2016, arXiv:1506.02438, equation 16.
    """
    check_shapes(
        "T N",
        rewards=rewards,
        values=values,
        next_values=next_values,
        terminated=terminated,
        truncated=truncated,
    )
    future = np.where(terminated, 0, next_values).astype(np.float64)
    decay = np.where(np.logical_or(terminated, truncated), 0.0, gamma * gae_lambda)
    return _sum_backwards(np.asarray(rewards) + gamma * future - np.asarray(values), decay)


def rewards_to_go(
    *,
    rewards: NDArray[Any],
    next_values: NDArray[Any],
    terminated: NDArray[Any],
    truncated: NDArray[Any],
    gamma: float,
) -> NDArray[np.float64]:
    """Discounted sums of the rewards to come. All arrays are [T, N].

        G[t] = rewards[t] + gamma * G[t + 1]

    G[t + 1] is 0 after termination, and next_values[t] after truncation or the last step.

    Source: Sutton and Barto 2018, Reinforcement Learning, equation 3.9.
    """
    check_shapes(
        "T N", rewards=rewards, next_values=next_values, terminated=terminated, truncated=truncated
    )
    cut = np.logical_or(np.asarray(terminated), np.asarray(truncated))
    cut[-1:] = True
    future = np.where(cut & np.logical_not(np.asarray(terminated)), next_values, 0)
    terms = np.asarray(rewards) + gamma * future.astype(np.float64)
    return _sum_backwards(terms, np.where(cut, 0.0, gamma))


def normalize_advantages(*, advantages: A, epsilon: float = 1e-8, unbiased: bool = True) -> A:
    """(A - mean) / (std + epsilon), on an array or tensor [B]. A single advantage is left alone.

    Source: openai/baselines, ppo2/model.py, whose std is the biased one.
    """
    check_shapes("B", advantages=advantages)
    if len(advantages) < 2:
        return advantages
    centred = advantages - advantages.mean()
    std = ((centred * centred).sum() / (len(advantages) - unbiased)) ** 0.5
    normalized: A = centred / (std + epsilon)
    return normalized


@kernel
def _sum_backwards(terms: NDArray[np.float64], decay: NDArray[np.float64]) -> NDArray[np.float64]:
    for t in range(len(terms) - 2, -1, -1):
        for n in range(terms.shape[1]):
            terms[t, n] += decay[t, n] * terms[t + 1, n]
    return terms
