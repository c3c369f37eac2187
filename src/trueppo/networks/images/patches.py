"""A convolutional network that computes each distinct patch once. It needs no torch.

In a batch of game frames most patches repeat: the background, the score, a paddle at rest. Equal
patches give equal outputs, so a layer is held as a table of its distinct rows and a grid of row
numbers. The sums are those of the dense network, at a fraction of the multiplications, and an
image's result is the same to the bit in any batch.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from trueppo.networks.images.sparse import Layer, Reading
from trueppo.system.jit import Array, kernel

_WORD = 4  # bytes that are compared at once
NORM_STD, NORM_EPSILON = 0.5, 1e-5  # of `image_layer_norm`, which has no weights of its own


class Blocks(NamedTuple):
    """Images, cut into squares of the first convolution's stride."""

    table: Array  # the distinct ones, as rows of bytes
    grid: Array  # [B, rows, columns] of numbers in that table


def can_read(shape: Sequence[int], side: int, stride: int) -> bool:
    """Whether a first convolution with this kernel reads whole blocks, of whole words."""
    _, width, channels = shape
    return not (side % stride or width * channels % _WORD or stride * channels % _WORD)


def blocks_of(images: Array, stride: int) -> Blocks:
    """`images` are bytes [B, height, width, channels]."""
    words = np.ascontiguousarray(images).reshape(*images.shape[:2], -1).view(np.int32)
    across = stride * images.shape[3] // _WORD
    table, grid = distinct(words, stride, across, stride, across)
    return Blocks(table.view(images.dtype), grid)


class Stack:
    """ReLU convolutions and a dense layer, without the ReLU after that."""

    def __init__(self, parameters: Sequence[Array], strides: Sequence[int], scale: float) -> None:
        """`parameters` are each layer's weights and bias in turn; kernels are [out, H, W, in].

        `scale` multiplies the images' bytes.
        """
        first, *kernels, dense = parameters[::2]
        self._scale, self._shapes = np.float32(scale), [w.shape for w in parameters[::2]]
        side, stride = first.shape[1] // strides[0], strides[0]
        # On blocks, the first convolution has a stride of 1.
        self._in_blocks = len(first), side, stride, side, -1
        first = first.reshape(self._in_blocks).swapaxes(2, 3)
        self._windows = [(side, 1), *zip((k.shape[1] for k in kernels), strides[1:], strict=True)]
        matrices = (w.reshape(len(w), -1) for w in (first, *kernels, dense))
        self._layers = [Layer(*pair) for pair in zip(matrices, parameters[1::2], strict=True)]

    def forward(self, blocks: Blocks) -> tuple[Array, list[Reading]]:
        """The outputs [B, units], and what `backward` needs."""
        table, grid, readings = blocks.table * self._scale, blocks.grid, list[Reading]()
        for number, layer in enumerate(self._layers):
            if number < len(self._windows):
                side, stride = self._windows[number]
                windows, grid = distinct(grid, side, side, stride, stride)
            else:
                windows = grid.reshape(len(grid), -1)
            readings.append(Reading.of(table, windows, through_relu=number > 0))
            table = layer.forward(readings[-1])
        return table, readings

    def backward(self, readings: list[Reading], errors: Array) -> list[Array]:
        """The gradients of `parameters`, from that of the outputs."""
        gradients = list[Array]()
        for number in reversed(range(len(readings))):
            of_bias = np.einsum("ij->j", errors)  # several times as fast as `sum` on short rows
            of_weights, errors = self._layers[number].backward(readings[number], errors, number > 0)
            if number == 0:
                count, side, stride, *_ = self._in_blocks
                of_weights = of_weights.reshape(count, side, side, stride, -1).swapaxes(2, 3)
            gradients[:0] = of_weights.reshape(self._shapes[number]), of_bias
        return gradients


def features(outputs: Array, normalized: bool) -> Array:
    """A `Stack`'s outputs, through `image_layer_norm` if it is on, and the last ReLU."""
    if normalized:
        outputs = outputs - outputs.mean(1, keepdims=True)
        outputs *= NORM_STD / np.sqrt(np.square(outputs).mean(1, keepdims=True) + NORM_EPSILON)
    active: Array = np.maximum(outputs, 0)
    return active


def less_background(images: Array, background: Array) -> Array:
    """The difference of uint8 images from it, held within int8."""
    rows = np.ascontiguousarray(images).reshape(len(images), background.size)
    return _differences(rows, background.ravel()).reshape(images.shape)


@kernel
def _differences(images: Array, background: Array) -> Array:
    out = np.empty(images.shape, np.int8)
    for b in range(len(images)):
        image, row = images[b], out[b]
        for i in range(len(background)):
            difference = np.int16(np.int16(image[i]) - np.int16(background[i]))
            row[i] = min(max(difference, np.int16(-128)), np.int16(127))
    return out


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
