"""One class that holds all its copies, as in Isaac Lab and mjlab, with Gymnasium's five values.

It resets in the step. It returns `truncated` even where `cfg.is_finite_horizon` says that the time
limit is part of the task, and its reward terms and metrics are in `extras["log"]`.
"""

import copy
from typing import Any

import gymnasium as gym
from gymnasium.vector import AutoresetMode

from trueppo.envs.adapters import base
from trueppo.envs.adapters.base import Infos, SeedOf, Stepped


class BatchedClass(base.Adapter):
    @staticmethod
    def takes(env: Any) -> bool:
        return all(hasattr(base.innermost(env), x) for x in ("num_envs", "single_action_space"))

    def __init__(self, simulator: Any) -> None:
        super().__init__(simulator)
        observed, acted = map(self._outermost, ("single_observation_space", "single_action_space"))
        # mjlab has spaces of its own, which are not Gymnasium's.
        is_space = isinstance(observed, gym.Space)
        self.observation_space = observed if is_space else base.space_of(simulator.reset()[0])
        self.action_space = acted if isinstance(acted, gym.Space) else base.unbounded(*acted.shape)
        self.mode = AutoresetMode(self._declared_mode())
        cfg = getattr(self.unwrapped, "cfg", None)
        self._is_finite = bool(getattr(cfg, "is_finite_horizon", False))
        self.resets_itself = bool(getattr(cfg, "auto_reset", True))
        is_of_isaac = getattr(self.unwrapped, "is_vector_env", False)
        self._wants_column = is_of_isaac and isinstance(acted, gym.spaces.Discrete)

    def _outermost(self, name: str) -> Any:
        inward = [*base.layers(self.simulator, "env"), self.unwrapped]
        return next((getattr(layer, name) for layer in inward if hasattr(layer, name)), None)

    def _declared_mode(self) -> Any:
        return getattr(self.unwrapped, "metadata", {}).get("autoreset_mode") or self.mode

    def reset(self, seed_of: SeedOf) -> tuple[Any, Infos]:
        return self.simulator.reset(seed=seed_of(0))  # type: ignore[no-any-return]

    def step(self, actions: Any) -> Stepped:
        step = base.from_five(
            self.simulator.step(actions[:, None] if self._wants_column else actions)
        )
        if self._is_finite:
            step.terminated = (step.terminated != 0) | (step.truncated != 0)
        if not self.resets_itself and (ended := step.terminated | step.truncated).any():
            step = copy.deepcopy(step)  # the reset writes into the same tensors
            step.final_obs, step.final_info = step.obs, step.info
            step.obs, step.info = self.reset_rows(ended.nonzero()[:, 0])
        if isinstance(step.info, dict):
            step.logged = step.info.get("log") or {}
        return step

    def reset_rows(self, rows: Any) -> tuple[Any, Infos]:
        """For mjlab's `auto_reset=False`, which is its way to show last observations."""
        return self.simulator.reset(env_ids=rows)  # type: ignore[no-any-return]
