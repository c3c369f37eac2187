"""Categorical choices and Gaussian numbers, as in `networks/heads.py`.

`outputs` [units, B] is the policy's last layer: the logits of each choice, which begin at
`edges`, and then the means. `samples` are the rollout's rows that its columns stand for.
"""

import math

import numpy as np

from trueppo.engines.compiled import mlp
from trueppo.system.jit import Array, kernel

_MASKED_LOGIT = np.float32(-1e9)
_HALF_LOG_TAU = 0.5 * math.log(math.tau)


@kernel
def log_softmax(outputs: Array, edges: Array, masks: Array, samples: Array) -> Array:
    """Turn the logits into log-probabilities, in place. Returns the probabilities."""
    chances = np.empty((edges[-1], len(samples)), np.float32)
    for choice in range(len(edges) - 1):
        options = range(edges[choice], edges[choice + 1])
        for b in range(len(samples)):
            top, total = np.float32(-np.inf), np.float32(0)
            for option in options:
                if masks.size and not masks[samples[b], option]:
                    outputs[option, b] = _MASKED_LOGIT
                top = max(top, outputs[option, b])
            for option in options:
                outputs[option, b] -= top
                chances[option, b] = np.exp(outputs[option, b])
                total += chances[option, b]
            log_total = np.log(total)
            for option in options:
                outputs[option, b] -= log_total
                chances[option, b] /= total
    return chances


@kernel
def log_probability(
    outputs: Array, log_std: Array, edges: Array, discrete: Array, continuous: Array, samples: Array
) -> Array:
    """[B], after `log_softmax`."""
    logp = np.zeros(len(samples))
    for choice in range(len(edges) - 1):
        for b in range(len(samples)):
            logp[b] += outputs[edges[choice] + discrete[samples[b], choice], b]
    for i in range(len(log_std)):
        means, inverse = outputs[edges[-1] + i], math.exp(-np.float64(log_std[i]))
        for b in range(len(samples)):
            z = (continuous[samples[b], i] - means[b]) * inverse
            logp[b] -= 0.5 * z * z + log_std[i] + _HALF_LOG_TAU
    return logp


@kernel
def choice_errors(
    outputs: Array,
    chances: Array,
    edges: Array,
    discrete: Array,
    samples: Array,
    by_logp: Array,
    entropy_coef: float,
    errors: Array,
) -> float:
    """The loss's derivative by each logit, given that by each logp. Returns the mean entropy."""
    total, weight = 0.0, entropy_coef / len(samples)
    for choice in range(len(edges) - 1):
        options = range(edges[choice], edges[choice + 1])
        for b in range(len(samples)):
            entropy = 0.0
            for option in options:
                entropy -= chances[option, b] * outputs[option, b]
            for option in options:
                bonus = weight * (outputs[option, b] + entropy)
                errors[option, b] = chances[option, b] * (bonus - by_logp[b])
            errors[edges[choice] + discrete[samples[b], choice], b] += by_logp[b]
            total += entropy
    return total / len(samples)


@kernel
def gaussian_errors(
    means: Array,
    log_std: Array,
    continuous: Array,
    samples: Array,
    by_logp: Array,
    entropy_coef: float,
    errors: Array,
    of_log_std: Array,
) -> float:
    """As `choice_errors`, for the means and the log std."""
    entropy, terms = 0.0, np.empty(len(samples))
    for i in range(len(log_std)):
        inverse = math.exp(-np.float64(log_std[i]))
        for b in range(len(samples)):
            z = (continuous[samples[b], i] - means[i, b]) * inverse
            errors[i, b] = by_logp[b] * z * inverse
            terms[b] = by_logp[b] * (z * z - 1)
        of_log_std[i] = terms.sum() - entropy_coef
        entropy += log_std[i] + 0.5 + _HALF_LOG_TAU
    return entropy


@kernel
def act(
    flat: Array, layers: Array, log_std: Array, edges: Array, obs: Array, masks: Array, noise: Array
) -> tuple[Array, Array, Array]:
    """Choices, numbers and their logp, for each row. `layers` end with the policy's head."""
    samples = np.arange(len(obs))
    discrete = np.empty((len(obs), len(edges) - 1), np.int64)
    continuous = np.empty((len(obs), len(log_std)), np.float32)
    outputs = mlp.forward(flat, layers, mlp.gather(obs, samples))[-1]
    log_softmax(outputs, edges, masks, samples)
    for b in range(len(obs)):
        for choice in range(len(edges) - 1):  # the Gumbel-max trick
            best = edges[choice]
            for option in range(best + 1, edges[choice + 1]):
                if outputs[option, b] + noise[b, option] > outputs[best, b] + noise[b, best]:
                    best = option
            discrete[b, choice] = best - edges[choice]
        for i in range(len(log_std)):
            unit = edges[-1] + i
            continuous[b, i] = outputs[unit, b] + np.exp(log_std[i]) * noise[b, unit]
    logp = log_probability(outputs, log_std, edges, discrete, continuous, samples)
    return discrete, continuous, logp.astype(np.float32)
