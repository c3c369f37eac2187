"""Muon: momentum, made orthogonal, so that a matrix moves as far in rare directions as in common.

Source: Jordan et al. 2024, "Muon: An optimizer for hidden layers in neural networks".
"""

import functools
import math

import torch
from torch import Tensor

MOMENTUM = 0.9
NEWTON_SCHULZ, ROUNDS = (3.4445, -4.775, 2.0315), 5
QUICK_ROUNDS = 3  # for an action critic, whose many small steps would else be mostly Muon's
SMALLEST_NORM = 1e-12
_TOO_MANY_PRODUCTS = 512**3
_LONG_SIDE, _LONG_RATIO = 1024, 4


def is_affordable(rows: int, columns: int) -> bool:
    """A matrix of 512 x 512 would take far longer than its gradient, and is left to Adam."""
    return rows * columns * min(rows, columns) < _TOO_MANY_PRODUCTS


def orthogonalized(matrix: Tensor, bf16: bool = False, rounds: int = ROUNDS) -> Tensor:
    """The same singular vectors, with singular values near 1."""
    is_wide = matrix.shape[0] < matrix.shape[1]
    x: Tensor = (matrix.T if is_wide else matrix) / matrix.norm().clamp(min=SMALLEST_NORM)
    if bf16:
        x = _round_by_round(x.bfloat16(), rounds).float()
    elif len(x) >= max(_LONG_SIDE, _LONG_RATIO * x.shape[1]):
        x = x @ _whole_factor(x.T @ x, rounds)
    else:
        x = _round_by_round(x, rounds)
    return x.T if is_wide else x


def _round_by_round(x: Tensor, rounds: int) -> Tensor:
    a, b, c = NEWTON_SCHULZ
    for _ in range(rounds):
        gram = x.T @ x
        x = x.addmm(x, gram.addmm(gram, gram, beta=b, alpha=c), beta=a)
    return x


def _whole_factor(gram: Tensor, rounds: int) -> Tensor:
    """What all the rounds multiply x by. It spares a long x half of the work, but needs fp32."""
    (a, b, c), factors = NEWTON_SCHULZ, list[Tensor]()
    for _ in range(rounds):
        gram = factors[-1] @ gram @ factors[-1] if factors else gram
        factors.append(gram.addmm(gram, gram, beta=b, alpha=c))
        factors[-1].diagonal().add_(a)
    return functools.reduce(torch.matmul, factors)


def step(
    weights: Tensor,
    gradient: Tensor,
    momentum: Tensor,
    rate: float | Tensor,
    bf16: bool = False,
    rounds: int = ROUNDS,
) -> None:
    """With Nesterov's momentum. All three are matrices [outputs, inputs]."""
    momentum.lerp_(gradient, 1 - MOMENTUM)
    direction = orthogonalized(gradient.lerp(momentum, MOMENTUM), bf16, rounds)
    weights.sub_(direction * (rate * math.sqrt(max(1, weights.shape[0] / weights.shape[1]))))
