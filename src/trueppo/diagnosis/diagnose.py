"""`diagnose`: the findings of one run, and short reruns that test their advice."""

import copy
import logging
import math
import os
import statistics
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from trueppo.config import Config
from trueppo.diagnosis.check import examine
from trueppo.diagnosis.findings import Finding, ranked
from trueppo.diagnosis.training import rules
from trueppo.envs.source import EnvLike, EnvSource, resolve
from trueppo.errors import ConfigError, FileError, RunError
from trueppo.planning.given import Given
from trueppo.runs import folder
from trueppo.runs.reading.discovery import find_results
from trueppo.runs.reading.result import Hints, Result
from trueppo.system import usercode

log = logging.getLogger(__name__)
_SEEDS = 3
_MOST_TESTED = 2  # pieces of advice
_SHORT_STEPS = 100_000
# The run saw the same things as a check does, for far longer and with its real settings.
_JUDGED_BY_THE_RUN = ("observation-scale", "reward-scale")
_UNLESS_IT_LEARNED = ("no-reward", "reward-constant", "never-ends")
_NOT_LEARNING = ("no-better-than-random", "below-published", "too-short")


def diagnose(
    path: str | os.PathLike[str],
    *,
    confirm: bool = False,
    env: EnvLike | None = None,
    env_name: str | None = None,
    step_unit: str | None = None,
    **handed_in: Any,
) -> dict[str, Any]:
    """Say why a run is not learning. Returns what `trueppo diagnose --json` prints.

    With `env`, that environment is checked too. `confirm` tests the advice by short reruns, and
    so imports the code that the run's `config.toml` names. Hand in what a file cannot hold, as
    for `resume`. `env_name` and `step_unit` are those of `report`.
    """
    path = Path(path).expanduser()
    trial = _only_trial(path, Hints(env_name, step_unit))
    if (past := trial.history) is None:
        raise FileError(f"{path} holds no learning curve. Name a run folder, or a training log.")
    given = Given(base=past.config, options=handed_in)
    given.layers()  # which refuses a wrong name or value
    findings = rules.apply(past)
    if env is not None:
        probed, _ = examine(resolve(env), given)
        findings = ranked([*findings, *_bearing_on(probed, findings)])
    result = {
        "env": past.env,
        "steps": past.steps,
        "score": None if math.isnan(trial.score) else trial.score,
        "findings": [finding.as_dict() for finding in findings],
        "notes": trial.notes,
    }
    if confirm:
        if past.config is None:
            raise ConfigError(f"{path} is no trueppo run, so it cannot be rerun. Drop --confirm.")
        place = path if path.is_dir() else path.parent
        result["confirmations"] = confirm_advice(place, past.steps, findings, env, handed_in)
    return result


def _only_trial(path: Path, hints: Hints) -> Result:
    if (path / folder.INFO).is_file() and not (path / "progress.csv").exists():
        folder.read_info(path)
        raise FileError(f"{path} has no progress.csv to judge. Copy it again from where it came.")
    results = find_results([path], hints)
    if len(results) > 1:
        raise ConfigError(
            f"{path} holds {len(results):,} trials. Name the folder of one, or see the findings "
            "of all with `trueppo report`."
        )
    return results[0]


def _bearing_on(probed: list[Finding], of_run: list[Finding]) -> list[Finding]:
    learned = not any(finding.code in _NOT_LEARNING for finding in of_run)
    moot = (*_JUDGED_BY_THE_RUN, *(_UNLESS_IT_LEARNED if learned else ()))
    return [f for f in probed if f.severity != "note" and f.code not in moot]


def confirm_advice(
    path: Path,
    trained: int,
    findings: Sequence[Finding],
    env: EnvLike | None,
    handed_in: Mapping[str, Any],
) -> list[dict[str, Any]]:
    """A verdict on each of the first findings whose advice is settings. Nothing is written."""
    from trueppo.runs import reopening  # with torch, which a plain diagnosis can spare

    source, given = reopening.stored_run(path, env, handed_in)
    config = Config().overlaid(
        *[("default", layer) for layer in given.layers()]
    )  # needing no notes
    start = folder.read_info(path).get("init_from")
    if usercode.is_placeholder(start):
        raise ConfigError(f"{path} started from an Agent that no file holds. Drop --confirm.")
    seeds = [((config.seed or 0) + k) % 2**63 for k in range(_SEEDS)]
    tested: dict[str, Finding] = {}
    for finding in findings:
        # Beside a real fault, a note's advice to train for longer is not worth the wait.
        if finding.settings and len(tested) < (1 if finding.severity == "note" else _MOST_TESTED):
            tested.setdefault(finding.advice, finding)
    # A collapse shows only in a rerun that goes as far.
    is_late = any(finding.code == "collapse" for finding in tested.values())
    steps = max(1, trained if is_late else min(trained, max(_SHORT_STEPS, trained // 10)))

    def scores(label: str, settings: Mapping[str, Any]) -> list[float | None]:
        stop_at = None if "steps" in settings else steps  # so that schedules stay as they were
        changed = config.replace(**settings, stop_at=stop_at)
        log.info(f"Rerunning {_SEEDS} seeds for {stop_at or changed.steps:,} steps {label}.")
        return [rerun(source, changed.replace(seed=seed), start) for seed in seeds]

    without = scores("as it was", {}) if tested else []
    confirmations = []
    for advice, finding in tested.items():
        with_advice = scores(f"with {advice}", finding.settings)
        confirmations.append(
            {
                "code": finding.code,
                "advice": advice,
                "steps": steps,
                "seeds": seeds,
                "scores_without": without,
                "scores_with": with_advice,
                "verdict": verdict(without, with_advice),
            }
        )
    return confirmations


def rerun(env: EnvLike | EnvSource, config: Config, init_from: str | None = None) -> float | None:
    """Its `late_score`, or None if it fails."""
    from trueppo.runs.run import Run  # with torch, which a plain diagnosis can spare

    # Parts have state, so each rerun has copies.
    quiet = copy.deepcopy(config).replace(eval_every=None, eval_episodes=0, live_diagnosis=False)
    try:
        with Run(env, quiet, init_from=init_from) as run:
            ended = [(e.global_step, e.score) for iteration in run for e in iteration.episodes]
    except RunError as error:
        log.warning(f"The rerun of seed {config.seed} failed: {error}")
        return None
    return late_score(ended)


def late_score(ended: Sequence[tuple[float, float]]) -> float | None:
    """The mean of the (step, score) pairs in the last fifth of the steps, if there are any."""
    late = [score for step, score in ended if step > 0.8 * ended[-1][0]]
    return statistics.fmean(late) if late else None


def verdict(without: Sequence[float | None], with_advice: Sequence[float | None]) -> str:
    """Three seeds bear no finer judgement than whether they all agree."""
    before, after = (
        [-math.inf if s is None else s for s in scores] for scores in (without, with_advice)
    )
    wins = sum(new > old for old, new in zip(before, after, strict=True))
    return "helped" if wins == len(before) else "unclear" if wins else "did not help"
