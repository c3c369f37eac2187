"""95% intervals that hold with as few as three trials, on a scale where 0 to 1 is a task's range.

A bootstrap only redraws the trials that it has, and three show little of what a seed can do. These
allow for three things that it cannot see: the doubt about the spread itself (Student's t), a long
tail (a wider quantile), and a kind of outcome, such as a seed that fails, that no trial has shown.
`python -m benchmarks.study coverage` measures how often they hold.
"""

import math
from collections.abc import Callable

import numpy as np
from scipy import special

from trueppo.analysis import statistics
from trueppo.analysis.statistics import Estimate, Scores
from trueppo.system.confidence import QUANTILE, t_margin

_UNSEEN = 1.6  # trials' worth of an outcome a whole range away, which no trial has shown
_Z = 1.96


def estimate(statistic: Callable[..., np.ndarray], *samples: Scores) -> Estimate:
    """An environment with one trial shows none of its spread, so then there is no interval."""
    value = float(statistic(*samples))
    if min(len(trials) for scores in samples for trials in scores) < 2:
        return {"value": value, "low": None, "high": None}
    if statistic is statistics.improvement:
        low, high = _of_improvement(value, *samples)
    elif statistic is statistics.median:
        low, high = _of_median(*samples)
    else:
        margin = math.hypot(_seen_margin(statistic, *samples), _UNSEEN / sum(map(len, samples[0])))
        low, high = value - margin, value + margin
        low = max(0.0, low) if statistic is statistics.optimality_gap else low
    return {"value": value, "low": low, "high": high}


def band(trials: np.ndarray, untrained: float) -> tuple[np.ndarray, np.ndarray]:
    """Of a mean of raw scores, along the first axis. It allows for a seed that never learns."""
    mean, seen = trials.mean(axis=0), t_margin(trials)
    unseen = (mean - untrained) * _UNSEEN / len(trials)
    return mean - np.hypot(seen, np.maximum(unseen, 0)), mean + seen


def _seen_margin(statistic: Callable[..., np.ndarray], scores: Scores) -> float:
    """A margin from each trial's influence, with Satterthwaite's degrees of freedom."""
    counts, pooled = np.array([len(trials) for trials in scores]), np.sort(np.concatenate(scores))
    if statistic is statistics.iqm:
        # Tukey and McLaughlin 1963 count the trimmed ends as the scores at the cuts. Failed seeds
        # just past a cut would hide there, so only the outer half of each end is moved.
        cut, moved = len(pooled) // 4, len(pooled) // 8
        clipped = [trials.clip(pooled[moved], pooled[-1 - moved]) for trials in scores]
        shares = [trials / (len(pooled) - 2 * cut) for trials in clipped]
    else:
        most = 1 if statistic is statistics.optimality_gap else math.inf
        shares = [np.minimum(trials, most) / len(trials) / len(scores) for trials in scores]
    variances = [len(trials) * trials.var(ddof=1) for trials in shares]
    total, squares = sum(variances), (np.square(variances) / (counts - 1)).sum()
    return (
        float(special.stdtrit(total**2 / squares, QUANTILE) * math.sqrt(total)) if squares else 0.0
    )


def _of_median(scores: Scores) -> tuple[float, float]:
    """Noise blurs the environments' order, which biases their median. Each gets a margin."""
    means = np.array([trials.mean() for trials in scores])
    margins = np.array([math.hypot(t_margin(trials), _UNSEEN / len(trials)) for trials in scores])
    margins /= len(scores) ** 0.35  # they do not all err on one side
    return float(np.median(means - margins)), float(np.median(means + margins))


def _of_improvement(share: float, ours: Scores, theirs: Scores) -> tuple[float, float]:
    """Wilson's interval. An environment's trials count as the fewer of its two sides.

    That bound on the variance holds for any scores: Birnbaum and Klose 1957.
    """
    pairs = zip(ours, theirs, strict=True)
    count = len(ours) ** 2 / sum(1 / min(len(x), len(y)) for x, y in pairs)
    centre = (share * count + _Z**2 / 2) / (count + _Z**2)
    margin = _Z * math.sqrt(count * share * (1 - share) + _Z**2 / 4) / (count + _Z**2)
    return max(0.0, centre - margin), min(1.0, centre + margin)


METHODS = {"robust": estimate, "bootstrap": statistics.bootstrapped}
