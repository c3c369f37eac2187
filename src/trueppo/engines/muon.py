"""Muon: momentum, made orthogonal, so that a matrix moves as far in rare directions as in common.

Source: Jordan et al. 2024, "Muon: An optimizer for hidden layers in neural networks".
"""

import math

from torch import Tensor

MOMENTUM = 0.9
NEWTON_SCHULZ, ROUNDS = (3.4445, -4.775, 2.0315), 5
SMALLEST_NORM = 1e-12
_MOST_PRODUCTS = 10**8


def is_affordable(rows: int, columns: int) -> bool:
    """A matrix of 512 x 512 would take far longer than its gradient, and is left to Adam."""
    return rows * columns * min(rows, columns) <= _MOST_PRODUCTS


def orthogonalized(matrix: Tensor) -> Tensor:
    """The same singular vectors, with singular values near 1."""
    is_wide = matrix.shape[0] < matrix.shape[1]
    x: Tensor = (matrix.T if is_wide else matrix) / matrix.norm().clamp(min=SMALLEST_NORM)
    a, b, c = NEWTON_SCHULZ
    for _ in range(ROUNDS):
        gram = x.T @ x
        x = x.addmm(x, gram.addmm(gram, gram, beta=b, alpha=c), beta=a)
    return x.T if is_wide else x


def step(weights: Tensor, gradient: Tensor, momentum: Tensor, rate: float | Tensor) -> None:
    """With Nesterov's momentum. All three are matrices [outputs, inputs]."""
    momentum.lerp_(gradient, 1 - MOMENTUM)
    direction = orthogonalized(gradient.lerp(momentum, MOMENTUM))
    weights.sub_(direction * (rate * math.sqrt(max(1, weights.shape[0] / weights.shape[1]))))
