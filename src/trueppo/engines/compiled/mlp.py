"""The forward and backward passes of dense layers.

`layers` has a row for each layer. Activation 0 is the observation, and layer i writes
activation i + 1. A bias follows its weights in the flat buffer.
"""

import math

import numpy as np

from trueppo.system.jit import Array, kernel

OFFSET, INPUTS, OUTPUTS, SOURCE, ACTIVATION = range(5)  # the columns of `layers`
LINEAR, TANH, RELU = range(3)

# libm's tanh cannot be vectorised, and would take most of the time. Twelve terms of Lambert's
# continued fraction are the odd part of this polynomial over its even part, good to float32.
_TERMS = 12
_POLYNOMIAL = [2**k * math.comb(_TERMS, k) / math.perm(2 * _TERMS, k) for k in range(_TERMS + 1)]
_EVEN, _ODD = (np.array(_POLYNOMIAL[first::2][::-1], np.float32) for first in (0, 1))
_SATURATED = np.float32(8.5)
_ZERO, _ONE = np.float32(0), np.float32(1)


@kernel
def tanh(values: Array) -> None:
    for i in range(len(values)):
        x = min(max(values[i], -_SATURATED), _SATURATED)
        square, odd, even = x * x, _ODD[0], _EVEN[0]
        for k in range(1, len(_ODD)):
            odd = odd * square + _ODD[k]
        for k in range(1, len(_EVEN)):
            even = even * square + _EVEN[k]
        values[i] = x * odd / even


@kernel
def weights_and_bias(flat: Array, layer: Array) -> tuple[Array, Array]:
    start, inputs, outputs = layer[OFFSET], layer[INPUTS], layer[OUTPUTS]
    middle = start + inputs * outputs
    return flat[start:middle].reshape(outputs, inputs), flat[middle : middle + outputs]


@kernel
def gather(obs: Array, samples: Array) -> Array:
    """The rows `samples` of `obs`, as columns."""
    columns = np.empty((obs.shape[1], len(samples)), np.float32)
    for b in range(len(samples)):
        row = obs[samples[b]]
        for i in range(len(row)):
            columns[i, b] = row[i]
    return columns


@kernel
def forward(flat: Array, layers: Array, obs: Array) -> list[Array]:
    activations = [obs]
    for layer in layers:
        weights, bias = weights_and_bias(flat, layer)
        # The policy reads the first rows only: what the critic alone may see comes last.
        out = _product(weights, activations[layer[SOURCE]][: layer[INPUTS]], bias)
        values = out.reshape(out.size)
        if layer[ACTIVATION] == TANH:
            tanh(values)
        elif layer[ACTIVATION] == RELU:
            for i in range(len(values)):
                values[i] = max(values[i], _ZERO)
        activations.append(out)
    return activations


@kernel
def last_output(flat: Array, layers: Array, obs: Array) -> Array:
    """The one output of the last layer for each row of `obs`, in batches that fit the cache."""
    out = np.empty(len(obs), np.float32)
    for start in range(0, len(obs), 128):
        samples = np.arange(start, min(start + 128, len(obs)))
        outputs = forward(flat, layers, gather(obs, samples))[-1]
        for b in range(len(samples)):
            out[start + b] = outputs[0, b]
    return out


@kernel
def _product(weights: Array, x: Array, bias: Array) -> Array:
    """weights @ x + bias"""
    out = np.empty((len(weights), x.shape[1]), np.float32)
    if x.shape[1] <= 4:  # too few samples to repay a call to BLAS
        column = np.empty(len(x), np.float32)
        for b in range(x.shape[1]):
            for i in range(len(x)):
                column[i] = x[i, b]
            for unit in range(len(weights)):
                total = bias[unit]
                for i in range(len(x)):
                    total += weights[unit, i] * column[i]
                out[unit, b] = total
        return out
    np.dot(weights, x, out)
    for unit in range(len(out)):
        shift = bias[unit]
        for b in range(out.shape[1]):
            out[unit, b] += shift
    return out


@kernel
def backward(
    flat: Array, layers: Array, activations: list[Array], errors: list[Array], gradient: Array
) -> None:
    """Write the gradient of every layer that an error reaches.

    `errors[i]` is the loss's derivative by layer i's output before its activation, or is empty.
    """
    for index in range(len(layers) - 1, -1, -1):
        error, source = errors[index], layers[index, SOURCE]
        if not error.size:
            continue
        of_weights, of_bias = weights_and_bias(gradient, layers[index])
        np.dot(error, activations[source][: layers[index, INPUTS]].T, of_weights)
        for unit in range(len(error)):
            total = _ZERO
            for b in range(error.shape[1]):
                total += error[unit, b]
            of_bias[unit] = total
        if source:
            below = np.dot(weights_and_bias(flat, layers[index])[0].T, error)
            _times_slope(below, activations[source], layers[source - 1, ACTIVATION])
            if errors[source - 1].size:  # a shared encoder hears from both heads
                below += errors[source - 1]
            errors[source - 1] = below


@kernel
def _times_slope(errors: Array, activation: Array, kind: int) -> None:
    values, outputs = errors.reshape(errors.size), activation.reshape(errors.size)
    if kind == TANH:
        for i in range(len(values)):
            values[i] *= _ONE - outputs[i] * outputs[i]
    else:
        for i in range(len(values)):
            values[i] = values[i] if outputs[i] > 0 else _ZERO
