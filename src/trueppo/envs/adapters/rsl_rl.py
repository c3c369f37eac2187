"""The VecEnv of rsl_rl, which legged_gym, Isaac Lab, mjlab and MuJoCo Playground all offer.

It resets in the step, has one flag for endings, and marks cuts in `extras["time_outs"]`.

| version | `get_observations()` | `step()` | the critic's observations |
| 1 | a tensor | five values | the second, or None |
| 2 | a tensor and extras | four | `extras["observations"]["critic"]` |
| 3 on | groups | four | a group |
"""

from typing import Any

import numpy as np

from trueppo.envs.adapters import base
from trueppo.envs.adapters.base import Infos, SeedOf, Stepped

_NOT_OF_A_COPY = ("time_outs", "observations", "final_obs", "log", "episode", "images")


class RslRl(base.Adapter):
    @staticmethod
    def takes(env: Any) -> bool:
        return hasattr(env, "get_observations") and hasattr(env, "num_actions")

    def __init__(self, simulator: Any) -> None:
        super().__init__(simulator)
        self.observation_space = base.space_of(self._look())
        self.action_space = base.unbounded(simulator.num_actions)

    def _look(self) -> Any:
        obs = self.simulator.get_observations()
        if isinstance(obs, tuple):
            return _grouped(obs[0], obs[1].get("observations", {}).get("critic"))
        return _grouped(obs, getattr(self.simulator, "get_privileged_observations", lambda: None)())

    def reset(self, seed_of: SeedOf) -> tuple[Any, Infos]:
        if callable(seed := getattr(self.simulator, "seed", None)):  # Playground's is a number
            seed(seed_of(0))
        else:
            self.say_that_it_takes_no_seed()
        if hasattr(self.simulator, "reset"):  # its interface does not require one
            self.simulator.reset()
        return self._look(), {}

    def began_late(self) -> np.ndarray:
        if self.has_clocks or hasattr(self.simulator, "reset"):
            return super().began_late()
        return np.ones(self.num_envs, bool)  # for all that we know

    def step(self, actions: Any) -> Stepped:
        obs, *privileged, rewards, dones, extras = self.simulator.step(actions)
        privileged = privileged or [extras.get("observations", {}).get("critic")]
        ended = dones != 0
        cut = ended & (extras.get("time_outs", False) != 0)
        return Stepped(
            _grouped(obs, privileged[0]),
            rewards,
            ended & ~cut,
            cut,
            {key: value for key, value in extras.items() if key not in _NOT_OF_A_COPY},
            extras.get("final_obs"),
            logged=extras.get("episode") or extras.get("log") or {},
        )


def _grouped(obs: Any, privileged: Any) -> Any:
    is_complete = privileged is None or hasattr(obs, "items")
    return obs if is_complete else {"policy": obs, "critic": privileged}
