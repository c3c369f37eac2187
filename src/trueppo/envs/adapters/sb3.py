"""The VecEnv of Stable-Baselines3: NumPy, four values, an info for each copy, reset in the step.

An ended copy's info is the old episode's, and the new one's is in `reset_infos`. VecNormalize is
skipped, so that scores are raw and the saved agent holds the statistics that it needs.
"""

import contextlib
from typing import Any

import numpy as np

from trueppo.envs.adapters import base
from trueppo.envs.adapters.base import MASKS, Infos, SeedOf, Stepped
from trueppo.errors import ConfigError

_HARMLESS = ("VecMonitor", "VecCheckNan", "VecFrameStack", "VecTransposeImage", "VecVideoRecorder")
CUT = "TimeLimit.truncated"
_PACKAGE, _LISTS = "stable_baselines3", ("DummyVecEnv", "SubprocVecEnv")


def _bound(clip: float) -> float | None:
    return float(clip) if np.isfinite(clip) else None


class Sb3(base.Adapter):
    @staticmethod
    def takes(env: Any) -> bool:
        return hasattr(type(env), "step_async") and hasattr(env, "num_envs")

    def __init__(self, simulator: Any) -> None:
        super().__init__(simulator)
        chain = base.layers(simulator, "venv")
        skipped = [x for x in chain if base.is_of(x, _PACKAGE, "VecNormalize")]
        self.chain = self.without(chain, skipped, _HARMLESS)
        self.normalizes: dict[str, Any] = {}
        for layer in skipped:
            if layer.norm_obs:
                self.normalizes |= {"normalize_obs": True, "obs_clip": _bound(layer.clip_obs)}
            if layer.norm_reward:
                self.normalizes |= {
                    "normalize_reward": True,
                    "reward_clip": _bound(layer.clip_reward),
                }
        self.observation_space = self.chain[0].observation_space
        self.action_space = simulator.action_space
        self._is_list = any(base.is_of(chain[-1], _PACKAGE, name) for name in _LISTS)
        self.records_scores = (
            self.has("episode_returns")
            or any(  # as its Monitor has
                base.is_of(layer, _PACKAGE, "VecMonitor") for layer in self.chain[1:]
            )
        )

    def reset(self, seed_of: SeedOf) -> tuple[Any, Infos]:
        if hasattr(self.chain[-1], "seed"):
            self.chain[-1].seed(seed_of(0))
        else:
            self.say_that_it_takes_no_seed()
        with base.linked(self.chain, "venv") as outermost:
            return outermost.reset(), self._reset_infos()

    def _reset_infos(self) -> list[dict[str, Any]]:
        return list(getattr(self.chain[-1], "reset_infos", None) or [{}] * self.num_envs)

    def step(self, actions: Any) -> Stepped:
        with base.linked(self.chain, "venv") as outermost:
            result = outermost.step(actions)
        if len(result) != 4 or isinstance(result[3], dict) or len(result[3]) != self.num_envs:
            raise ConfigError(
                "This VecEnv's step returns something else than Stable-Baselines3 expects. Return "
                "observations, rewards, dones, and a list with an info for each copy."
            )
        obs, rewards, ended, infos = result
        ended, cut = np.asarray(ended, bool), np.zeros(self.num_envs, bool)
        step = Stepped(obs, rewards, ended, cut, infos)
        if ended.any():
            cut[:] = ended & [info.get(CUT, False) for info in infos]
            step.terminated = ended & ~cut
            step.final_obs = [info.get("terminal_observation") for info in infos]
            step.final_info = [{k: v for k, v in info.items() if k != CUT} for info in infos]
            both = zip(infos, self._reset_infos(), ended, strict=True)
            step.info = [first if has_ended else info for info, first, has_ended in both]
        return step

    def has(self, name: str) -> bool:
        if self._is_list:  # asking a SubprocVecEnv for what is missing would end its processes
            return all(self.simulator.env_method("has_wrapper_attr", name))
        with contextlib.suppress(AttributeError, NotImplementedError):  # these methods often do
            return super().has(name) or self.simulator.get_attr(name) not in (None, [])
        return False

    def masks(self) -> Any:
        return self.simulator.env_method(MASKS) if self._has_copies(MASKS) else super().masks()

    def _has_copies(self, name: str) -> bool:
        """Whether each copy has its own. A VecEnv of the user's may be one object for all."""
        return self._is_list or not super().has(name)

    def reach(self, method: str, name: str, /, *args: Any, **kwargs: Any) -> list[Any]:
        if not self._has_copies(name):
            return super().reach(method, name, *args, **kwargs)
        self.require(name)
        if method == "get_attr":
            return list(self.simulator.get_attr(name))
        if method == "call":
            return list(self.simulator.env_method(name, *args, **kwargs))
        if self._is_list:  # its own set_attr reaches only the outermost wrapper
            self.simulator.env_method("set_wrapper_attr", name, *args)
        else:
            self.simulator.set_attr(name, *args)
        return []
