"""The bookkeeping of `patches`, compiled."""

import numpy as np

from trueppo.system.jit import kernel


@kernel
def differences(images: np.ndarray, background: np.ndarray) -> np.ndarray:
    """Rows of uint8 `images`, less `background`, held within int8."""
    out = np.empty(images.shape, np.int8)
    for b in range(len(images)):
        image, row = images[b], out[b]
        for i in range(len(background)):
            difference = np.int16(np.int16(image[i]) - np.int16(background[i]))
            row[i] = min(max(difference, np.int16(-128)), np.int16(127))
    return out


@kernel
def sum_rows(rows: np.ndarray, numbers: np.ndarray, out: np.ndarray) -> None:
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
def spread_rows(rows: np.ndarray, numbers: np.ndarray, total: np.ndarray) -> None:
    """total[numbers[i]] += rows[i], with repeats."""
    for i in range(len(numbers)):
        source = rows[i]
        for number in numbers[i]:
            target = total[number]
            for c in range(len(source)):
                target[c] += source[c]


@kernel
def distinct(
    grid: np.ndarray, height: int, width: int, down: int, across: int
) -> tuple[np.ndarray, np.ndarray]:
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
def _equal(table: np.ndarray, first: int, second: int) -> bool:
    differs = 0
    for i in range(table.shape[1]):
        differs |= table[first, i] ^ table[second, i]
    return differs == 0


@kernel
def distinct_by_column(grid: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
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
