"""A convolutional network that computes each distinct patch once.

In a batch of game frames most patches repeat: the background, the score, a paddle at rest. Equal
patches give equal outputs, so a layer is held as a table of its distinct rows and a grid of row
numbers. The sums are those of the dense network, at a fraction of the multiplications.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from trueppo.system.jit import Array, kernel

_WORTH_SORTING = 64  # images; with fewer, the dense layer is quicker whole than place by place


def features(
    images: Tensor, scale: Tensor, layers: Sequence[Any], dense: nn.Linear, most_distinct: float
) -> Tensor | None:
    """ReLU convolutions and a ReLU dense layer, on `images` [B, H, W, C] of bytes times `scale`.

    Returns None where more than the share `most_distinct` of the images' blocks are distinct.
    """
    count, height, width, channels = images.shape
    stride = layers[0].stride[0]
    if width * channels % 4 or stride * channels % 4:
        return None
    words, across = images.contiguous().numpy().reshape(count, height, -1), stride * channels // 4
    blocks, grid = distinct(words.view(np.int32), stride, across, stride, across)
    if len(blocks) > most_distinct * grid.size:
        return None
    table = torch.from_numpy(blocks.view(words.dtype).astype(np.float32)) * scale
    for index, layer in enumerate(layers):
        stride = layer.stride[0]
        if index and stride > 1:  # a strided convolution is an unstrided one on blocks
            blocks, grid = distinct(grid, stride, stride, stride, stride)
            table = _rows(table, blocks).view(len(blocks), -1)
        table, grid = _convolve(table, grid, layer)
    return _dense(table, grid.reshape(count, -1), dense)


def _convolve(table: Tensor, grid: np.ndarray, layer: Any) -> tuple[Tensor, np.ndarray]:
    stride = layer.stride[0]
    side = layer.kernel_size[0] // stride
    windows, grid = distinct(grid, side, side, 1, 1)
    weight = layer.weight.unflatten(3, (side, stride)).unflatten(2, (side, stride))
    # What each block adds to an output, from each place in a window.
    shares = table @ weight.permute(2, 4, 0, 3, 5, 1).reshape(-1, table.shape[1]).T
    numbers = windows * side**2 + np.arange(side**2, dtype=np.int32)
    return _relu_sum(shares.view(-1, layer.out_channels), layer.bias, numbers), grid


def _dense(table: Tensor, grid: np.ndarray, layer: nn.Linear) -> Tensor:
    if len(grid) >= _WORTH_SORTING:
        members, edges, numbers = distinct_by_column(grid)
        if len(members) < 0.7 * grid.size:
            rows = _rows(table, members)
            return _by_place(rows, layer.weight, layer.bias, edges.tolist(), numbers)
    return torch.relu_(layer(_rows(table, grid).view(len(grid), -1)))


class _Rows(torch.autograd.Function):
    """table[numbers.ravel()]. The backward pass of `index_select` is slow on short rows."""

    @staticmethod
    def forward(ctx: Any, table: Tensor, numbers: np.ndarray) -> Tensor:
        ctx.numbers, ctx.shape = numbers.reshape(-1, 1), table.shape
        return table.index_select(0, torch.from_numpy(numbers.ravel()))

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        total = gradients[0].new_zeros(ctx.shape)
        spread_rows(gradients[0].contiguous().numpy(), ctx.numbers, total.numpy())
        return total, None


class _ReluSum(torch.autograd.Function):
    """out[i] = relu(bias + the sum of shares[numbers[i]])"""

    @staticmethod
    def forward(ctx: Any, shares: Tensor, bias: Tensor, numbers: np.ndarray) -> Tensor:
        ctx.numbers, ctx.shape = numbers, shares.shape
        out = bias.expand(len(numbers), -1).clone(memory_format=torch.contiguous_format)
        sum_rows(shares.detach().numpy(), numbers, out.numpy())
        ctx.save_for_backward(out)
        return out

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, Tensor, None]:
        gradient = torch.ops.aten.threshold_backward(gradients[0], *ctx.saved_tensors, 0)
        total = gradient.new_zeros(ctx.shape)
        spread_rows(gradient.contiguous().numpy(), ctx.numbers, total.numpy())
        return total, gradient.sum(0), None


class _ByPlace(torch.autograd.Function):
    """A ReLU dense layer. Rows `edges[p]` to `edges[p + 1]` are the distinct inputs at place p."""

    @staticmethod
    def forward(
        ctx: Any, rows: Tensor, weight: Tensor, bias: Tensor, edges: list[int], numbers: np.ndarray
    ) -> Tensor:
        ctx.spans, ctx.numbers = [slice(*pair) for pair in itertools.pairwise(edges)], numbers
        shares = rows.new_empty((len(rows), len(weight)))
        for span, columns in zip(ctx.spans, weight.chunk(len(ctx.spans), 1), strict=True):
            torch.mm(rows[span], columns.T, out=shares[span])
        out = _relu_sum(shares, bias, numbers)
        ctx.save_for_backward(rows, weight, out)
        return out

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        rows, weight, out = ctx.saved_tensors
        gradient = torch.ops.aten.threshold_backward(gradients[0], out, 0)
        # Often over half of the units are silent on a whole minibatch, and have no gradient.
        live = out.any(0).nonzero().squeeze(1)
        of_shares = rows.new_zeros((len(rows), len(live)))
        live_weight = weight.index_select(0, live)
        spread_rows(gradient.index_select(1, live).numpy(), ctx.numbers, of_shares.numpy())
        of_rows, of_live = torch.empty_like(rows), torch.empty_like(live_weight)
        pieces = (matrix.chunk(len(ctx.spans), 1) for matrix in (live_weight, of_live))
        for span, columns, of_columns in zip(ctx.spans, *pieces, strict=True):
            torch.mm(of_shares[span], columns, out=of_rows[span])
            torch.mm(of_shares[span].T, rows[span], out=of_columns)
        of_weight = torch.zeros_like(weight).index_copy_(0, live, of_live)
        return of_rows, of_weight, gradient.sum(0), None, None


_rows: Callable[..., Tensor] = _Rows.apply
_relu_sum: Callable[..., Tensor] = _ReluSum.apply
_by_place: Callable[..., Tensor] = _ByPlace.apply


@kernel
def differences(images: Array, background: Array) -> Array:
    """Rows of uint8 `images`, less `background`, held within int8."""
    out = np.empty(images.shape, np.int8)
    for b in range(len(images)):
        image, row = images[b], out[b]
        for i in range(len(background)):
            difference = np.int16(np.int16(image[i]) - np.int16(background[i]))
            row[i] = min(max(difference, np.int16(-128)), np.int16(127))
    return out


@kernel
def sum_rows(rows: Array, numbers: Array, out: Array) -> None:
    """out[i] = relu(out[i] + the sum of rows[numbers[i]])"""
    for i in range(len(numbers)):
        target = out[i]
        for number in numbers[i]:
            source = rows[number]
            for c in range(len(source)):
                target[c] += source[c]
        for c in range(len(target)):
            target[c] = max(target[c], np.float32(0))


@kernel
def spread_rows(rows: Array, numbers: Array, total: Array) -> None:
    """total[numbers[i]] += rows[i], with repeats."""
    for i in range(len(numbers)):
        source = rows[i]
        for number in numbers[i]:
            target = total[number]
            for c in range(len(source)):
                target[c] += source[c]


@kernel
def distinct(grid: Array, height: int, width: int, down: int, across: int) -> tuple[Array, Array]:
    """The distinct windows of an int32 `grid` [B, H, W], and each window's number among them."""
    rows, columns = (grid.shape[1] - height) // down + 1, (grid.shape[2] - width) // across + 1
    numbers = np.empty((len(grid), rows, columns), np.int32)
    unique = np.empty((numbers.size + 1, height * width), np.int32)
    bits = int(np.log2(numbers.size)) + 2
    slots = np.full(1 << bits, -1, np.int32)  # a hash table with linear probing
    count, changed = 0, np.ones(grid.shape[2], np.int32)
    for b in range(len(grid)):
        for row in range(rows):
            if b:  # most windows are as in the image before, which is cheaper to see than a hash
                changed[:] = 0
                for y in range(row * down, row * down + height):
                    now, before = grid[b, y], grid[b - 1, y]
                    for x in range(len(changed)):
                        changed[x] |= now[x] ^ before[x]
            for column in range(columns):
                left, differs = np.uint64(column * across), 0
                for x in range(width):
                    differs |= changed[left + np.uint64(x)]
                if not differs:
                    numbers[b, row, column] = numbers[b - 1, row, column]
                    continue
                code = np.uint64(0)
                for y in range(height):
                    for x in range(width):
                        value = grid[b, row * down + y, left + np.uint64(x)]
                        unique[count, y * width + x] = value
                        code = (code + np.uint64(value)) * np.uint64(0x9E3779B97F4A7C15)
                slot = np.int64(code >> np.uint64(64 - bits))
                while slots[slot] >= 0 and not _equal(unique, slots[slot], count):
                    slot = (slot + 1) & (len(slots) - 1)
                if slots[slot] < 0:
                    slots[slot] = count
                    count += 1
                numbers[b, row, column] = slots[slot]
    return unique[:count], numbers


@kernel
def _equal(table: Array, first: int, second: int) -> bool:
    differs = 0
    for i in range(table.shape[1]):
        differs |= table[first, i] ^ table[second, i]
    return differs == 0


@kernel
def distinct_by_column(grid: Array) -> tuple[Array, Array, Array]:
    """Each column's distinct values, end to end; where each column's begin; each cell's number."""
    unique, numbers = np.empty(grid.size, np.int32), np.empty_like(grid)
    edges, latest = np.zeros(grid.shape[1] + 1, np.int64), np.full(grid.max() + 1, -1)
    count = 0
    for column in range(grid.shape[1]):
        for row in range(len(grid)):
            value = grid[row, column]
            if latest[value] < edges[column]:
                latest[value], unique[count] = count, value
                count += 1
            numbers[row, column] = latest[value]
        edges[column + 1] = count
    return unique[:count], edges, numbers
