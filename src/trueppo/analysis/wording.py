"""Scores and the report's tables as text, for the terminal and the page alike."""

import math
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from trueppo.agents.results import Evaluation

AGGREGATES = {"iqm": "IQM", "median": "Median", "mean": "Mean", "optimality_gap": "Optimality gap"}


class Table(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[str]]


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"


def format_score(score: float) -> str:
    if math.isnan(score):
        return "none yet"
    return f"{score:,.1f}" if abs(score) >= 10 else f"{score:.3g}"


def score_in_words(result: "Evaluation") -> str:
    """As in `212.4 (95% interval 198 to 227; std 20.1) in 10 episodes`."""
    count, spread = len(result.returns), ""
    if result.interval is not None:
        low, high = result.interval
        spread = f" (95% interval {low:.6g} to {high:.6g}; std {result.std:.4g})"
    cut = f", of which {result.unfinished} cut at eval_max_steps" if result.unfinished else ""
    rival = " against random play" * result.is_against_random
    return f"{result.mean:.6g}{spread} in {count} episode{'s' * (count > 1)}{rival}{cut}"


def cost_in_words(key: str, cost: float, limit: float) -> str:
    return printable(f"{key} {'none yet' if math.isnan(cost) else number(cost)} (limit {limit:g})")


def costs_in_words(result: "Evaluation") -> list[str]:
    """A sentence for each limit."""
    from trueppo.agents.results import interval_of

    sentences = []
    for key, cost in result.costs.items():
        limit, ends = result.limits[key], interval_of(result.episode_costs[key])
        spread = f", with a 95% interval of {number(ends[0])} to {number(ends[1])}" if ends else ""
        verdict = "within its limit" if cost <= limit else "over its limit"
        if ends and ends[0] <= limit < ends[1]:
            verdict = "too near its limit for so few episodes to tell"
        sentences.append(f"Cost {cost_in_words(key, cost, limit)}{spread}: {verdict}.")
    return sentences


def printable(text: str) -> str:
    """Text from a file, with no escape code left for a terminal to act on."""
    return "".join(letter if letter.isprintable() else "?" for letter in text)


def interval(estimate: dict[str, float | None]) -> str:
    value, low, high = (estimate[key] for key in ("value", "low", "high"))
    if value is None:
        return "none"
    return f"{value:.3f}" + ("" if low is None else f" [{low:.3f}, {high:.3f}]")


def tables(summary: dict[str, Any]) -> dict[str, Table]:
    """Those that have rows."""
    methods = summary["methods"]
    aggregates = [[name, *(interval(m[key]) for key in AGGREGATES)] for name, m in methods.items()]
    pairs = [[p["method"], p["over"], interval(p)] for p in summary["probability_of_improvement"]]
    scores = sorted(_score_row(env, name, m) for name, m in methods.items() for env in m["scores"])
    findings = [
        [trial, f"{finding['severity']}: {finding['code']}", finding["advice"]]
        for trial, of_trial in summary["findings"].items()
        for finding in of_trial
    ]
    incomplete = [
        [t["trial"], t["status"], f"{t['steps'] or 0:,}", "so far" if t["counted"] else "no"]
        for t in summary["incomplete"]
    ]
    limits = [
        [
            r["trial"],
            r["key"],
            "" if r["cost"] is None else number(r["cost"]),
            number(r["limit"]),
            "yes" if r["is_kept"] else "no",
        ]
        for r in summary["limits"]
    ]
    sides = [
        [
            r["trial"],
            r["player"],
            *(f"{r[k]:.0%}" if r[k] is not None else "" for k in ("wins", "wins_vs_random")),
        ]
        for r in summary["sides"]
    ]
    of_sides = ["Trial", "Player", "In training", "Against random play"]
    of_limits = ["Trial", "Cost", "Mean", "Limit", "Kept"]
    shared = len(summary["environments"])
    where = f"{shared} shared environments" if shared != 1 else "one environment"
    overall = f"Normalised scores on {where}, with 95% intervals"
    advised = "Findings. `trueppo diagnose` on a trial's folder says more"
    of_scores = ["Environment", "Method", "Mean", "Std", "Trials", "Steps", "Published"]
    of_incomplete = ["Trial", "Status", "Steps", "In the figures"]
    by_key = {
        "scores": Table("Raw scores", of_scores, scores),
        "aggregates": Table(overall, ["Method", *AGGREGATES.values()], aggregates),
        "improvement": Table(
            "Probability of improvement", ["Method", "Over", "Probability"], pairs
        ),
        "limits": Table("Costs of an episode, and their limits", of_limits, limits),
        "sides": Table("Each side's share of wins, at the end", of_sides, sides),
        "findings": Table(advised, ["Trial", "Finding", "Advice"], findings),
        "incomplete": Table("Unfinished and missing trials", of_incomplete, incomplete),
    }
    by_key |= _search_tables(summary.get("search", {}))
    return {key: table for key, table in by_key.items() if table.rows}


def _score_row(env: str, name: str, method: dict[str, Any]) -> list[str]:
    scores, steps, published = (method[key][env] for key in ("scores", "steps", "published"))
    verdict = published["verdict"]
    if "low" in published:
        verdict += f", {number(published['low'])} to {number(published['high'])}"
    spread = number(float(np.std(scores, ddof=1))) if len(scores) > 1 else ""
    mean = number(math.fsum(scores) / len(scores))
    return [env, name, mean, spread, str(len(scores)), f"{steps:,.0f}" if steps else "", verdict]


def _spelt(settings: dict[str, Any]) -> str:
    return ", ".join(f"{name}={value}" for name, value in settings.items()) or "the baseline"


def verdict_in_words(result: dict[str, Any]) -> str:
    if result["gain"]["value"] is None:
        return "No other candidate could be tested on new seeds. The baseline stands."
    baseline, winner, gain = (
        "{} [{}, {}]".format(*(number(result[name][end]) for end in ("value", "low", "high")))
        for name in ("baseline", "winner", "gain")
    )
    failed = f" {result['failed']} runs failed, and count as the worst." if result["failed"] else ""
    ending = "It is better." if result["better"] else "That may be luck, so the baseline stands."
    return (
        f"The winner has {_spelt(result['tried'])}. On {len(result['seeds'])} new seeds it scores "
        f"{winner}, and the baseline {baseline}. The gain is {gain}.{failed} {ending}"
    )


def _search_tables(search: dict[str, Any]) -> dict[str, Table]:
    history = [
        [
            str(row["candidate"]),
            row["status"],
            number(row["score"]) if row["score"] is not None else "",
            _spelt(row["settings"]),
        ]
        for row in search.get("history", ())
    ]
    shares = [[name, f"{share:.0%}"] for name, share in search.get("importance", {}).items()]
    mattered = "Which settings mattered: a rough share, from one seed of each candidate"
    return {
        "history": Table("The search", ["Candidate", "Status", "Score", "Settings"], history),
        "importance": Table(mattered, ["Setting", "Share"], shares),
    }
