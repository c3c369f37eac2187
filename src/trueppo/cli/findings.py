"""The result of a check or a diagnosis in the terminal."""

from typing import Any

from trueppo.analysis.wording import format_score, printable
from trueppo.diagnosis.findings import describe


def exit_status(result: dict[str, Any]) -> int:
    return int(any(finding["severity"] == "error" for finding in result["findings"]))


def show_check(result: dict[str, Any]) -> None:
    lines = [describe(finding) for finding in result["findings"]]
    facts = [] if lines else [f"No problem found in {result['env']}."]
    if result["episodes"]:
        facts.append(
            f"A random policy scores {format_score(result['random_score'])} "
            f"(std {result['random_score_std']:.3g}) in {result['episodes']:,} episodes."
        )
    elif result["steps"]:
        facts.append(f"A random policy finished no episode in {result['steps']:,} steps.")
    if result["steps_per_s"]:
        facts.append(f"One instance makes {result['steps_per_s']:,.0f} steps/s.")
    _print([*lines, " ".join(facts)])


def show_diagnosis(result: dict[str, Any]) -> None:
    lines = [describe(finding) for finding in result["findings"]]
    if not lines:
        score = _score(result["score"])
        lines = [f"No problem found: the score is {score} after {result['steps']:,} steps."]
    elif result.get("confirmations") == []:
        lines.append("No advice here is a setting, so there is nothing to confirm.")
    for each in result.get("confirmations", ()):
        before, after = (", ".join(map(_score, each[f"scores_{k}"])) for k in ("without", "with"))
        lines.append(
            f"{each['advice']}: {each['verdict']}. Seeds {', '.join(map(str, each['seeds']))} "
            f"scored {before} without it, and {after} with it."
        )
    _print(lines)


def _score(score: float | None) -> str:
    return "none" if score is None else format_score(score)


def _print(lines: list[str]) -> None:
    print("\n".join(printable(line) for line in lines if line))
