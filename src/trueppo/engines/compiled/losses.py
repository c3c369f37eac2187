"""The formulas of `trueppo.maths`, each with its derivative. An unset bound is infinite."""

import math

import numpy as np

from trueppo.system.jit import Array, kernel


@kernel
def normalize_advantages(advantages: Array, epsilon: float, unbiased: bool) -> None:
    count = len(advantages)
    if count > 1:
        mean, squares = advantages.sum() / count, 0.0
        for b in range(count):
            squares += (advantages[b] - mean) ** 2
        scale = 1 / (math.sqrt(squares / (count - unbiased)) + epsilon)
        for b in range(count):
            advantages[b] = (advantages[b] - mean) * scale


@kernel
def policy_loss(
    ratios: Array, advantages: Array, clip: float, dual_clip: float
) -> tuple[float, Array]:
    """The loss, and its derivative by each logp."""
    objectives, by_logp = np.empty(len(ratios)), np.zeros(len(ratios))
    for b in range(len(ratios)):
        unclipped = ratios[b] * advantages[b]
        objective = min(unclipped, min(max(ratios[b], 1 - clip), 1 + clip) * advantages[b])
        if advantages[b] < 0:
            objective = max(objective, dual_clip * advantages[b])
        if objective == unclipped:
            by_logp[b] = -unclipped / len(ratios)
        objectives[b] = objective
    return -objectives.sum() / len(ratios), by_logp


@kernel
def value_loss(
    values: Array,
    old_values: Array,
    targets: Array,
    value_clip: float,
    takes_max: bool,
    value_coef: float,
) -> tuple[float, Array]:
    """The loss, and the derivative of `value_coef` times it by each value, as [1, B]."""
    squares, errors = np.empty(len(values)), np.zeros((1, len(values)), np.float32)
    for b in range(len(values)):
        value = np.float64(values[b])
        chosen = min(max(value, old_values[b] - value_clip), old_values[b] + value_clip)
        if takes_max and abs(value - targets[b]) > abs(chosen - targets[b]):
            chosen = value
        if chosen == value:
            errors[0, b] = value_coef * (value - targets[b]) / len(values)
        squares[b] = (chosen - targets[b]) ** 2
    return 0.5 * squares.sum() / len(values), errors


@kernel
def approx_kl(log_ratios: Array, ratios: Array, estimator: int) -> float:
    """`estimator` is 1, 2 or 3."""
    total = 0.0
    for b in range(len(ratios)):
        x = log_ratios[b]
        total += -x if estimator == 1 else 0.5 * x * x if estimator == 2 else ratios[b] - 1 - x
    return total / len(ratios)


@kernel
def ratio_measures(ratios: Array, clip: float) -> tuple[float, float, float]:
    """The clip fraction, the mean ratio, and the largest |ratio - 1|."""
    clipped, total, largest = 0, 0.0, 0.0
    for ratio in ratios:
        clipped += abs(ratio - 1) > clip
        total += ratio
        largest = max(largest, abs(ratio - 1))
    return clipped / len(ratios), total / len(ratios), largest
