"""A whole epoch, without returning to Python."""

import math
from typing import NamedTuple

import numpy as np

from trueppo.engines.compiled import losses, mlp, policy
from trueppo.engines.optimizer import BETA1, BETA2, NORM_EPSILON
from trueppo.ppo.rollout import STATISTICS
from trueppo.system.jit import Array, kernel

_COLUMNS = len(STATISTICS)
_KL, _GRAD_NORM = STATISTICS.index("approx_kl"), STATISTICS.index("grad_norm")


class Network(NamedTuple):
    flat: Array
    layers: Array  # the value head is the last
    head: int  # the policy's
    log_std: Array  # a view of `flat`
    edges: Array
    gradient: Array
    of_log_std: Array  # a view of `gradient`
    moments: Array


class Samples(NamedTuple):
    obs: Array
    masks: Array
    discrete: Array
    continuous: Array
    old_logp: Array
    old_values: Array
    advantages: Array
    targets: Array


class Settings(NamedTuple):
    """All are floats, so that one compiled version serves every run."""

    trains_policy: float
    trains_value: float
    takes_steps: float
    learning_rate: float
    clip: float
    kl_limit: float
    dual_clip: float
    value_clip: float
    value_takes_max: float
    value_coef: float
    entropy_coef: float
    max_grad_norm: float
    kl_estimator: float
    normalizes_advantages: float
    advantage_epsilon: float
    unbiased: float


@kernel
def run_epoch(
    network: Network,
    data: Samples,
    settings: Settings,
    order: Array,
    bounds: Array,
    start: int,
    stop: int,
    first_step: int,
    epsilons: Array,
) -> tuple[Array, bool]:
    """Adam moves `flat[start:stop]`. Returns STATISTICS, and whether the KL stopped the epoch."""
    statistics = np.zeros((len(bounds) - 1, _COLUMNS))
    flat, gradient = network.flat[start:stop], network.gradient[start:stop]
    mean, square = network.moments[0][start:stop], network.moments[1][start:stop]
    for i in range(len(statistics)):
        _gradient(network, data, settings, order[bounds[i] : bounds[i + 1]], statistics[i])
        if statistics[i, _KL] > settings.kl_limit:
            return statistics[: i + 1], True
        norm = statistics[i, _GRAD_NORM] = _norm(gradient)
        scale = min(1.0, settings.max_grad_norm / (norm + NORM_EPSILON))
        rate, step = settings.learning_rate, first_step + i
        if settings.takes_steps:
            _adam(flat, gradient, mean, square, scale, rate, epsilons[i], step)
    return statistics, False


@kernel
def _gradient(
    network: Network, data: Samples, settings: Settings, samples: Array, row: Array
) -> None:
    """Fill `network.gradient` and a row of statistics from one minibatch."""
    edges, log_std = network.edges, network.log_std
    activations = mlp.forward(network.flat, network.layers, mlp.gather(data.obs, samples))
    outputs, values = activations[network.head + 1], activations[-1][0]
    chances = policy.log_softmax(outputs, edges, data.masks, samples)
    logp = policy.log_probability(outputs, log_std, edges, data.discrete, data.continuous, samples)
    log_ratios = logp - _taken(data.old_logp, samples)
    ratios, advantages = np.exp(log_ratios), _taken(data.advantages, samples)
    if settings.normalizes_advantages:
        losses.normalize_advantages(advantages, settings.advantage_epsilon, settings.unbiased > 0)

    row[0], by_logp = losses.policy_loss(ratios, advantages, settings.clip, settings.dual_clip)
    row[1], value_errors = losses.value_loss(
        values,
        _taken(data.old_values, samples),
        _taken(data.targets, samples),
        settings.value_clip,
        settings.value_takes_max > 0,
        settings.value_coef,
    )
    policy_errors, bonus, means = np.empty_like(outputs), settings.entropy_coef, edges[-1]
    row[2] = policy.choice_errors(
        outputs, chances, edges, data.discrete, samples, by_logp, bonus, policy_errors
    ) + policy.gaussian_errors(
        outputs[means:],
        log_std,
        data.continuous,
        samples,
        by_logp,
        bonus,
        policy_errors[means:],
        network.of_log_std,
    )
    row[3] = losses.approx_kl(log_ratios, ratios, int(settings.kl_estimator))
    row[4], row[5], row[6] = losses.ratio_measures(ratios, settings.clip)

    none = np.empty((0, 0), np.float32)
    errors = [none for _ in range(len(network.layers))]
    if settings.trains_policy:
        errors[network.head] = policy_errors
    if settings.trains_value:
        errors[-1] = value_errors
    mlp.backward(network.flat, network.layers, activations, errors, network.gradient)


@kernel
def _taken(values: Array, samples: Array) -> Array:
    taken = np.empty(len(samples))
    for b in range(len(samples)):
        taken[b] = values[samples[b]]
    return taken


@kernel
def _norm(gradient: Array) -> float:
    total = np.float32(0)
    for i in range(len(gradient)):
        total += gradient[i] * gradient[i]
    return math.sqrt(total)


@kernel
def _adam(
    weights: Array,
    gradient: Array,
    mean: Array,
    square: Array,
    scale: float,
    learning_rate: float,
    epsilon: float,
    step: int,
) -> None:
    """Kingma and Ba 2015, algorithm 1, on `scale` times the gradient."""
    root = math.sqrt(1 - BETA2**step)
    size, floor = np.float32(learning_rate * root / (1 - BETA1**step)), np.float32(epsilon * root)
    factor, rate1, rate2 = np.float32(scale), np.float32(1 - BETA1), np.float32(1 - BETA2)
    for i in range(len(weights)):
        g = gradient[i] * factor
        first = mean[i] + rate1 * (g - mean[i])
        second = square[i] + rate2 * (g * g - square[i])
        mean[i], square[i] = first, second
        weights[i] -= size * first / (np.sqrt(second) + floor)
