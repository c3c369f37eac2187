"""Small SVG charts. A study has hundreds, which a plotting library would take minutes to draw."""

import html
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

_WIDTH, _HEIGHT = 320, 190
_LEFT, _RIGHT, _TOP, _BOTTOM = 44, 304, 8, 154
COLOURS = 8  # classes c0 to c7 of the page's style sheet


class Line(NamedTuple):
    style: str  # a class of the page's style sheet
    x: np.ndarray
    y: np.ndarray
    band: tuple[np.ndarray, np.ndarray] | None = None


def colour(index: int) -> str:
    return f"c{index % COLOURS}" + (" dashed" if index // COLOURS % 2 else "")


def line_chart(lines: Sequence[Line], x_label: str) -> str:
    across = _Axis(np.concatenate([[0], *(line.x for line in lines)]), _LEFT, _RIGHT)
    heights = [array for line in lines for array in (line.y, *(line.band or ()))]
    up = _Axis(np.concatenate(heights), _BOTTOM, _TOP)

    def points(x: np.ndarray, y: np.ndarray) -> str:
        return " ".join(f"{a:.0f},{b:.1f}" for a, b in zip(across(x), up(y), strict=True))

    parts = [_x_axis(across, _BOTTOM)]
    parts.append(f'<text x="174" y="186" text-anchor="middle">{html.escape(x_label)}</text>')
    for tick in up.ticks:
        parts.append(
            f'<path class="grid" d="M{_LEFT} {up(tick):.0f}H{_RIGHT}"/>'
            f'<text x="{_LEFT - 4}" y="{up(tick) + 4:.0f}" text-anchor="end">{_short(tick)}</text>'
        )
    for style, x, y, band in lines:
        if band is not None:
            outline = f"{points(x, band[0])} {points(x[::-1], band[1][::-1])}"
            parts.append(f'<polygon class="{style}" points="{outline}"/>')
        parts.append(f'<polyline class="{style}" points="{points(x, y)}"/>')
    return _svg(parts, _HEIGHT, f"curves over {x_label}")


def interval_chart(estimates: Sequence[dict[str, float | None]], label: str) -> str:
    """A bar for each method's interval, in the legend's order, with a mark at its value."""
    known = [value for each in estimates for value in each.values() if value is not None]
    across, bottom = _Axis(np.array(known), 16, _RIGHT), 18 * len(estimates) + 6
    parts = [f'<path class="grid" d="M{across(t):.0f} 0V{bottom}"/>' for t in across.ticks]
    for index, each in enumerate(estimates):
        if (value := each["value"]) is not None:
            low, high = (
                across(value if end is None else end) for end in (each["low"], each["high"])
            )
            y = 18 * index + 6
            parts.append(
                f'<rect class="{colour(index)}" x="{low:.1f}" y="{y}" width="{high - low:.1f}" '
                f'height="12"/><path class="{colour(index)} mark" '
                f'd="M{across(value):.1f} {y - 2}v16"/>'
            )
    return _svg([*parts, _x_axis(across, bottom)], bottom + 20, label)


class _Axis:
    def __init__(self, values: np.ndarray, start: float, end: float) -> None:
        low, high = float(values.min()), float(values.max())
        if high - low <= 1e-9 * abs(high):
            low, high = low - max(0.5, abs(low) / 10), high + max(0.5, abs(high) / 10)
        self._low, self._start, self._factor = low, start, (end - start) / (high - low)
        power = 10.0 ** np.floor(np.log10((high - low) / 5))
        step = next(power * k for k in (1, 2, 5, 10) if (high - low) / (power * k) <= 5)
        self.ticks = (np.arange(np.ceil(low / step), np.floor(high / step) + 1) * step + 0).tolist()

    def __call__(self, value: Any) -> Any:
        return self._start + (value - self._low) * self._factor


def _x_axis(axis: _Axis, y: float) -> str:
    labels = (
        f'<text x="{axis(tick):.0f}" y="{y + 15}" text-anchor="middle">{_short(tick)}</text>'
        for tick in axis.ticks
    )
    return "".join(labels)


def _short(value: float) -> str:
    for size, suffix in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if abs(value) >= size:
            return f"{value / size:.4g}{suffix}"
    return f"{value:.4g}"


def _svg(parts: list[str], height: float, label: str) -> str:
    return (
        f'<svg viewBox="0 0 {_WIDTH} {height}" role="img" aria-label="{html.escape(label)}">'
        f"{''.join(parts)}</svg>"
    )
