"""EnvPool. It resets on the next step, and is seeded only where it is made.

Its Atari games may clip rewards and end an episode at a lost life. The true reward and the game's
true end are then `reward` and `terminated` in its info.
"""

from typing import Any

import numpy as np

from trueppo.envs.adapters import base
from trueppo.envs.adapters.base import Infos, SeedOf, Stepped
from trueppo.envs.adapters.gymnasium_vectors import GymnasiumVector
from trueppo.errors import ConfigError

_BOOKKEEPING = ("env_id", "players", "elapsed_step", "ram", "reward", "terminated")


class EnvPool(GymnasiumVector):
    @staticmethod
    def takes(env: Any) -> bool:
        return base.is_of(base.innermost(env), "envpool")

    def __init__(self, simulator: Any) -> None:
        config = base.innermost(simulator).config
        if not GymnasiumVector.takes(simulator) or config["batch_size"] not in (
            0,
            config["num_envs"],
        ):
            raise ConfigError(
                "This pool is asynchronous, or does not speak Gymnasium. Make it with "
                "env_type='gymnasium', and without a batch_size."
            )
        if config["max_num_players"] > 1:
            raise ConfigError("This pool has several players in a copy. Use its PettingZoo game.")
        super().__init__(simulator)
        self.records_scores = bool(config.get("reward_clip") or config.get("episodic_life"))
        self._scores = np.zeros(self.num_envs)

    def reset(self, seed_of: SeedOf) -> tuple[Any, Infos]:
        self.say_that_it_takes_no_seed()
        self._scores[:] = 0
        return self._call("reset")  # type: ignore[no-any-return]

    def step(self, actions: Any) -> Stepped:
        step = super().step(actions)
        if not isinstance(info := step.info, dict):
            return step
        step.info = own = {key: value for key, value in info.items() if key not in _BOOKKEEPING}
        if self.records_scores:
            scores, is_over = (
                self._scores + info["reward"],
                (info["terminated"] != 0) | step.truncated,
            )
            own |= {"episode": {"r": scores}, "_episode": is_over}
            self._scores = np.where(is_over, 0, scores)
        return step
