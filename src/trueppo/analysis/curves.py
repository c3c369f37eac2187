"""Each method's mean learning curve, in the 95% interval of that mean."""

import numpy as np

from trueppo.analysis import charts, intervals
from trueppo.analysis.summary import Groups
from trueppo.diagnosis import published
from trueppo.runs.reading.result import Result

_POINTS = 60


def curves_of(groups: Groups, styles: dict[str, str], axis: str) -> dict[str, charts.LineChart]:
    by_env = {}
    for env in sorted({env for envs in groups.values() for env in envs}):
        drawn = (_line(envs.get(env, []), axis, styles[m]) for m, envs in groups.items())
        if lines := [line for line in drawn if line is not None]:
            end = max(line.x[-1] for line in lines)
            by_env[env] = charts.LineChart(lines + _published(env, axis, end))
    return by_env


def _line(group: list[Result], axis: str, style: str) -> charts.Line | None:
    pairs = []
    for result in group:
        if (curve := result.curve) is None:
            continue
        if axis != "time":
            unit = result.frame_skip if axis == "frames" else 1
            pairs.append((curve.steps * unit, curve.scores))
        elif curve.seconds is not None:
            pairs.append((curve.seconds / 60, curve.scores))
    if not pairs:
        return None
    end = min(x[-1] for x, _ in pairs)  # past it, the mean would be of fewer trials
    grid = np.linspace(min(end, max(x[0] for x, _ in pairs)), end, _POINTS)
    heights = np.array([np.interp(grid, x, y) for x, y in pairs])
    mean = heights.mean(axis=0)
    return charts.Line(style, grid, mean, intervals.band(heights, mean[0]) if pairs[1:] else None)


def _published(env: str, axis: str, end: float) -> list[charts.Line]:
    steps, scores = published.curve(env)
    x = steps * (4 if axis == "frames" else 1)
    if axis == "time" or not len(x) or end <= x[0]:
        return []
    shown = np.append(x[x < end], min(end, x[-1]))
    return [charts.Line("published", shown, np.interp(shown, x, scores))]
