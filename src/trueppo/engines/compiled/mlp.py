"""The forward and backward passes of dense layers, on one panel."""

from trueppo.engines.compiled.functions import LINEAR, activate
from trueppo.engines.compiled.setup import LAYER_BYTES, OBSERVATION, TILE, Setup, layer_at
from trueppo.system.jit import routine
from trueppo.system.lanes import (
    LANES,
    Lanes,
    Pointer,
    add_totals,
    as_integers,
    floats,
    fma,
    integers,
    sqrt,
    with_lane,
)

_NORM_EPSILON = 1e-5  # as in torch.nn.LayerNorm


@routine
def column(panel: Pointer, table: Pointer, width: int) -> Lanes:
    """The first column of a table, at the panel's samples."""
    numbers, row = as_integers(panel), 0.0
    for k in range(LANES):
        row = with_lane(row, k, table[numbers[k] * width])
    return row


@routine
def gather(panel: Pointer, rows: Pointer, table: Pointer, width: int) -> None:
    """Fill rows with the columns of a table, at the panel's samples."""
    for i in range(width):
        rows[i] = column(panel, table + i, width)


@routine
def add_product(
    out: Pointer, weights: Pointer, rows: int, down: int, x: Pointer, inner: int, across: int
) -> None:
    """out += weights @ x, for weights with these strides. Eight sums stay in registers."""
    for row in range(0, rows, TILE):
        w0, last, y = weights + row * down, rows - 1 - row, out + row
        w1, w2, w3 = w0 + min(1, last) * down, w0 + min(2, last) * down, w0 + min(3, last) * down
        w4, w5, w6 = w0 + min(4, last) * down, w0 + min(5, last) * down, w0 + min(6, last) * down
        w7 = w0 + min(7, last) * down
        a, b, c, d, e, f, g, h = y[0], y[1], y[2], y[3], y[4], y[5], y[6], y[7]
        for i in range(inner):
            v, k = x[i], i * across
            a, b, c, d = fma(w0[k], v, a), fma(w1[k], v, b), fma(w2[k], v, c), fma(w3[k], v, d)
            e, f, g, h = fma(w4[k], v, e), fma(w5[k], v, f), fma(w6[k], v, g), fma(w7[k], v, h)
        y[0], y[1], y[2], y[3], y[4], y[5], y[6], y[7] = a, b, c, d, e, f, g, h


@routine
def forward(setup: Setup, panel: Pointer, first: int, start: int, stop: int) -> None:
    """Take the observations from sample `first` on, through the layers from `start` to `stop`."""
    samples, order, last = as_integers(panel), integers(setup.order), setup.size - 1
    for k in range(LANES):  # the last sample pads the panel
        samples[k] = order[min(first + k, last)] if setup.order else min(first + k, last)
    gather(panel, panel + OBSERVATION, floats(setup.obs), setup.width)
    if start and setup.atoms:
        gather(panel, panel + (OBSERVATION + setup.width), floats(setup.continuous), setup.numbers)
    through(setup, panel, start, stop)


@routine
def through(setup: Setup, panel: Pointer, start: int, stop: int) -> None:
    """Each layer leaves its slopes in its rows of errors."""
    for index in range(start, stop):
        layer = layer_at(setup.layers + index * LAYER_BYTES)
        inputs, units, y = layer.inputs, layer.outputs, panel + layer.y
        weights = floats(setup.flat) + layer.weights
        for unit in range(units + -units % TILE):
            y[unit] = weights[inputs * units + min(unit, units - 1)]
        add_product(y, weights, units, inputs, panel + layer.x, inputs, 1)
        if layer.gain >= 0:
            gain, normed = floats(setup.flat) + layer.gain, panel + layer.normed
            mean, squares = 0.0, 0.0
            for unit in range(units):
                mean += y[unit]
            mean /= units
            for unit in range(units):
                squares = fma(y[unit] - mean, y[unit] - mean, squares)
            normed[2 * units] = scale = 1 / sqrt(squares / units + _NORM_EPSILON)
            for unit in range(units):
                normed[unit] = (y[unit] - mean) * scale
                y[unit] = fma(normed[unit], gain[unit], gain[units + unit])
        if layer.activation != LINEAR:
            activate(y, panel + layer.errors, units, layer.activation)


@routine
def backward(setup: Setup, panel: Pointer, below: Pointer, start: int, stop: int) -> None:
    """From the heads' errors to those of every layer, before its normalisation and activation."""
    heard_by = -1  # the layer that `below` holds errors for: a shared one hears from both heads
    for index in range(stop - 1, start - 1, -1):
        layer = layer_at(setup.layers + index * LAYER_BYTES)
        inputs, units, errors = layer.inputs, layer.outputs, panel + layer.errors
        if layer.activation != LINEAR:
            for unit in range(units):
                errors[unit] *= below[unit]
        if layer.gain >= 0:
            gain, normed = floats(setup.flat) + layer.gain, panel + layer.normed
            mean, along = 0.0, 0.0
            for unit in range(units):
                mean = fma(errors[unit], gain[unit], mean)
                along = fma(errors[unit] * gain[unit], normed[unit], along)
            for unit in range(units):
                error, x = errors[unit], normed[unit]
                errors[unit] = (error * gain[unit] - fma(x, along, mean) / units) * normed[
                    2 * units
                ]
                normed[unit], normed[units + unit] = error * x, error  # of the gain and its bias
        if layer.source >= 0:
            for i in range(0 if layer.source == heard_by else inputs + -inputs % TILE):
                below[i] = 0
            add_product(below, floats(setup.flat) + layer.weights, inputs, 1, errors, units, inputs)
            heard_by = layer.source


@routine
def add_sums(out: Pointer, rows: Pointer, count: int, end: int, height: int) -> None:
    """Add up each of so many rows, over all lanes of the panels that start before row `end`."""
    for row in range(0, count, 4):
        x = rows + row
        a, b, c, d = x[0], x[1], x[2], x[3]
        for k in range(height, end, height):
            a, b, c, d = a + x[k], b + x[k + 1], c + x[k + 2], d + x[k + 3]
        add_totals(out + row, (a, b, c, d), count - row)


@routine
def add_gradient(
    setup: Setup, block: Pointer, end: int, start: int, stop: int, out: Pointer
) -> None:
    """Of these layers' parameters, from a block of panels that have been through `backward`."""
    height = setup.height
    for index in range(start, stop):
        layer = layer_at(setup.layers + index * LAYER_BYTES)
        inputs, units, errors = layer.inputs, layer.outputs, block + layer.errors
        for unit in range(0, units, 2):
            for i in range(0, inputs, 4):
                x, y = block + (layer.x + i), errors + unit
                a, b, c, d = y[0] * x[0], y[0] * x[1], y[0] * x[2], y[0] * x[3]
                e, f, g, h = y[1] * x[0], y[1] * x[1], y[1] * x[2], y[1] * x[3]
                for k in range(height, end, height):
                    u, v, x0, x1, x2, x3 = y[k], y[k + 1], x[k], x[k + 1], x[k + 2], x[k + 3]
                    a, b, c, d = fma(u, x0, a), fma(u, x1, b), fma(u, x2, c), fma(u, x3, d)
                    e, f, g, h = fma(v, x0, e), fma(v, x1, f), fma(v, x2, g), fma(v, x3, h)
                place = out + (layer.weights + unit * inputs + i)
                add_totals(place, (a, b, c, d), inputs - i)
                if unit + 1 < units:
                    add_totals(place + inputs, (e, f, g, h), inputs - i)
        add_sums(out + (layer.weights + units * inputs), errors, units, end, height)
        if layer.gain >= 0:
            add_sums(out + layer.gain, block + layer.normed, 2 * units, end, height)
