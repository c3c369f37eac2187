"""Aggregates over environments and trials, with rliable's stratified bootstrap intervals.

`scores` is a list with an array for each environment, whose last axis is its trials.
Source: Agarwal et al. 2021, arXiv:2108.13264.
"""

from collections.abc import Callable, Sequence

import numpy as np

Scores = Sequence[np.ndarray]
Estimate = dict[str, float | None]  # value, low, high
_RESAMPLES = 4000
_AT_ONCE = 500


def iqm(scores: Scores) -> np.ndarray:
    """The mean of the middle half of all trials."""
    pooled = np.sort(np.concatenate(scores, axis=-1))
    cut = pooled.shape[-1] // 4
    return np.asarray(pooled[..., cut : pooled.shape[-1] - cut].mean(axis=-1))


def median(scores: Scores) -> np.ndarray:
    """Of the environments' means."""
    return np.asarray(np.median([trials.mean(axis=-1) for trials in scores], axis=0))


def mean(scores: Scores) -> np.ndarray:
    return np.asarray(np.mean([trials.mean(axis=-1) for trials in scores], axis=0))


def optimality_gap(scores: Scores) -> np.ndarray:
    """The mean shortfall from a normalised score of 1."""
    return mean([1 - np.minimum(trials, 1) for trials in scores])


def improvement(ours: Scores, theirs: Scores) -> np.ndarray:
    """The chance that a trial of ours beats one of theirs on a random environment. Ties halve."""
    signs = (np.sign(x[..., None] - y[..., None, :]) for x, y in zip(ours, theirs, strict=True))
    return np.asarray(np.mean([(1 + sign.mean(axis=(-2, -1))) / 2 for sign in signs], axis=0))


def profile(scores: Scores, thresholds: np.ndarray) -> np.ndarray:
    """For each threshold, the share of trials above it."""
    return mean([trials > thresholds[:, None] for trials in scores])


AGGREGATES = {"iqm": iqm, "median": median, "mean": mean, "optimality_gap": optimality_gap}


def bootstrapped(statistic: Callable[..., np.ndarray], *samples: Scores) -> Estimate:
    """The statistic and its 95% percentile interval. Trials are redrawn within each environment.

    An environment with one trial shows none of its spread, so then there is no interval.
    """
    value = float(statistic(*samples))
    if min(len(trials) for scores in samples for trials in scores) < 2:
        return {"value": value, "low": None, "high": None}
    random = np.random.default_rng(0)  # the same scores always give the same report

    def redrawn(scores: Scores) -> Scores:
        return [random.choice(np.sort(trials), (_AT_ONCE, len(trials))) for trials in scores]

    values = [statistic(*map(redrawn, samples)) for _ in range(_RESAMPLES // _AT_ONCE)]
    low, high = np.percentile(values, [2.5, 97.5]).tolist()
    return {"value": value, "low": low, "high": high}
