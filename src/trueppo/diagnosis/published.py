"""Published PPO scores, and where a score stands among them. `data/SOURCES.md` credits them."""

import csv
import functools
from importlib import resources
from typing import Any

import numpy as np

_SAME_LENGTH = 0.02
# Other recipes, or another definition of the score.
_NOT_COMPARABLE = ("sb3-zoo", "baselines-lstm", "cleanrl-lstm", "cleanrl-lstm-docs")
_CURVE_SLACK = 1.5


@functools.cache
def _rows(name: str) -> list[dict[str, str]]:
    text = (resources.files("trueppo") / "data" / name).read_text(encoding="utf-8")
    return list(csv.DictReader(text.splitlines()))


@functools.cache
def _comparable(env: str) -> list[dict[str, str]]:
    rows = (row for row in _rows("published_scores.csv") if row["env"] == env and row["steps"])
    return [row for row in rows if row["source"] not in _NOT_COMPARABLE]


def final_scores(env: str, steps: float) -> list[dict[str, str]]:
    return [row for row in _comparable(env) if abs(float(row["steps"]) / steps - 1) <= _SAME_LENGTH]


def curve(env: str) -> tuple[np.ndarray, np.ndarray]:
    """Steps and scores along the original Atari recipe. Empty where none is published."""
    points = [(row["step"], row["score"]) for row in _rows("curve_points.csv") if row["env"] == env]
    steps, scores = np.array(points, float).reshape(-1, 2).T
    return steps, scores


def published_range(env: str, steps: float | None) -> dict[str, Any] | None:
    """From the lowest mean less its std to the highest plus its std, at this many steps.

    A published curve has no std. Its range is its scores at 1.5 times fewer and more steps.
    """
    if not steps:
        return None
    if rows := final_scores(env, steps):
        ends = [float(r["mean"]) + sign * float(r["std"] or 0) for r in rows for sign in (-1, 1)]
        return {"low": min(ends), "high": max(ends), "sources": [row["source"] for row in rows]}
    at, scores = curve(env)
    if not len(at) or not at[0] * (1 - _SAME_LENGTH) <= steps <= at[-1]:
        return None
    ends = np.interp([steps / _CURVE_SLACK, steps, steps * _CURVE_SLACK], at, scores).tolist()
    return {"low": min(ends), "high": max(ends), "sources": ["baselines-2018"]}


def least_expected(env: str, steps: float) -> float | None:
    """The lowest published mean at the nearest length up to `steps`.

    A curve counts at half the steps, since a seed may start to learn that much later.
    """
    lengths = (float(row["steps"]) for row in _comparable(env))
    if length := max((n for n in lengths if n <= steps * (1 + _SAME_LENGTH)), default=0):
        return min(float(row["mean"]) for row in final_scores(env, length))
    at, scores = curve(env)
    return float(np.interp(steps / 2, at, scores)) if len(at) and steps / 2 >= at[0] else None


def compare(env: str, steps: float | None, score: float, is_cut: bool = False) -> dict[str, Any]:
    """`is_cut` says that games ended at a lower time limit than the published ones had."""
    if (span := published_range(env, steps)) is None:
        return {"verdict": "no reference at this length"}
    side = "below" if score < span["low"] else "above" if score > span["high"] else "within"
    if is_cut and side == "below":
        return {"verdict": "not comparable: published games could last 400,000 frames"}
    return {"verdict": f"{side} the published range", **span}
