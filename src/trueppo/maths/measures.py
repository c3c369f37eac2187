"""Measures of an update. Each takes NumPy arrays or tensors [B], and returns their scalar."""

from typing import Any, Literal

import numpy as np

from trueppo.errors import ConfigError
from trueppo.maths.shapes import check_shapes


def approx_kl(*, logp: Any, old_logp: Any, estimator: Literal["k1", "k2", "k3"] = "k3") -> Any:
    """KL(old || new) from samples of the old policy, with r = exp(logp - old_logp):

        k1: mean(-log r)    k2: mean((log r)^2) / 2    k3: mean(r - 1 - log r)

    Source: Schulman 2020, "Approximating KL Divergence".
    """
    check_shapes("B", logp=logp, old_logp=old_logp)
    log_ratio = logp - old_logp
    if estimator == "k1":
        return -log_ratio.mean()
    if estimator == "k2":
        return 0.5 * (log_ratio * log_ratio).mean()
    if estimator == "k3":
        return (_expm1(log_ratio) - log_ratio).mean()
    raise ConfigError(f"estimator is {estimator!r}, but must be k1, k2 or k3.")


def clip_fraction(*, logp: Any, old_logp: Any, clip: float) -> Any:
    """mean(|r - 1| > clip), with r = exp(logp - old_logp).

    Source: openai/baselines, ppo2/model.py.
    """
    check_shapes("B", logp=logp, old_logp=old_logp)
    return (abs(_expm1(logp - old_logp)) > clip).sum() / len(logp)


def explained_variance(*, values: Any, targets: Any) -> float:
    """1 - var(targets - values) / var(targets); NaN where the targets are constant.

    1 is a perfect critic, and 0 is no better than a constant.

    Source: openai/baselines, common/math_util.py.
    """
    check_shapes("B", values=values, targets=targets)
    variance = float(targets.var()) if len(targets) > 1 else 0.0
    return 1 - float((targets - values).var()) / variance if variance > 0 else float("nan")


def _expm1(x: Any) -> Any:
    return np.expm1(x) if isinstance(x, np.ndarray) else x.expm1()
