"""Categorical choices and Gaussian numbers, as in `networks/heads.py`; and acting with them.

The policy's head has the logits of each choice, and then the means.
"""

import functools
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple, Protocol

import numpy as np

from trueppo.engines.compiled import mlp, single
from trueppo.engines.compiled.distributions import draw_beta
from trueppo.engines.compiled.grids import inputs_of
from trueppo.engines.compiled.setup import (
    BLOCK,
    LAYER_BYTES,
    Setup,
    Shape,
    layer_at,
    setup_at,
)
from trueppo.engines.compiled.workspace import Workspace
from trueppo.envs.spaces.actions import CONTINUOUS, DISCRETE
from trueppo.envs.spaces.observations import MASK, Arrays
from trueppo.system.jit import Array, entry, job, routine
from trueppo.system.lanes import (
    LANES,
    Lanes,
    Pointer,
    address,
    call,
    exp,
    flags,
    floats,
    integers,
    lane,
    log,
    maximum,
    rows_at,
    where,
)

if TYPE_CHECKING:
    from trueppo.engines.protocol import Decision

HALF_LOG_TAU = 0.5 * math.log(math.tau)
MASKED_LOGIT = -1e9
_NO_MASKS, _NO_MEMORIES = np.zeros((0, 0), bool), np.zeros((2, 0, 0), np.float32)


@routine
def log_softmax(setup: Setup, panel: Pointer, logits: Pointer) -> None:
    """Turn the logits into log-probabilities. The probabilities take the place of the mask."""
    edges, chances = integers(setup.edges), panel + setup.allowed
    if setup.masks:
        mlp.gather(panel, chances, flags(setup.masks), edges[setup.choices])
        for option in range(edges[setup.choices]):
            logits[option] = where(chances[option], logits[option], MASKED_LOGIT)
    for choice in range(setup.choices):
        start, stop = edges[choice], edges[choice + 1]
        top, total = logits[start], 0.0
        for option in range(start, stop):
            top = maximum(top, logits[option])
        for option in range(start, stop):
            chances[option] = exp(logits[option] - top)
            total += chances[option]
        log_total = log(total)
        for option in range(start, stop):
            logits[option] = logits[option] - top - log_total
            chances[option] /= total


@routine
def log_probability(setup: Setup, taken: Pointer, outputs: Pointer) -> Lanes:
    """Of the actions `taken`, after `log_softmax`. Their numbers become standard scores."""
    edges, log_std, logp = integers(setup.edges), floats(setup.flat) + setup.log_std, 0.0
    for choice in range(setup.choices):
        for option in range(edges[choice], edges[choice + 1]):
            logp += where(taken[choice] == option - edges[choice], outputs[option], 0)
    numbers, means = taken + setup.choices, outputs + edges[setup.choices]
    for i in range(setup.normals):
        numbers[i] = z = (numbers[i] - means[i]) * math.exp(-log_std[i])
        logp -= 0.5 * z * z + (log_std[i] + HALF_LOG_TAU)
    return logp


@job
def infer(setup_address: int, block: int, number: int) -> None:
    """For chunk `number` of the samples: act if there is `noise`, and write `values` if asked."""
    setup, panel = setup_at(setup_address), rows_at(block)
    start = 0 if setup.noise else setup.critic_start
    stop = setup.layer_count if setup.values else setup.policy_stop
    head = layer_at(setup.layers + (setup.policy_stop - 1) * LAYER_BYTES)
    value = panel + layer_at(setup.layers + (stop - 1) * LAYER_BYTES).y
    edges, taken, outputs = integers(setup.edges), panel + setup.taken, panel + head.y
    blocks = -(-setup.size // BLOCK)
    for first in range(
        blocks * number // setup.chunks * BLOCK,
        min(blocks * (number + 1) // setup.chunks * BLOCK, setup.size),
        LANES,
    ):
        if setup.single and setup.size == 1:
            call(setup.single, (setup_address, block, 0))
        else:
            mlp.forward(setup, panel, first, 0, start, stop)
        count = min(LANES, setup.size - first)
        for k in range(count if setup.values else 0):
            floats(setup.values)[first + k] = lane(value[0], k)
        if setup.noise:
            noise = panel + head.errors
            mlp.gather(panel, noise, floats(setup.noise), edges[setup.choices] + setup.numbers)
            log_softmax(setup, panel, outputs)
            for choice in range(setup.choices):  # the Gumbel-max trick
                best, taken[choice] = outputs[edges[choice]] + noise[edges[choice]], 0
                for option in range(edges[choice] + 1, edges[choice + 1]):
                    score = outputs[option] + noise[option]
                    taken[choice] = where(score > best, option - edges[choice], taken[choice])
                    best = maximum(best, score)
                for k in range(count):
                    place = (first + k) * setup.choices + choice
                    integers(setup.discrete)[place] = lane(taken[choice], k)
            for i in range(setup.normals):
                unit, std = (
                    edges[setup.choices] + i,
                    math.exp(floats(setup.flat)[setup.log_std + i]),
                )
                taken[setup.choices + i] = action = outputs[unit] + noise[unit] * std
                for k in range(count):
                    floats(setup.continuous)[(first + k) * setup.numbers + i] = lane(action, k)
            logp, of_beta = (
                log_probability(setup, taken, outputs),
                2 * (setup.numbers - setup.normals),
            )
            for k in range(count):
                floats(setup.logp)[first + k] = lane(logp, k)
                for i in range(of_beta):  # `draw_beta` goes on from the head's outputs
                    place = (first + k) * of_beta + i
                    floats(setup.continuous)[place] = lane(outputs[edges[setup.choices] + i], k)


# It keeps the GIL, so that callers on several threads take turns with the one setup.
@functools.partial(entry, nogil=False)
def _act(
    function: int,
    setup_address: int,
    block: int,
    obs: Array,
    masks: Array,
    noise: Array,
    discrete: Array,
    continuous: Array,
    logp: Array,
    memories: Array,
    values: Array,
) -> None:
    setup, rows = setup_at(setup_address), len(logp)
    options = integers(setup.edges)[setup.choices]
    fits = obs.size == rows * setup.width and noise.size == rows * (options + setup.numbers)
    assert fits and (masks.size == 0 or masks.size == rows * options)
    setup.obs, setup.noise, setup.logp = obs.ctypes.data, noise.ctypes.data, logp.ctypes.data
    setup.discrete, setup.continuous = discrete.ctypes.data, continuous.ctypes.data
    setup.masks = masks.ctypes.data if masks.size else 0
    setup.size, setup.chunks = len(obs), 1
    if memories.size:
        assert memories.size == 2 * rows * setup.memory_width
        setup.memory, setup.values = memories.ctypes.data, values.ctypes.data
        setup.next_memory = setup.memory + 4 * rows * setup.memory_width
    call(function, (setup_address, block, 0))


class Policy(Protocol):
    """What acts without torch."""

    def refresh(self) -> None:
        """After the weights have changed."""

    def act(self, obs: Arrays, memory: np.ndarray, noise: np.ndarray | None) -> "Decision":
        """As an engine's."""


class Portable(NamedTuple):
    """A policy that any process can build, on its own copy of what training changes."""

    build: Callable[[Arrays], Policy]
    learnt: Arrays


class Actor:
    """The compiled policy. It needs no torch, so a worker can have one."""

    def __init__(self, shape: Shape, learnt: Arrays) -> None:
        self.shape, self._learnt = shape, learnt
        self._workspace = workspace = Workspace(shape, learnt["weights"], threads=1)
        workspace.set(single=single.forward() if shape.is_single and single.can_serve(shape) else 0)
        self.addresses = infer(), workspace.address, address(workspace.blocks[0])
        self._firsts, self._options = np.array(shape.edges[:-1], np.int64), shape.edges[-1]
        self._is_beta = shape.distribution == "beta"

    def refresh(self) -> None:
        """Nothing is left to do when the weights change: it reads them where they lie."""

    def act(self, obs: Arrays, memory: np.ndarray, noise: np.ndarray | None) -> "Decision":
        """With memory the critic's must move on too, so there are values."""
        shape, rows, options = self.shape, len(memory), self._options
        masks = np.ascontiguousarray(obs[MASK], bool) if MASK in obs else _NO_MASKS
        drawn = np.zeros((rows, options + shape.numbers), np.float32) if noise is None else noise
        discrete, logp = np.empty((rows, len(self._firsts)), np.int64), np.empty(rows, np.float32)
        continuous = np.empty((rows, shape.numbers * (1 + self._is_beta)), np.float32)
        memories, values = _NO_MEMORIES, logp
        if shape.memory_width:  # the one before the step, and the one after it
            memories, values = np.zeros((2, *memory.shape), np.float32), np.empty_like(logp)
            memories[0], memory = memory, memories[1]
        inputs = inputs_of(obs, shape, self._learnt), masks, np.ascontiguousarray(drawn, np.float32)
        _act(*self.addresses, *inputs, discrete, continuous, logp, memories, values)

        if self._is_beta:
            continuous, more = draw_beta(continuous, None if noise is None else noise[:, options:])
            logp += more
        if shape.recalled:
            previous = memory[:, -shape.recalled :]
            previous[np.arange(rows)[:, None], self._firsts + discrete] = 1
            previous[:, options:] = continuous
        actions: Arrays = {DISCRETE: discrete, CONTINUOUS: continuous}
        return actions, logp, values if shape.memory_width else None, memory
