"""Rules that read the losses and the vitals: which setting is in the way?

benchmarks/diagnosis.py sets the thresholds, on its tuning half.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from trueppo.config import Config
from trueppo.diagnosis.findings import Finding
from trueppo.runs.reading.history import History

_USUAL_RATE, _USUAL_CLIP, _USUAL_EPOCHS, _USUAL_GRAD_NORM = 3e-4, 0.2, 10, 0.5


def findings(history: History, config: Config, stuck: bool) -> Iterator[Finding]:
    """`stuck` says that the scores show trouble. Some signs mean nothing without it."""
    for rule in (_first_ratio, _too_large, _too_small, _value_scale, _horizon, _bounds, _units):
        yield from rule(history, config)
    yield from _entropy(history, config, stuck)
    yield from _critic(history, config, stuck)


def _round(value: float) -> float:
    return float(f"{value:.1g}")


def _slower_rate(config: Config) -> float:
    return _round(min(config.learning_rate / 3, _USUAL_RATE))


def _first_ratio(history: History, config: Config) -> Iterator[Finding]:
    error = history.median("first_ratio_error", 0.5)
    if error > (0.1 if history.precision == "bf16" else 2e-3):
        yield Finding(
            "first-ratio",
            "error",
            f"Before any gradient step, a probability ratio is already {error:.3g} away from 1. "
            "The network gives two answers to one observation, so every ratio is wrong.",
            "Take dropout, noise and batch statistics out of the encoder."
            if history.precision == "fp32"
            else {"precision": "fp32"},
            {"first_ratio_error": error},
        )


def _too_large(history: History, config: Config) -> Iterator[Finding]:
    # A policy that one update has wrecked stops moving, so the start is judged apart.
    kl = max(history.median("approx_kl", 0, 0.5), history.median("approx_kl", 0, 0.05))
    if not kl > 0.15 and not history.quantile("approx_kl", 1, 0, 0.1) > 1:
        return
    kl = kl if kl > 0.15 else history.quantile("approx_kl", 1, 0, 0.1)
    cure: dict[str, Any] = {}
    if config.clip > 2 * _USUAL_CLIP:
        cure["clip"] = _USUAL_CLIP
    if config.epochs > 2 * _USUAL_EPOCHS and config.target_kl is None:
        cure["epochs"] = _USUAL_EPOCHS
    if not cure or config.learning_rate > 2e-3:
        cure["learning_rate"] = _slower_rate(config)
    yield Finding(
        "updates-too-large",
        "warning",
        f"An update moves the policy by a KL of {kl:.3g}, and 0.003 to 0.05 is usual. It lands "
        "where its rollout says nothing.",
        cure,
        {"approx_kl": kl},
    )


def _too_small(history: History, config: Config) -> Iterator[Finding]:
    kl = history.quantile("approx_kl", 0.9, 0, 0.5)
    clipped = history.median("clip_fraction", 0, 0.5)
    tight = config.clip < _USUAL_CLIP / 10 and kl < 1e-3
    if config.kl_estimator == "k1" or not (kl < 1e-4 or tight):  # k1 is noise at this size
        return
    cure: dict[str, Any] = {}
    if tight:
        cure["clip"] = _USUAL_CLIP
    if (config.max_grad_norm or math.inf) < _USUAL_GRAD_NORM / 50:
        cure["max_grad_norm"] = _USUAL_GRAD_NORM
    if config.adam_epsilon > 1e-3:
        cure["adam_epsilon"] = 1e-5
    if (config.target_kl or math.inf) < 1e-3:
        cure["target_kl"] = None
    if config.normalize_advantages == "off":
        cure["normalize_advantages"] = "minibatch"
    if not cure or config.learning_rate < _USUAL_RATE / 10:
        cure["learning_rate"] = _round(max(3 * config.learning_rate, _USUAL_RATE))
    yield Finding(
        "updates-too-small",
        "warning",
        f"Nine in ten updates move the policy by a KL under {kl:.2g}, and 0.003 to 0.05 is usual.",
        cure,
        {"approx_kl": kl, "clip_fraction": clipped},
    )


def _value_scale(history: History, config: Config) -> Iterator[Finding]:
    error = math.sqrt(2 * max(history.median("value_loss"), 0))
    reward = history.quantile("largest_reward", 1)
    if config.normalize_reward or config.sign_rewards:
        cure: dict[str, Any] = {}
    else:
        cure = {"normalize_reward": True}
    if config.value_clip is not None and error > 30 * config.value_clip:
        yield Finding(
            "value-clip-scale",
            "warning",
            f"The critic is off by about {error:.3g}, but value_clip lets an update move it by "
            f"only {config.value_clip:g}.",
            {"value_clip": None, **cure},
            {"value_error": error, "value_clip": config.value_clip},
        )
    if cure and error > 30:
        yield Finding(
            "value-loss-scale",
            "warning",
            f"The critic is off by about {error:.3g}. A network reaches such values slowly, and "
            "their gradient crowds out the policy's.",
            cure,
            {"value_error": error},
        )
    elif cure and 0 < reward < 2e-3:
        yield Finding(
            "value-loss-scale",
            "warning",
            f"The largest reward is {reward:.2g}. The critic's own noise drowns it.",
            cure,
            {"largest_reward": reward},
        )


def _horizon(history: History, config: Config) -> Iterator[Finding]:
    lengths, rewarded = history.episodes.get("length"), history.column("rewarded_fraction")
    if lengths is None or not len(lengths) or not rewarded.any() or config.gamma == 1:
        return
    horizon, length = 1 / (1 - config.gamma), float(np.mean(lengths))
    delay = min(1 / float(rewarded.mean()), length)
    if delay > 8 * horizon:
        why = f"a reward comes once in {delay:.0f} steps"
    elif horizon < 7 and length > 5 * horizon:  # dense rewards do not show when an action pays
        why, delay = f"an episode lasts {length:.0f}", 0
    else:
        return
    yield Finding(
        "short-horizon",
        "warning",
        f"gamma {config.gamma:g} looks about {horizon:.3g} steps ahead, but {why}.",
        {"gamma": round(1 - _round(1 / max(delay, 100)), 8)},
        {"horizon": horizon, "delay": delay or length},
    )


def _bounds(history: History, config: Config) -> Iterator[Finding]:
    # Trained policies often push as hard as they can, so the start says more than the end.
    first, late = (history.median("actions_at_bounds", *span) for span in ((0, 0), (0.5, 1)))
    used = history.median("action_range_used", 0, 0)
    cure: dict[str, Any] = {} if config.scale_actions else {"scale_actions": True}
    if (first > 0.8 and history.from_scratch) or late > 0.97:
        if config.log_std_init > 0:
            cure["log_std_init"] = 0.0
        share = first if first > 0.8 else late
        yield Finding(
            "actions-at-bounds",
            "warning",
            f"{share:.0%} of the actions are at their bounds, where different samples have the "
            "same effect and teach nothing.",
            cure or {"distribution": "beta"},
            {"actions_at_bounds": share},
        )
    elif used < 0.1 and cure and history.from_scratch and config.log_std_init > -2:
        yield Finding(
            "actions-too-small",
            "warning",
            f"The first policy tried only {used:.2%} of the actions' range.",
            cure,
            {"action_range_used": used},
        )


def _units(history: History, config: Config) -> Iterator[Finding]:
    largest = history.median("largest_input")
    unscaled = not config.normalize_obs and (largest > 30 or 0 < largest < 2e-3)
    if unscaled:
        yield Finding(
            "observation-scale",
            "warning",
            f"The largest input is about {largest:.3g}, and a new network expects about 1.",
            {"normalize_obs": True},
            {"largest": largest},
        )
    slower = {"learning_rate": _slower_rate(config)}
    for kind, most, how in (("dead", 0.95, "never fire"), ("saturated", 0.8, "sit at -1 or 1")):
        if (share := history.median(f"{kind}_units", 0.5)) > most:
            yield Finding(
                f"{kind}-units",
                "warning",
                f"{share:.0%} of a policy layer's units {how}, and pass on no gradient.",
                {"normalize_obs": True} if unscaled else slower,
                {f"{kind}_units": share},
            )


def _entropy(history: History, config: Config, stuck: bool) -> Iterator[Finding]:
    std, first = history.median("action_std", 0.1, 0.3), history.median("entropy", 0, 0)
    early, late = (history.median("entropy", *span) for span in ((0.1, 0.3), (0.5, 1)))
    if std < 0.05 and history.from_scratch:
        narrow = config.log_std_init < -2
        yield Finding(
            "entropy-gone",
            "warning",
            f"Early in the run the actions' std was only {std:.2g}, so little was explored.",
            {"log_std_init": 0.0}
            if narrow
            else {"entropy_coef": max(0.01, 3 * config.entropy_coef)},
            {"action_std": std},
        )
    elif stuck and math.isnan(std) and first > 0 and 0 <= early < 0.1 * first:
        slower = {"learning_rate": _USUAL_RATE} if config.learning_rate > 2e-3 else {}
        yield Finding(
            "entropy-gone",
            "warning",
            f"The entropy fell from {first:.3g} to {early:.2g} early in the run. The policy "
            "stopped exploring before it had learned.",
            {"entropy_coef": _round(max(0.01, 3 * config.entropy_coef)), **slower},
            {"first_entropy": first, "entropy": early},
        )
    if config.entropy_coef >= 0.05 and first > 0 and late > 0.85 * first:
        yield Finding(
            "entropy-bonus-dominates",
            "warning",
            f"The entropy is still {late:.3g}, from {first:.3g}. With entropy_coef "
            f"{config.entropy_coef:g}, staying random pays more than the reward does.",
            {"entropy_coef": 0.005},
            {"first_entropy": first, "entropy": late},
        )


def _critic(history: History, config: Config, stuck: bool) -> Iterator[Finding]:
    best = history.quantile("explained_variance", 0.8)
    untrained = config.value_coef == 0 or config.value_learning_rate == 0
    # The user's own advantages may have no use for a critic.
    if config.estimate_advantages or not (untrained or (best < 0.1 and stuck)):
        return
    cure: Any = "Check that the observation holds what decides the reward. If not, try memory."
    if config.value_learning_rate == 0:
        cure = {"value_learning_rate": 1e-3}
    elif config.value_coef < 0.01:
        cure = {"value_coef": 0.5}
    elif not (config.normalize_reward or config.sign_rewards):
        cure = {"normalize_reward": True}
    why = (
        "is never trained"
        if untrained
        else f"rarely explains over {max(best, 0):.0%} of the returns"
    )
    yield Finding(
        "critic-explains-nothing",
        "warning",
        f"The critic {why}, so advantages are mostly noise.",
        cure,
        {"explained_variance": best},
    )
