"""Where everything lies: the one record that every kernel is given.

A panel holds LANES samples, with a row of Lanes for each unit and each intermediate result. A
thread has a block of panels to work in.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import numba
import numpy as np
from llvmlite import ir

from trueppo.system.lanes import LANES, address, aligned, caster

BLOCK = 128  # samples
OBSERVATION = 2  # its first row, after those that number the panel's samples
TILE = 8  # A product writes so many rows at a time.
# The terms that a panel keeps for the statistics, whose order they follow, and the largest error.
POLICY_LOSS, VALUE_LOSS, ENTROPY, KL, CLIPPED, RATIO, RATIO_ERROR, GRAD_NORM = range(8)
TALLIES = 16  # floats for each job, so that no two share a cache line


class Dense(NamedTuple):
    """A layer, by the offsets of its parameters. A bias follows its weights, and its gain."""

    weights: int
    inputs: int
    outputs: int
    source: int  # the layer that it reads, or -1 for the observation
    activation: int
    gain: int  # of its layer normalisation, or -1


def _record(integers: str, reals: str = "") -> np.dtype[Any]:
    return np.dtype([(n, "i8") for n in integers.split()] + [(n, "f8") for n in reals.split()])


# After those of Dense come first rows: of what it reads, what it writes, the loss's derivative
# by that, and three times its outputs for layer normalisation.
LAYER = _record(" ".join(Dense._fields) + " x y errors normed")
SETUP = _record(
    # The network. The policy is the layers before `policy_stop`, and the critic those from
    # `critic_start`. Logits begin at `edges`, and the means of `numbers` follow them.
    "flat layers policy_stop critic_start layer_count log_std edges choices numbers width single "
    # A panel's height, and first rows: of actions, masks, a layer's input errors, and terms.
    "height taken allowed below terms "
    # The addresses of the samples, and the ones at hand. With no `order` they are the first ones.
    "obs masks noise discrete continuous logp values advantages targets order size "
    # A critic of actions has `atoms`. Each observation has `draws` actions in the policy's loss.
    "atoms bounds draws chances means slopes "
    # A job is a chunk of them in a tower. `split` divides the towers' parameters.
    "chunk chunks first_tower towers split parameters partials tallies gradient moments step "
    # Muon's table of matrices, and the table of the stretches that are left to Adam.
    "matrices matrix_count muon_rounds stretches stretch_count",
    "clip dual_clip value_clip value_takes_max value_coef entropy_coef kl_estimator "
    "normalizes_advantages advantage_epsilon unbiased advantage_mean advantage_scale "
    "kl_limit max_grad_norm takes_steps learning_rate adam_epsilon is_tensorflow "
    "clips_apart policy_scale critic_scale step_scale muon_learning_rate",
)
setup_at, layer_at = (
    caster(numba.from_dtype(kind), ir.ArrayType(ir.IntType(8), kind.itemsize))
    for kind in (SETUP, LAYER)
)
LAYER_BYTES = LAYER.itemsize
Setup = Any  # a record of SETUP, in compiled code


@dataclasses.dataclass(frozen=True)
class Shape:
    """All that the kernels need to know of a network, but for its weights."""

    layers: Sequence[Dense]  # the policy's head, and later the critic's, end their towers
    policy_stop: int
    critic_start: int  # 0 for a shared encoder
    log_std: int  # its offset
    edges: Sequence[int]
    numbers: int
    width: int
    is_single: bool  # its run has one environment
    chunk: int = BLOCK  # the fewest samples in a job of the update


class Workspace:
    """A setup, and the memory that it points to."""

    def __init__(self, shape: Shape, flat: np.ndarray, threads: int) -> None:
        self._height, options = OBSERVATION, shape.edges[-1]
        self._rows(shape.width + shape.numbers)
        layers: list[tuple[int, ...]] = []
        for dense in shape.layers:
            x = layers[dense.source][-3] if dense.source >= 0 else OBSERVATION
            y, errors = self._rows(dense.outputs), self._rows(dense.outputs)
            layers.append((*dense, x, y, errors, self._rows(3 * dense.outputs * (dense.gain >= 0))))
        self._layers, self._edges = np.array(layers, LAYER), np.array(shape.edges, np.int64)
        self.setup, self._flat, choices = aligned((1,), SETUP), flat, len(shape.edges) - 1
        self._record = self.setup[0]
        self.set(
            flat=address(flat),
            layers=address(self._layers),
            policy_stop=shape.policy_stop,
            critic_start=shape.critic_start,
            layer_count=len(layers),
            log_std=shape.log_std,
            edges=address(self._edges),
            choices=choices,
            numbers=shape.numbers,
            width=shape.width,
            draws=1,
            chunk=shape.chunk,
            taken=self._rows(choices + shape.numbers),
            allowed=self._rows(options),
            below=self._rows(max(dense.outputs for dense in shape.layers)),
            terms=self._rows(GRAD_NORM + shape.numbers + 3),  # sums read four rows at a time
            height=self._height + 1,  # odd, so that panels fall in different sets of the cache
        )
        self.blocks = [aligned((BLOCK // LANES, self._height + 1, LANES)) for _ in range(threads)]
        self.address = address(self.setup)

    def _rows(self, count: int) -> int:
        first, self._height = self._height, self._height + count + -count % TILE
        return first

    def set(self, **fields: float) -> None:
        for name, value in fields.items():
            self._record[name] = value
