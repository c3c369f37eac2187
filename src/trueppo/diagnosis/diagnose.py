"""`diagnose`: the findings of one run's logs, and of experiments on its task."""

import dataclasses
import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from trueppo.config.settings import NETWORK_PARTS
from trueppo.diagnosis.check import BEHAVIOUR, INTERFACE, Examination, Trained, examine
from trueppo.diagnosis.confirming import confirm_advice
from trueppo.diagnosis.findings import CODES, FIRST_SYMPTOM, Finding, ranked
from trueppo.diagnosis.task.probes import untested
from trueppo.diagnosis.training import outcomes, rules
from trueppo.envs.source import EnvLike, resolve
from trueppo.errors import ConfigError, FileError
from trueppo.planning.given import Given
from trueppo.runs import folder
from trueppo.runs.reading.discovery import find_results
from trueppo.runs.reading.history import History
from trueppo.runs.reading.result import Hints, Result

# The run saw the same things as a check does, for far longer and with its real settings.
_JUDGED_BY_THE_RUN = ("observation-scale", "reward-scale")
_UNLESS_IT_LEARNED = ("no-reward", "reward-constant", "never-ends")
_NOT_LEARNING = ("no-better-than-random", "below-published", "too-short")
_FAILING = ("no-better-than-random", "collapse", "no-reward", "reward-constant")
_OF_THE_TASK = CODES[: CODES.index("first-ratio")]
_SYMPTOMS = (*CODES[CODES.index(FIRST_SYMPTOM) :], *_UNLESS_IT_LEARNED)
_TIME_LIMIT, _LOW_SUCCESS = "time-limit-as-termination", 0.3
_NO_ENV = "no environment was named with --env"
_NO_TEST = "whether the reward is what you want, and faults in states that no policy reached"


def diagnose(
    path: str | os.PathLike[str],
    *,
    confirm: bool = False,
    env: EnvLike | None = None,
    seconds: float | None = None,
    env_name: str | None = None,
    step_unit: str | None = None,
    **handed_in: Any,
) -> dict[str, Any]:
    """Say why a run is not learning. Returns what `trueppo diagnose --json` prints.

    With `env`, that environment is checked too, and the agent is watched in it, for up to
    `seconds`, or 22. `confirm` tests the advice by short reruns, and so imports the code that the
    run's `config.toml` names. Hand in what a file cannot hold, as for `resume`. `env_name` and
    `step_unit` are those of `report`.
    """
    path = Path(path).expanduser()
    place = path if path.is_dir() else path.parent
    trial = _only_trial(path, Hints(env_name, step_unit))
    if (past := trial.history) is None:
        raise FileError(f"{path} holds no learning curve. Name a run folder, or a training log.")
    given = Given(base=past.config, options=handed_in)
    given.layers()  # which refuses a wrong name or value
    findings, task = rules.apply(past), untested(_NO_ENV)
    task.unchecked.extend(f"{question}: {_NO_ENV}" for question in (INTERFACE, BEHAVIOUR))
    if env is not None:
        code = {name: handed_in[name] for name in NETWORK_PARTS if name in handed_in}
        trained = Trained(place / folder.AGENT, code) if past.config is not None else None
        examined = examine(resolve(env), given, seconds, trained)
        findings, task = ranked(_together(past, findings, examined)), examined.task
    logs = "the scores" + ", updates, critic and network in the logs" * (past.config is not None)
    result = {
        "env": past.env,
        "steps": past.steps,
        "score": None if math.isnan(trial.score) else trial.score,
        "findings": [finding.as_dict() for finding in findings],
        "behaviour": [*outcomes.behaviour(past), *task.behaviour],
        "checked": [logs, *task.checked],
        "unchecked": [*task.unchecked, f"{_NO_TEST}: no test can tell"],
        "notes": trial.notes,
    }
    if confirm:
        if past.config is None:
            raise ConfigError(f"{path} is no trueppo run, so it cannot be rerun. Drop --confirm.")
        handed_in.pop("num_envs", None)  # which only allows the experiments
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


def _together(past: History, of_run: list[Finding], examined: Examination) -> Iterator[Finding]:
    """All that the check has found, weighed by how the run went, and then the run's own."""
    codes = {finding.code for finding in of_run}
    moot = (*_JUDGED_BY_THE_RUN, *(() if codes & {*_NOT_LEARNING} else _UNLESS_IT_LEARNED))
    is_failing = bool(codes & {*_FAILING}) or outcomes.last_success_rate(past) < _LOW_SUCCESS
    causes = [
        finding.code
        for finding in (*examined.findings, *of_run)
        if finding.severity != "note" and finding.code not in (*_SYMPTOMS, *moot)
    ]
    has_cause = any(code in _OF_THE_TASK for code in causes)
    for finding in examined.findings:
        if finding.code in moot and finding.severity != "note":
            message = f"{finding.message} The run's logs show no harm from it."
            if finding.code not in codes:
                finding = dataclasses.replace(finding, severity="note", message=message)
        elif finding.is_hunch and is_failing and not causes:
            finding = dataclasses.replace(finding, severity="warning")
        yield finding
    for finding in of_run:
        if finding.code == "collapse" and has_cause:
            yield dataclasses.replace(finding, cure="Cure the fault in the task first.")
        elif not (finding.code == _TIME_LIMIT and examined.shows_time):
            yield finding
