"""ManiSkill. What `gym.make` gives never resets itself: only ManiSkillVectorEnv does that."""

from typing import Any

from gymnasium.vector import AutoresetMode

from trueppo.envs.adapters import base
from trueppo.envs.adapters.base import Infos
from trueppo.envs.adapters.isaac import BatchedClass


def is_unbatched(env: Any) -> bool:
    """Under this wrapper it is an ordinary environment, though it still has `num_envs`."""
    return any(base.is_of(x, "mani_skill", "CPUGymWrapper") for x in base.layers(env, "env"))


class ManiSkill(BatchedClass):
    @staticmethod
    def takes(env: Any) -> bool:
        return base.is_of(base.innermost(env), "mani_skill")

    def __init__(self, simulator: Any) -> None:
        super().__init__(simulator)
        self.resets_itself = bool(self._outermost("auto_reset"))

    def _declared_mode(self) -> Any:
        return AutoresetMode.SAME_STEP  # by its wrapper, or else by `reset_rows`

    def reset_rows(self, rows: Any) -> tuple[Any, Infos]:
        return self.simulator.reset(options={"env_idx": rows})  # type: ignore[no-any-return]
