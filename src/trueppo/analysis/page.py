"""The report as one HTML page that has no script and fetches nothing."""

from html import escape
from importlib import resources
from typing import Any

import numpy as np

from trueppo.analysis import charts, wording
from trueppo.analysis.summary import Groups
from trueppo.diagnosis import published
from trueppo.runs.reading.results import Result

_AXES = {"steps": "steps", "frames": "frames", "time": "minutes"}
_POINTS = 60
_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"


def render(summary: dict[str, Any], groups: Groups) -> str:
    tables = {key: _table(table) for key, table in wording.tables(summary).items()}
    styles = {method: charts.colour(index) for index, method in enumerate(summary["methods"])}
    curves = _curves(groups, styles)
    legend = {
        **styles,
        **({"Baselines, published": "published"} if '"published"' in curves else {}),
    }
    body = [
        "<h1>PPO results</h1>",
        '<div class="legend">',
        *(f'<span><i class="{style}"></i>{escape(name)}</span>' for name, style in legend.items()),
        "</div>",
        "<ul>" + "".join(f"<li>{escape(note)}</li>" for note in summary["notes"]) + "</ul>",
        tables.pop("incomplete", ""),
        tables.pop("aggregates", ""),
        _overview(summary, styles),
        tables.pop("improvement", ""),
        curves,
        *tables.values(),
        "<p>Published ranges are from the PPO paper, OpenAI Baselines and CleanRL. The file "
        "data/SOURCES.md in trueppo names each source.</p>",
    ]
    style = (resources.files("trueppo") / "analysis/page.css").read_text(encoding="utf-8")
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">'
        f'<link rel="icon" href="data:,"><title>PPO results</title><style>{style}</style>'
        f"<body>{''.join(body)}</body></html>\n"
    )


def _table(table: wording.Table) -> str:
    def row(tag: str, cells: list[str]) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>"

    rows = row("th", table.header) + "".join(row("td", cells) for cells in table.rows)
    return f'<h2>{escape(table.title)}</h2><div class="scroll"><table>{rows}</table></div>'


def _figure(caption: str, chart: str) -> str:
    return f"<figure><figcaption>{escape(caption)}</figcaption>{chart}</figure>"


def _overview(summary: dict[str, Any], styles: dict[str, str]) -> str:
    if not summary["environments"]:
        return ""
    figures = [
        _figure(title, charts.interval_chart([m[key] for m in summary["methods"].values()], title))
        for key, title in wording.AGGREGATES.items()
    ]
    thresholds, shares = (summary["profiles"][key] for key in ("thresholds", "shares"))
    lines = [charts.Line(styles[m], np.array(thresholds), np.array(y)) for m, y in shares.items()]
    caption = "Performance profile: the share of trials above a score"
    figures.append(_figure(caption, charts.line_chart(lines, "normalised score")))
    return f'<h2>At a glance</h2><div class="charts">{"".join(figures)}</div>'


def _curves(groups: Groups, styles: dict[str, str]) -> str:
    envs = sorted({env for each in groups.values() for env in each})
    buttons, panels = list[str](), list[str]()
    for axis, label in _AXES.items():
        figures = []
        for env in envs:
            found = (_line(each.get(env, []), axis, styles[m]) for m, each in groups.items())
            if lines := [line for line in found if line is not None]:
                lines += _published(env, axis, max(line.x[-1] for line in lines))
                figures.append(_figure(env, charts.line_chart(lines, label)))
        if figures:
            checked = "" if buttons else " checked"
            buttons.append(f'<input type="radio" name="axis" id="{axis}"{checked}>')
            buttons.append(f'<label for="{axis}">{axis}</label>')
            panels.append(f'<div class="charts {axis}">{"".join(figures)}</div>')
    if not panels:
        return ""
    title = "Learning curves: the mean of the trials, in a band from the lowest to the highest"
    return f"<h2>{title}</h2><div>{''.join(buttons + panels)}</div>"


def _line(group: list[Result], axis: str, style: str) -> charts.Line | None:
    pairs = []
    for result in group:
        if (curve := result.curve) is None:
            continue
        if axis != "time":
            pairs.append(
                (curve.steps * (result.frame_skip if axis == "frames" else 1), curve.scores)
            )
        elif curve.seconds is not None:
            pairs.append((curve.seconds / 60, curve.scores))
    if not pairs:
        return None
    end = min(x[-1] for x, _ in pairs)  # past it, the mean would be of fewer trials
    grid = np.linspace(min(end, max(x[0] for x, _ in pairs)), end, _POINTS)
    heights = np.array([np.interp(grid, x, y) for x, y in pairs])
    return charts.Line(
        style, grid, heights.mean(axis=0), (heights.min(axis=0), heights.max(axis=0))
    )


def _published(env: str, axis: str, end: float) -> list[charts.Line]:
    steps, scores = published.curve(env)
    x = steps * (4 if axis == "frames" else 1)
    if axis == "time" or not len(x) or end <= x[0]:
        return []
    shown = np.append(x[x < end], min(end, x[-1]))
    return [charts.Line("published", shown, np.interp(shown, x, scores))]
