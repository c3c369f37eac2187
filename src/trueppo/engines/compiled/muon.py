"""Muon's step on one matrix, as in `engines/muon.py`.

The matrix is copied with its long side as the rows, into buffer that is padded with zeros.
"""

import math
from collections.abc import Sequence

import numpy as np

from trueppo.engines.compiled.setup import setup_at
from trueppo.engines.muon import MOMENTUM, NEWTON_SCHULZ, SMALLEST_NORM
from trueppo.system.jit import job, routine
from trueppo.system.lanes import (
    LANES,
    REGISTERS,
    Pointer,
    address,
    aligned,
    floats,
    fma,
    integers,
    registers,
    rows_at,
    total,
    transpose,
)

_TILE_ROWS, _TILE_COLUMNS = REGISTERS // 2, 2 * LANES
_FIELDS = 7  # of a matrix in the table
_A, _B, _C = NEWTON_SCHULZ


class Table:
    """Each matrix's offset and shape, then its padded shape and its scratch."""

    def __init__(self, matrices: Sequence[tuple[int, int, int]]) -> None:
        self._rooms, entries = [], []
        for offset, *shape in matrices:
            width = min(shape) + -min(shape) % _TILE_COLUMNS
            height = max(width, max(shape) + -max(shape) % _TILE_ROWS)
            stride = width // LANES + 1  # odd, so that rows fall in different sets of the cache
            self._rooms.append(aligned((2 * (height + width), stride, LANES)))
            entries.append((offset, *shape, height, width, stride, address(self._rooms[-1])))
        self.entries = np.array(entries, np.int64).reshape(-1, _FIELDS)


@routine
def _product(
    out: int, left: int, right: int, sizes: tuple[int, int, int, int], is_gram: bool
) -> None:
    """out = left @ right; or left.T @ right, if that is symmetric and so needs half the sums."""
    rows, inner, width, stride = sizes
    down, across = (1, stride * LANES) if is_gram else (stride * LANES, 1)
    sums, numbers = registers(), floats(out)
    for column in range(0, width, _TILE_COLUMNS):
        x = rows_at(right) + column // LANES
        for row in range(0, column + _TILE_COLUMNS if is_gram else rows, _TILE_ROWS):
            for k in range(REGISTERS):
                sums[k] = 0
            for i in range(inner):
                u, v, w = x[i * stride], x[i * stride + 1], floats(left) + (row * down + i * across)
                for k in range(_TILE_ROWS):
                    sums[2 * k] = fma(w[k * down], u, sums[2 * k])
                    sums[2 * k + 1] = fma(w[k * down], v, sums[2 * k + 1])
            y = rows_at(out) + (row * stride + column // LANES)
            for k in range(_TILE_ROWS):
                y[k * stride], y[k * stride + 1] = sums[2 * k], sums[2 * k + 1]
    for row in range(0, rows if is_gram else 0, LANES):
        for column in range(0, row - row % _TILE_COLUMNS, LANES):
            above, below = numbers + (column * across + row), numbers + (row * across + column)
            transpose(above, below, (across, across))


@routine
def _orthogonalize(entry: Pointer, rounds: int) -> int:
    """Of the matrix at the start of its buffer. Returns the address of the result."""
    height, width, stride, x = entry[3], entry[4], entry[5], entry[6]
    row_bytes = stride * LANES * 4
    spare, gram = x + height * row_bytes, x + 2 * height * row_bytes
    factor = gram + width * row_bytes
    squares = 0.0
    for i in range(height * stride):
        squares = fma(rows_at(x)[i], rows_at(x)[i], squares)
    norm = max(math.sqrt(total(squares)), SMALLEST_NORM)
    for i in range(height * stride):
        rows_at(x)[i] /= norm
    for _ in range(rounds):
        _product(gram, x, x, (width, height, width, stride), True)
        _product(factor, gram, gram, (width, width, width, stride), True)
        for i in range(width * stride):
            rows_at(factor)[i] = fma(rows_at(factor)[i], _C, rows_at(gram)[i] * _B)
        for i in range(width):
            floats(factor)[i * stride * LANES + i] += _A
        _product(spare, x, factor, (height, width, width, stride), False)
        x, spare = spare, x
    return int(x)


@job
def step(setup_address: int, block: int, number: int) -> None:
    setup = setup_at(setup_address)
    entry = integers(setup.matrices) + number * _FIELDS
    offset, rows, columns = entry[0], entry[1], entry[2]
    is_critic = offset >= setup.split
    if not setup.first_tower <= is_critic < setup.first_tower + setup.towers:
        return
    down, across = (entry[5] * LANES, 1) if rows >= columns else (1, entry[5] * LANES)
    weights, gradient = floats(setup.flat) + offset, floats(setup.gradient) + offset
    momentum, buffer = floats(setup.moments) + offset, floats(entry[6])
    scale = np.float32(setup.critic_scale if is_critic else setup.policy_scale)
    for row in range(rows):
        for column in range(columns):
            i = row * columns + column
            g = gradient[i] * scale
            momentum[i] += np.float32(1 - MOMENTUM) * (g - momentum[i])
            buffer[row * down + column * across] = g + np.float32(MOMENTUM) * (momentum[i] - g)
    direction = floats(_orthogonalize(entry, setup.muon_rounds))
    rate = setup.muon_learning_rate * (1.0 if is_critic else setup.step_scale)
    size = np.float32(rate * math.sqrt(max(1, rows / columns)))
    for row in range(rows):
        for column in range(columns):
            weights[row * columns + column] -= size * direction[row * down + column * across]
