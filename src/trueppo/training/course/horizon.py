"""What `auto` makes of gamma and gae_lambda.

With continuous actions, it looks further ahead as the agent survives for longer.

A hopper that looks 100 steps ahead is content to run fast and fall after 700. A long horizon from
the start is no cure: standing still is then the first good policy, and the agent keeps it. So
the longest horizon is allowed only at the run's end, and a share of it before.

Past a short time limit, values rest on the critic's guesses alone, and an action critic's policy
would follow their errors. There the horizon starts short, and reaches 100 steps at the run's end.
"""

import dataclasses

from trueppo.config import Config
from trueppo.envs.recording import Endings
from trueppo.ppo.critic import Discount
from trueppo.system.storage import State

_EPISODES, _SHARE_OF_EPISODE = 20, 0.5
_SHORTEST, _SHARE_OF_TIME_LIMIT, _LONG_LIMIT = 15, 0.2, 500
_DISCRETE_GAE_LAMBDA = 0.95


@dataclasses.dataclass
class Horizon:
    is_continuous: bool
    first_gamma: float = 0.99
    first_gae_lambda: float = 0.8
    # Of the last episodes that terminated. A time limit says nothing about how far ahead to look.
    lengths: list[int] = dataclasses.field(default_factory=list)
    # It never shrinks. Else a few falls would make falling matter less, and so bring more falls.
    steps: float = 1.0
    time_limit: int | None = None  # the longest of the latest episodes that were cut
    shortened: float | None = None  # an action critic's horizon, where that limit is short

    def grows(self, config: Config) -> bool:
        return self.is_continuous and config.gamma == "auto" and config.longest_horizon is not None

    @property
    def has_short_limit(self) -> bool:
        return self.time_limit is not None and self.time_limit < _LONG_LIMIT

    def follow(self, endings: Endings, config: Config, iteration: int) -> None:
        if len(cut := endings.length[endings.terminated == 0]):
            self.time_limit = int(cut.max())
        if not self.grows(config):
            return
        latest = endings.length[endings.terminated.astype(bool)][-_EPISODES:]
        self.lengths = [*self.lengths, *latest.tolist()][-_EPISODES:]
        fitted = _SHARE_OF_EPISODE * sum(self.lengths) / _EPISODES
        allowed = (config.longest_horizon or 0) * iteration / config.iterations
        self.steps = max(self.steps, min(fitted, allowed))
        if config.critic == "action" and self.time_limit:
            usual, share = 1 / (1 - self.first_gamma), iteration / config.iterations
            first = max(_SHORTEST, _SHARE_OF_TIME_LIMIT * self.time_limit)
            self.shortened = first * (usual / first) ** share if self.has_short_limit else None

    def discount(self, config: Config) -> Discount:
        gamma, gae_lambda = config.gamma, config.gae_lambda
        if gamma == "auto":
            gamma = max(self.first_gamma, 1 - 1 / min(self.steps, config.longest_horizon or 1))
            gamma = gamma if self.shortened is None else 1 - 1 / self.shortened
        if gae_lambda == "auto":
            gae_lambda = self.first_gae_lambda if self.is_continuous else _DISCRETE_GAE_LAMBDA
            if self.grows(config) and gamma != self.first_gamma and self.shortened is None:
                # Advantages look further in step, or the critic's errors would drown them.
                gae_lambda = 1 - (1 - gae_lambda) * (1 - gamma) / (1 - self.first_gamma)
        return Discount(gamma, gae_lambda, self.has_short_limit)

    def state_dict(self) -> State:
        return {name: value for name, value in vars(self).items() if name != "is_continuous"}

    def load_state_dict(self, state: State) -> None:
        vars(self).update({name: state[name] for name in self.state_dict()})
