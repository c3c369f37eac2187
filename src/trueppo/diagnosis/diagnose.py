"""`diagnose`: the findings of one run."""

import os
from pathlib import Path
from typing import Any

from trueppo.config import Config
from trueppo.diagnosis.check import examine
from trueppo.diagnosis.confirm import confirm_advice
from trueppo.diagnosis.findings import Finding, ranked
from trueppo.diagnosis.training import rules
from trueppo.envs.source import EnvLike, resolve
from trueppo.errors import ConfigError, FileError
from trueppo.runs import folder
from trueppo.runs.reading.discovery import find_results
from trueppo.runs.reading.history import History

# The run saw the same things as a check does, for far longer and with its real settings.
_JUDGED_BY_THE_RUN = ("observation-scale", "reward-scale")
_UNLESS_IT_LEARNED = ("no-reward", "reward-constant", "never-ends")
_NOT_LEARNING = ("no-better-than-random", "below-published", "too-short")


def diagnose(
    path: str | os.PathLike[str],
    *,
    confirm: bool = False,
    env: EnvLike | None = None,
    **handed_in: Any,
) -> dict[str, Any]:
    """Say why a run is not learning. Returns what `trueppo diagnose --json` prints.

    With `env`, that environment is checked too. `confirm` tests the advice by short reruns, and
    so imports the code that the run's `config.toml` names. Hand in what a file cannot hold, as
    for `resume`.
    """
    path = Path(path).expanduser()
    past = _history(path)
    config = past.config and past.config.replace(**handed_in)
    findings = rules.apply(past)
    if env is not None:
        source = resolve(env)
        probed, _ = examine(source, config or Config.from_preset(source.preset, **handed_in))
        findings = ranked([*findings, *_bearing_on(probed, findings)])
    result = {
        "env": past.env,
        "steps": past.steps,
        "score": (past.column("mean_reward").tolist() or [None])[-1],
        "findings": [finding.as_dict() for finding in findings],
    }
    if confirm:
        if config is None:
            raise ConfigError(f"{path} is no trueppo run, so it cannot be rerun. Drop --confirm.")
        place = path if path.is_dir() else path.parent
        result["confirmations"] = confirm_advice(place, past.steps, findings, env, handed_in)
    return result


def _history(path: Path) -> History:
    if (path / folder.INFO).is_file() and not (path / "progress.csv").exists():
        folder.read_info(path)
        raise FileError(f"{path} has no progress.csv to judge. Copy it again from where it came.")
    results = find_results([path])
    if len(results) > 1:
        raise ConfigError(
            f"{path} holds {len(results):,} trials. Name the folder of one, or see the findings "
            "of all with `trueppo report`."
        )
    if results[0].history is None:
        raise FileError(f"{path} holds no learning curve. Name a run folder, or a training log.")
    return results[0].history


def _bearing_on(probed: list[Finding], of_run: list[Finding]) -> list[Finding]:
    learned = not any(finding.code in _NOT_LEARNING for finding in of_run)
    moot = (*_JUDGED_BY_THE_RUN, *(_UNLESS_IT_LEARNED if learned else ()))
    return [each for each in probed if each.severity != "note" and each.code not in moot]
