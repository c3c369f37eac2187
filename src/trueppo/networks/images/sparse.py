"""One layer of `patches`, forward and backward. It skips the zeros that ReLU leaves.

An output is a window of places, and at each place stands a row of the input table. A row's product
with a place's weights is made once, and added to every window that has it there.
"""

import functools
from typing import Any, NamedTuple, Self

import numpy as np

from trueppo.system.jit import Array, entry, kernel, routine
from trueppo.system.lanes import (
    LANES,
    Pointer,
    aligned,
    floats,
    fma,
    registers,
    rows_at,
    total,
    transpose,
)

_WIDEST = 8  # Lanes in a tile


class Reading(NamedTuple):
    """What a layer reads: the table without its zeros, and the windows grouped by their rows."""

    starts: Array  # row r is the entries from starts[r] to starts[r + 1] of the next two
    channels: Array
    values: Array
    edges: Array  # place p has the groups from edges[p] to edges[p + 1]
    rows: Array  # each group's row
    heads: Array  # and its first window
    links: Array  # [place, window]: the next window in the same group, or -1

    @classmethod
    def of(cls, table: Array, windows: Array, through_relu: bool) -> Self:
        return cls(*_entries(table, through_relu), *_groups(windows, len(table)))


class Layer:
    def __init__(self, weights: Array, bias: Array) -> None:
        """`weights` are [outputs, places * channels]. The outputs must be a power of 2, from 16."""
        self._bias, (outputs, inputs) = bias, weights.shape
        width = min(_WIDEST, outputs // LANES)
        self._forward, self._backward = _kernels(width)
        # A tile of outputs fills the registers, and its weights for one place fit the cache.
        self._tiles = aligned((outputs // (width * LANES), inputs, width * LANES), zeroed=False)
        _pack(np.ascontiguousarray(weights), self._tiles)

    def forward(self, reading: Reading) -> Array:
        """[windows, outputs], before ReLU."""
        out = aligned((reading.links.shape[1], len(self._bias)), zeroed=False)
        out[:] = self._bias
        self._forward(*reading, self._tiles, out)
        return out

    def backward(self, reading: Reading, errors: Array, to_table: bool) -> tuple[Array, Array]:
        """The gradient of the weights; and if asked for, of the table before its ReLU."""
        (_, inputs, tile), places = self._tiles.shape, len(reading.links)
        of_weights = aligned((len(self._bias), inputs), zeroed=False)
        of_table = aligned(((len(reading.starts) - 1) * to_table, inputs // places))
        in_lanes, of_place = aligned(errors.shape, zeroed=False), aligned((inputs // places, tile))
        in_lanes[:] = errors
        self._backward(*reading, self._tiles, in_lanes, of_place, of_weights, of_table)
        return of_weights, of_table


@kernel
def _entries(table: Array, through_relu: bool) -> tuple[Array, Array, Array]:
    starts = np.zeros(len(table) + 1, np.uint32)
    channels, values = np.empty(table.size + 1, np.uint16), np.empty(table.size + 1, np.float32)
    count, lowest = np.uint64(0), np.float32(-np.inf if through_relu else 0)
    for r in range(len(table)):
        for c, value in enumerate(table[r]):
            # Always written and sometimes kept, since a branch here would often be guessed wrong.
            channels[count], values[count] = c, value
            count += np.uint64(not ((lowest <= value) & (value <= 0)))  # a NaN is kept
        starts[r + 1] = count
    return starts, channels, values


@kernel
def _groups(windows: Array, table_rows: int) -> tuple[Array, Array, Array, Array]:
    count, places = windows.shape
    rows, heads = np.empty(windows.size + 1, np.uint32), np.empty(windows.size + 1, np.int32)
    edges, links = np.zeros(places + 1, np.int64), np.empty((places, count), np.int32)
    latest, groups = np.full(table_rows, -1, np.int32), 0
    for p in range(places):
        first = groups
        for window in range(count):
            row = np.uint32(windows[window, p])
            is_new = latest[row] < first
            rows[np.uint64(groups)], heads[np.uint64(groups)] = row, -1
            latest[row] = group = np.uint32(groups if is_new else latest[row])
            links[p, window], heads[group] = heads[group], window
            groups += is_new
        edges[p + 1] = groups
    return edges, rows, heads, links


@routine
def _turn_over(
    source: Pointer, rows: int, columns: int, down: int, target: Pointer, across: int
) -> None:
    """Transpose a matrix whose rows are `down` apart, into one whose rows are `across` apart."""
    for r in range(0, rows, LANES):
        for c in range(0, columns, LANES):
            if r + LANES <= rows and c + LANES <= columns:
                transpose(source + (r * down + c), target + (c * across + r), (down, across))
            else:
                for y in range(r, min(r + LANES, rows)):
                    for x in range(c, min(c + LANES, columns)):
                        target[x * across + y] = source[y * down + x]


@entry
def _pack(weights: Array, tiles: Array) -> None:
    _, inputs, tile = tiles.shape
    for first in range(0, weights.size, inputs * tile):
        source, target = floats(weights.ctypes.data) + first, floats(tiles.ctypes.data) + first
        _turn_over(source, tile, inputs, inputs, target, tile)


@functools.cache
def _kernels(width: int) -> tuple[Any, Any]:
    """For tiles of `width` Lanes. As a constant, it keeps a tile's sums in registers."""

    @entry
    def forward(
        starts: Array,
        channels: Array,
        values: Array,
        edges: Array,
        rows: Array,
        heads: Array,
        links: Array,
        tiles: Array,
        out: Array,
    ) -> None:
        sums, places, stride = registers(), len(links), len(tiles) * width
        size = tiles.shape[1] // places * width  # of one place's weights, in Lanes
        for tile in range(len(tiles)):
            outputs = rows_at(out.ctypes.data) + tile * width
            for p in range(places):
                weights = rows_at(tiles.ctypes.data) + (tile * places + p) * size
                for group in range(np.uint64(edges[p]), np.uint64(edges[p + 1])):
                    for k in range(width):
                        sums[k] = 0
                    row = rows[group]
                    for i in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
                        w, value = weights + np.int64(channels[i]) * width, values[i]
                        for k in range(width):
                            sums[k] = fma(w[k], value, sums[k])
                    window = heads[group]
                    while window >= 0:
                        y = outputs + window * stride
                        for k in range(width):
                            y[k] += sums[k]
                        window = links[p, np.uint64(window)]

    @entry
    def backward(
        starts: Array,
        channels: Array,
        values: Array,
        edges: Array,
        rows: Array,
        heads: Array,
        links: Array,
        tiles: Array,
        errors: Array,
        of_place: Array,
        of_weights: Array,
        of_table: Array,
    ) -> None:
        sums, places, stride = registers(), len(links), len(tiles) * width
        (count, units), inputs, to_table = of_place.shape, tiles.shape[1], len(of_table) > 0
        gathered = rows_at(of_place.ctypes.data)
        for tile in range(len(tiles)):
            of_outputs = rows_at(errors.ctypes.data) + tile * width
            for p in range(places):
                weights = rows_at(tiles.ctypes.data) + (tile * places + p) * count * width
                for k in range(count * width):
                    gathered[k] = 0
                for group in range(np.uint64(edges[p]), np.uint64(edges[p + 1])):
                    for k in range(width):
                        sums[k] = 0
                    window, row = heads[group], rows[group]
                    while window >= 0:
                        y = of_outputs + window * stride
                        for k in range(width):
                            sums[k] += y[k]
                        window = links[p, np.uint64(window)]
                    of_row = floats(of_table.ctypes.data) + np.int64(row) * count
                    for i in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
                        channel, value = np.int64(channels[i]), values[i]
                        w, g = weights + channel * width, gathered + channel * width
                        for k in range(width):
                            g[k] = fma(sums[k], value, g[k])
                        if to_table:
                            product = w[0] * sums[0]
                            for k in range(1, width):
                                product = fma(w[k], sums[k], product)
                            of_row[channel] += total(product)
                target = floats(of_weights.ctypes.data) + (tile * units * inputs + p * count)
                _turn_over(floats(of_place.ctypes.data), count, units, units, target, inputs)

    return forward, backward
