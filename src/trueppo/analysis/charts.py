"""The geometry of the page's small charts. A plotting library would take minutes for hundreds."""

from typing import Any, NamedTuple

import numpy as np


class Line(NamedTuple):
    style: str  # a class of the page's style sheet
    x: np.ndarray
    y: np.ndarray
    band: tuple[np.ndarray, np.ndarray] | None = None


class Axis:
    """Maps the range of `values` to pixels from `start` to `end`."""

    def __init__(self, values: np.ndarray, start: float, end: float) -> None:
        low, high = float(values.min()), float(values.max())
        if high - low <= 1e-9 * abs(high):
            low, high = low - max(0.5, abs(low) / 10), high + max(0.5, abs(high) / 10)
        self._low, self._high, self._start, self._end = low, high, start, end

    def __call__(self, value: Any) -> Any:
        return np.interp(value, [self._low, self._high], [self._start, self._end])

    def ticks(self) -> list[tuple[int, str]]:
        """The pixel and label of up to six round values."""
        span = self._high - self._low
        power = 10.0 ** np.floor(np.log10(span / 5))
        step = next(power * k for k in (1, 2, 5, 10) if span / (power * k) <= 5)
        multiples = np.arange(np.ceil(self._low / step), np.floor(self._high / step) + 1)
        return [(round(self(value)), short(value)) for value in multiples * step + 0]


class LineChart:
    def __init__(self, lines: list[Line]) -> None:
        heights = [array for line in lines for array in (line.y, *(line.band or ()))]
        self.lines, self.up = lines, Axis(np.concatenate(heights), 154, 8)
        self.across = Axis(np.concatenate([[0], *(line.x for line in lines)]), 44, 304)

    def points(self, x: np.ndarray, y: np.ndarray) -> str:
        return " ".join(f"{a:.0f},{b:.1f}" for a, b in zip(self.across(x), self.up(y), strict=True))


def short(value: float) -> str:
    for size, suffix in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if abs(value) >= size:
            return f"{value / size:.4g}{suffix}"
    return f"{value:.4g}"
