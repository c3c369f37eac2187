"""Running statistics that make an agent indifferent to its environment's units."""

import math

import numpy as np

from trueppo.envs.spaces.observations import ObservationLayout
from trueppo.networks.layers import NetworkSpec
from trueppo.system.jit import Array, kernel

VARIANCE_EPSILON = 1e-8
_COUNT, _MEAN, _SQUARES = range(3)  # rows of the moments; the last sums squared deviations


class ObservationNormalizer:
    """Standardises the Box columns of the observation vector. One-hot columns pass through."""

    def __init__(self, layout: ObservationLayout, spec: NetworkSpec) -> None:
        self.active = np.zeros(layout.width, bool)
        for field in layout.vectors:
            self.active[field.columns] = spec.normalize_obs and field.is_box
        self._is_active = bool(self.active.any())
        self.clip = spec.obs_clip or math.inf
        self.moments = np.zeros((3, layout.width))

    def learn(self, vectors: Array, valid: Array, out: Array) -> None:
        """Add the valid rows to the statistics, and write all rows, normalised, to `out`."""
        if self._is_active:
            _learn(self.moments, self.active, self.clip, vectors, valid, out)
        else:
            out[...] = vectors

    def apply(self, vectors: Array) -> Array:
        out = np.empty_like(vectors)
        self.learn(vectors, np.zeros(len(vectors), bool), out)
        return out

    def mean_and_std(self) -> tuple[Array, Array]:
        count, mean, squares = self.moments
        std = np.sqrt(squares / np.maximum(count, 1) + VARIANCE_EPSILON)
        return mean, np.where(count > 0, std, 1)


class RewardNormalizer:
    """Turns raw rewards into the learning signal.

    A rollout is divided by one std, which already includes it. So not even the first rewards
    depend on their units.
    """

    def __init__(self, spec: NetworkSpec) -> None:
        self._spec = spec
        self.moments = np.zeros((3, 1))  # of the discounted return

    @property
    def scale(self) -> float:
        count, mean, squares = self.moments[:, 0].tolist()
        std = math.sqrt(squares / max(count, 1))
        return std if std > 1e-6 * abs(mean) else abs(mean) or 1.0

    def learn(self, rewards: Array, starts: Array, valid: Array, returns: Array) -> Array:
        """`returns` [N] are those of the open episodes, and are updated. The rest are [T, N]."""
        spec = self._spec
        if spec.sign_rewards:
            rewards = np.sign(rewards)
        if not spec.normalize_reward:
            return rewards
        _learn_returns(self.moments, rewards, starts, valid, returns, spec.gamma)
        bound = spec.reward_clip or math.inf
        return np.asarray(np.clip(rewards / self.scale, -bound, bound))


@kernel
def _add(moments: Array, column: int, value: float) -> None:
    """Welford's update, which stays exact when the mean dwarfs the spread."""
    moments[_COUNT, column] += 1
    deviation = value - moments[_MEAN, column]
    moments[_MEAN, column] += deviation / moments[_COUNT, column]
    moments[_SQUARES, column] += deviation * (value - moments[_MEAN, column])


@kernel
def _learn(
    moments: Array, active: Array, clip: float, vectors: Array, valid: Array, out: Array
) -> None:
    for column in range(len(active)):
        mean, std, bound = 0.0, 1.0, np.inf
        if active[column]:
            for row in range(len(vectors)):
                if valid[row]:
                    _add(moments, column, vectors[row, column])
            count, mean, bound = moments[_COUNT, column], moments[_MEAN, column], clip
            if count > 0:
                std = np.sqrt(moments[_SQUARES, column] / count + VARIANCE_EPSILON)
        for row in range(len(vectors)):
            out[row, column] = min(max((vectors[row, column] - mean) / std, -bound), bound)


@kernel
def _learn_returns(
    moments: Array, rewards: Array, starts: Array, valid: Array, returns: Array, gamma: float
) -> None:
    for t in range(len(rewards)):
        for n in range(len(returns)):
            if starts[t, n]:
                returns[n] = 0
            if valid[t, n]:
                returns[n] = gamma * returns[n] + rewards[t, n]
                _add(moments, 0, returns[n])
