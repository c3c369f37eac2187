"""What a search has found, as plain data."""

import contextlib
import math
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from trueppo.config import Config
from trueppo.system import tables
from trueppo.system.confidence import t_margin

BEST = "best.toml"
_START_S = 0.3  # of a run in a process that is running already


def seconds_of_a_run(path: Path, config: Config) -> float:
    """From however far it has come. Its first iteration may have compiled, and is left out."""
    seconds = tables.read_numbers(path / "progress.csv", ["elapsed_s"])["elapsed_s"]
    iteration_s = float(np.median(np.diff(seconds))) if len(seconds) > 1 else 0.0
    return _START_S + iteration_s * config.iterations


def judged(pairs: Mapping[Any, list[Any]]) -> dict[str, Any]:
    """From each seed's scores of the baseline and the winner. A run that failed has the worst."""
    scores = np.array(list(pairs.values()), np.float64).reshape(-1, 2)
    has_failed = ~np.isfinite(scores)
    scores[has_failed] = scores[~has_failed].min() if not has_failed.all() else math.nan
    columns = {
        "baseline": scores[:, 0],
        "winner": scores[:, 1],
        "gain": scores[:, 1] - scores[:, 0],
    }
    result: dict[str, Any] = {name: _interval(values) for name, values in columns.items()}
    is_better = (result["gain"]["low"] or 0) > 0 and not has_failed[:, 1].any()
    return result | {
        "better": bool(is_better),
        "seeds": list(pairs),
        "failed": int(has_failed.sum()),
    }


def _interval(values: np.ndarray) -> dict[str, float | None]:
    if len(values) < 2 or np.isnan(values).any():
        return dict.fromkeys(("value", "low", "high"))
    mean, margin = float(values.mean()), float(t_margin(values))
    return {"value": mean, "low": mean - margin, "high": mean + margin}


def history(study: Any, candidates: Mapping[str, Any]) -> list[dict[str, Any]]:
    words = {"COMPLETE": "finished", "PRUNED": "stopped early"}
    return [
        {
            "candidate": trial.number,
            "status": "failed" if trial.user_attrs else words[trial.state.name],
            "score": trial.value if trial.state.name == "COMPLETE" else None,
            "settings": candidates.get(str(trial.number), {}),
        }
        for trial in study.trials
    ]


def importance(optuna: Any, study: Any) -> dict[str, float]:
    """By PED-ANOVA (Watanabe et al. 2023), among the candidates that Optuna proposed."""
    proposed = optuna.create_study(direction="maximize")
    proposed.add_trials(t for t in study.trials if t.params and t.state.name == "COMPLETE")
    with warnings.catch_warnings(action="ignore"), contextlib.suppress(ValueError):  # too few
        evaluator = optuna.importance.PedAnovaImportanceEvaluator(target_quantile=0.3)
        shares = optuna.importance.get_param_importances(proposed, evaluator=evaluator)
        return {name: float(share) for name, share in shares.items() if math.isfinite(share)}
    return {}
