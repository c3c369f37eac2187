"""`report`, and its one HTML page, which has no script and fetches nothing."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from trueppo.analysis import charts, wording
from trueppo.analysis.summary import Groups, counted, summarize
from trueppo.diagnosis import published
from trueppo.errors import ConfigError
from trueppo.runs.reading.discovery import find_results
from trueppo.runs.reading.result import Hints, Result
from trueppo.system import storage

_POINTS = 60
_COLOURS = 8  # classes c0 to c7 of the style sheet
PathLike = str | os.PathLike[str]


def report(
    *paths: PathLike | Sequence[PathLike],
    html: PathLike | None = None,
    env_name: str | None = None,
    step_unit: str | None = None,
    pool: bool = False,
) -> dict[str, Any]:
    """Compare the methods under `paths`. Returns what `trueppo report --json` prints.

    `env_name` is for logs that name no environment, and `step_unit` (steps or frames) for Atari
    monitors. `pool` takes a method's trials as seeds even where their settings or folders differ.
    """
    groups = ([group] if isinstance(group, str | os.PathLike) else group for group in paths)
    roots = [Path(path).expanduser() for group in groups for path in group]
    if not roots:
        raise ConfigError("There is nothing to report on. Name an experiment's folder.")
    if html and Path(html).exists() and Path(html).suffix.lower() not in (".html", ".htm"):
        raise ConfigError(f"{html} exists and is no page. Give --html a name that ends in .html.")
    results = find_results(roots, Hints(env_name, step_unit, pool))
    summary = summarize(results)
    if html is not None:
        text = render(summary, counted(results))
        storage.write_atomically(Path(html), text.encode(errors="replace"))
    return summary


def render(summary: dict[str, Any], groups: Groups) -> str:
    methods, profiles = summary["methods"], summary["profiles"]
    styles = {
        m: f"c{i % _COLOURS}" + " dashed" * (i // _COLOURS % 2) for i, m in enumerate(methods)
    }
    curves = {axis: _curves(groups, styles, axis) for axis in ("steps", "frames", "time")}

    def interval_axis(key: str) -> charts.Axis:
        ends = [end for method in methods.values() for end in method[key].values()]
        return charts.Axis(np.array([end for end in ends if end is not None]), 16, 304)

    def profile() -> charts.LineChart:
        x, shares = np.array(profiles["thresholds"]), profiles["shares"].items()
        return charts.LineChart([charts.Line(styles[m], x, np.array(y)) for m, y in shares])

    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("trueppo", "analysis"), autoescape=True
    )
    return templates.get_template("page.html").render(
        summary=summary,
        styles=styles,
        tables=wording.tables(summary),
        aggregates=wording.AGGREGATES,
        interval_axis=interval_axis,
        profile=profile,
        curves={axis: by_env for axis, by_env in curves.items() if by_env},
        shows_published=any(c.lines[-1].style == "published" for c in curves["steps"].values()),
    )


def _curves(groups: Groups, styles: dict[str, str], axis: str) -> dict[str, charts.LineChart]:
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
    band = heights.min(axis=0), heights.max(axis=0)
    return charts.Line(style, grid, heights.mean(axis=0), band)


def _published(env: str, axis: str, end: float) -> list[charts.Line]:
    steps, scores = published.curve(env)
    x = steps * (4 if axis == "frames" else 1)
    if axis == "time" or not len(x) or end <= x[0]:
        return []
    shown = np.append(x[x < end], min(end, x[-1]))
    return [charts.Line("published", shown, np.interp(shown, x, scores))]
