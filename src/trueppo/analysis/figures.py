"""A report's figures and tables as files for a paper, at the width of a printed page."""

import csv
import io
import math
import textwrap
from pathlib import Path
from typing import Any

import numpy as np

from trueppo.analysis import charts, wording
from trueppo.analysis.curves import curves_of
from trueppo.analysis.summary import Groups
from trueppo.errors import require
from trueppo.system import storage, tables

_PAGE_IN, _COLUMN_IN, _DPI = 6.75, 3.25, 300
# Okabe and Ito's colours, which people with any common colour blindness tell apart.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_DASHES = ("-", "--", "-.", ":")
_STYLE = {
    "font.size": 8,
    "axes.titlesize": 8,
    "pdf.fonttype": 42,  # venues refuse the Type 3 fonts of Matplotlib's default
    "text.parse_math": False,  # a $ in a name is a $
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e6e6e6",
    "legend.frameon": False,
    "lines.linewidth": 1.2,
}
_LATEX = {letter: f"\\{letter}" for letter in "&%$#_{}"} | {"[": "{[}", "]": "{]}"}
_LATEX |= {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}


def write_figures(folder: Path, summary: dict[str, Any], groups: Groups) -> None:
    matplotlib, figures = require("matplotlib", "plots"), require("matplotlib.figure", "plots")
    pens = {
        name: {"color": _COLOURS[i % len(_COLOURS)], "linestyle": _DASHES[i % len(_DASHES)]}
        for i, name in enumerate(summary["methods"])
    }
    with storage.writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
    drawings: dict[str, Any] = {"aggregates": _aggregates, "profiles": _profiles}
    drawings = drawings if summary["environments"] else {}
    if by_env := curves_of(groups, {name: f"method {name}" for name in pens}, "steps"):
        drawings["curves"] = lambda figure, *rest: _curves(figure, by_env, *rest)
    with matplotlib.rc_context(_STYLE):
        for name, draw in drawings.items():
            draw(figure := figures.Figure(layout="constrained"), summary, pens)
            for ending in ("pdf", "png"):
                figure.savefig(data := io.BytesIO(), format=ending, dpi=_DPI)
                storage.write_atomically(folder / f"{name}.{ending}", data.getvalue())
    _write_tables(folder, summary)


def _label(name: str, width: int = 40) -> str:
    return textwrap.fill(wording.printable(name), width)


def _legend(figure: Any, handles: dict[str, Any], width_in: float) -> float:
    """Below the axes. Returns the height that it needs."""
    labels = list(map(_label, handles))
    widest = max(len(line) for label in labels for line in label.split("\n") or [""])
    columns = max(1, min(len(labels), int(width_in / (0.6 + 0.065 * widest))))
    figure.legend(handles.values(), labels, loc="outside lower center", ncols=columns)
    return (
        0.18 * math.ceil(len(labels) / columns) * (1 + max(label.count("\n") for label in labels))
    )


def _curves(figure: Any, by_env: dict[str, charts.LineChart], summary: Any, pens: Any) -> None:
    columns = min(len(by_env), 3 if len(by_env) <= 9 else 4)
    rows, handles = math.ceil(len(by_env) / columns), {}
    for place, (env, chart) in enumerate(by_env.items(), 1):
        axes = figure.add_subplot(rows, columns, place, title=_label(env, 30))
        for line in chart.lines:
            name = line.style.removeprefix("method ") if line.style != "published" else "published"
            pen = pens.get(name, {"color": "grey", "linestyle": ":"})
            (handles[name],) = axes.plot(line.x, line.y, **pen)
            if line.band is not None:
                axes.fill_between(line.x, *line.band, color=pen["color"], alpha=0.18, linewidth=0)
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_formatter(lambda value, _: charts.short(value))
        axes.locator_params(nbins=4)
        axes.set_xlabel("steps" if place > len(by_env) - columns else "")
        axes.set_ylabel(f"{summary['score_kind']} score" if (place - 1) % columns == 0 else "")
    width = _COLUMN_IN if columns == 1 else _PAGE_IN
    figure.set_size_inches(
        width, (2.1 if columns < 3 else 1.6) * rows + _legend(figure, handles, width)
    )


def _aggregates(figure: Any, summary: Any, pens: Any) -> None:
    methods = {
        name: row for name, row in summary["methods"].items() if row["iqm"]["value"] is not None
    }
    labels = [_label(name, 24) for name in methods]
    for axes, key in zip(figure.subplots(1, 4, sharey=True), wording.AGGREGATES, strict=True):
        for place, (name, row) in enumerate(methods.items()):
            value, low, high = (row[key][end] for end in ("value", "low", "high"))
            if low is not None:
                axes.barh(place, high - low, 0.6, low, color=pens[name]["color"], alpha=0.6)
            axes.vlines(value, place - 0.3, place + 0.3, "black")
        axes.set(title=wording.AGGREGATES[key], ylim=(len(methods) - 0.4, -0.6))
        axes.set_yticks(range(len(methods)), labels)
        axes.use_sticky_edges = False
        axes.locator_params(axis="x", nbins=3)
        axes.grid(False, axis="y")
    figure.supxlabel("normalised score, in its 95% confidence interval", fontsize=8)
    lines = 1 + max(label.count("\n") for label in labels)
    figure.set_size_inches(_PAGE_IN, 0.75 + (0.1 + 0.14 * lines) * len(methods))


def _profiles(figure: Any, summary: Any, pens: Any) -> None:
    axes = figure.add_subplot(xlabel="normalised score", ylabel="share of trials above it")
    thresholds, shares = summary["profiles"]["thresholds"], summary["profiles"]["shares"]
    handles = {name: axes.plot(thresholds, y, **pens[name])[0] for name, y in shares.items()}
    axes.set_ylim(-0.02, 1.02)
    figure.set_size_inches(_COLUMN_IN, 2.2 + _legend(figure, handles, _COLUMN_IN))


def _write_tables(folder: Path, summary: dict[str, Any]) -> None:
    methods, ends = summary["methods"], ("value", "low", "high")
    header = [f"{key}_{end}".removesuffix("_value") for key in wording.AGGREGATES for end in ends]
    rows = [[n, *(m[k][e] for k in wording.AGGREGATES for e in ends)] for n, m in methods.items()]
    _write_csv(folder / "aggregates.csv", [["method", *header], *rows])
    table = wording.tables(summary)["aggregates"]
    _write_latex(
        folder / "aggregates.tex", [list(map(_escaped, row)) for row in (table.header, *table.rows)]
    )

    rows, cells = [], dict[str, dict[str, str]]()
    for name, method in methods.items():
        for env, scores in method["scores"].items():
            mean = math.fsum(scores) / len(scores)
            sd = float(np.std(scores, ddof=1)) if scores[1:] else None
            rows.append([env, name, mean, sd, len(scores), method["steps"][env]])
            spread = "" if sd is None else rf" \pm {wording.number(sd)}"
            cells.setdefault(env, {})[name] = f"${wording.number(mean)}{spread}$".replace(
                ",", "{,}"
            )
    header = ["env", "method", "mean", "sd", "trials", "steps"]
    _write_csv(folder / "scores.csv", [header, *rows])
    body = [
        [_escaped(env), *(cells[env].get(name, "") for name in methods)] for env in sorted(cells)
    ]
    _write_latex(folder / "scores.tex", [[r"Mean $\pm$ SD", *map(_escaped, methods)], *body])


def _write_csv(path: Path, rows: list[Any]) -> None:
    safe = (
        [tables.as_text(cell) if isinstance(cell, str) else cell for cell in row] for row in rows
    )
    csv.writer(text := io.StringIO(), lineterminator="\n").writerows(safe)
    storage.write_atomically(path, text.getvalue().encode(errors="replace"))


def _escaped(text: str) -> str:
    return "".join(_LATEX.get(letter, letter) for letter in wording.printable(text))


def _write_latex(path: Path, rows: list[list[str]]) -> None:
    header, *body = (" & ".join(row) + r" \\" for row in rows)
    start = rf"\begin{{tabular}}{{l{'r' * (len(rows[0]) - 1)}}}"
    lines = ["% It needs the package booktabs.", start, r"\toprule", header, r"\midrule", *body]
    text = "\n".join([*lines, r"\bottomrule", r"\end{tabular}", ""])
    storage.write_atomically(path, text.encode(errors="replace"))
