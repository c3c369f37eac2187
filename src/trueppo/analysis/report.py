"""`report`, and its one HTML page, which has no script and fetches nothing."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from trueppo.analysis import charts, wording
from trueppo.analysis.curves import curves_of
from trueppo.analysis.figures import write_figures
from trueppo.analysis.intervals import METHODS
from trueppo.analysis.summary import Groups, counted, summarize
from trueppo.errors import ConfigError, FileError
from trueppo.runs import folder
from trueppo.runs.reading.discovery import find_results
from trueppo.runs.reading.readers import with_evaluations
from trueppo.runs.reading.result import Hints
from trueppo.system import storage

_COLOURS = 8  # classes c0 to c7 of the style sheet
PathLike = str | os.PathLike[str]


def report(
    *paths: PathLike | Sequence[PathLike],
    html: PathLike | None = None,
    env_name: str | None = None,
    step_unit: str | None = None,
    pool: bool = False,
    figures: PathLike | None = None,
    scores: str = "training",
    intervals: str = "robust",
) -> dict[str, Any]:
    """Compare the methods under `paths`. Returns what `trueppo report --json` prints.

    `env_name` is for logs that name no environment, and `step_unit` (steps or frames) for Atari
    monitors. `pool` takes a method's trials as seeds even where their settings or folders differ.
    `figures` is a folder for a paper's figures and tables. `scores` is training or evaluation, and
    `intervals` is robust, or bootstrap for rliable's.
    """
    groups = ([group] if isinstance(group, str | os.PathLike) else group for group in paths)
    roots = [Path(path).expanduser() for group in groups for path in group]
    if not roots:
        raise ConfigError("There is nothing to report on. Name an experiment's folder.")
    if html and Path(html).exists() and Path(html).suffix.lower() not in (".html", ".htm"):
        raise ConfigError(f"{html} exists and is no page. Give --html a name that ends in .html.")
    if scores not in ("training", "evaluation") or intervals not in METHODS:
        raise ConfigError(
            "scores must be training or evaluation, and intervals robust or bootstrap."
        )
    searches = {root: state for root in roots if (state := folder.read_search(root))}
    # A search's own trials flatter its winner. Where it has come so far, the confirming ones count.
    roots = [
        root / "confirm" if root in searches and (root / "confirm").is_dir() else root
        for root in roots
    ]
    results = find_results(roots, Hints(env_name, step_unit, pool))
    results = with_evaluations(results) if scores == "evaluation" else results
    summary = summarize(results, scores, intervals)
    for root, state in searches.items():
        summary["search"] = {key: state[key] for key in ("history", "importance") if key in state}
        try:
            wording.tables(summary)
            summary["notes"] += (
                [wording.verdict_in_words(state["result"])] if "result" in state else []
            )
        except (LookupError, TypeError, ValueError, AttributeError):
            raise FileError(f"{root / folder.SEARCH} is damaged. Copy it again.") from None
    if figures is not None:
        write_figures(Path(figures).expanduser(), summary, counted(results))
    if html is not None:
        text = render(summary, counted(results))
        storage.write_atomically(Path(html), text.encode(errors="replace"))
    return summary


def render(summary: dict[str, Any], groups: Groups) -> str:
    methods, profiles = summary["methods"], summary["profiles"]
    styles = {
        m: f"c{i % _COLOURS}" + " dashed" * (i // _COLOURS % 2) for i, m in enumerate(methods)
    }
    curves = {axis: curves_of(groups, styles, axis) for axis in ("steps", "frames", "time")}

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
