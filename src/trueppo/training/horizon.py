"""A discount that looks further ahead as the agent survives for longer.

A hopper that looks 100 steps ahead is content to run fast and fall after 700. A long horizon from
the start is no cure: standing still is then the first good policy, and the agent keeps it. So
the longest horizon is allowed only at the run's end, and a share of it before.
"""

import dataclasses

from trueppo.config import Config
from trueppo.envs.tape import Endings

_EPISODES, _SHARE_OF_EPISODE = 20, 0.5


@dataclasses.dataclass
class Horizon:
    # Of the last episodes that terminated. A time limit says nothing about how far ahead to look.
    lengths: list[int] = dataclasses.field(default_factory=list)
    # It never shrinks. Else a few falls would make falling matter less, and so bring more falls.
    steps: float = 1.0

    def follow(self, endings: Endings, config: Config, iteration: int) -> None:
        latest = endings.length[endings.terminated.astype(bool)][-_EPISODES:]
        self.lengths = [*self.lengths, *latest.tolist()][-_EPISODES:]
        fitted = _SHARE_OF_EPISODE * sum(self.lengths) / _EPISODES
        allowed = (config.longest_horizon or 0) * iteration / config.iterations
        self.steps = max(self.steps, min(fitted, allowed))

    def gamma(self, config: Config) -> float:
        return max(config.gamma, 1 - 1 / min(self.steps, config.longest_horizon or 1))

    def stretched(self, gae_lambda: float, config: Config) -> float:
        """Advantages look further in step with it, or the critic's errors would drown them."""
        if (gamma := self.gamma(config)) == config.gamma:
            return gae_lambda
        return 1 - (1 - gae_lambda) * (1 - gamma) / (1 - config.gamma)
