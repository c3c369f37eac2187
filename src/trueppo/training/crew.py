"""Workers that collect whole rollouts with the compiled policy, and meet the trainer once each."""

import functools
import types
from typing import TYPE_CHECKING, Any

import numpy as np

from trueppo.engines.compiled.plan import Shape
from trueppo.engines.compiled.policy import Actor
from trueppo.envs.contract import VectorEnv
from trueppo.envs.tape import Steps
from trueppo.envs.vector.workers import WorkerEnvs
from trueppo.networks.normalizers import ObservationNormalizer
from trueppo.training.collector import Walk, walk

if TYPE_CHECKING:
    from trueppo.ppo.rollout import Rollout


class Crew:
    """`room` must lie in the workers' shared memory."""

    def __init__(
        self, envs: WorkerEnvs, shape: Shape, weights: np.ndarray, room: "Rollout"
    ) -> None:
        self._envs, self._weights, self._room = envs, weights, room
        self._shared_weights = envs.shared_zeros(weights.shape, weights.dtype)
        filled = {k: getattr(room, k) for k in ("obs", "raw_vectors", "actions", "noise", "logp")}
        envs.hire(functools.partial(_Hand, shape), {"weights": self._shared_weights, **filled})

    def __call__(self, inputs: ObservationNormalizer) -> Walk:
        self._shared_weights[:], self._room.logp[:] = self._weights, np.nan
        walks = self._envs.set_to_work(inputs, self._steps_left)
        tails = [tail for _, of_worker in walks for tail in of_worker]
        return Steps.side_by_side([steps for steps, _ in walks]), tails, self._room.memory[0]

    def _steps_left(self, share: range) -> int:
        return int(np.isnan(self._room.logp[:, share.start]).sum())


class _Hand:
    """A worker's part, on its own columns of the room."""

    def __init__(self, shape: Shape, envs: VectorEnv, share: range, arrays: dict[str, Any]) -> None:
        def columns(array: Any) -> Any:
            if isinstance(array, dict):
                return {key: columns(child) for key, child in array.items()}
            return array[:, share.start : share.stop]

        self._envs, self._actor = envs, Actor(shape, arrays.pop("weights"))
        self._first, self._all = share.start, arrays["logp"].shape[1]
        self._room: Any = types.SimpleNamespace(**columns(arrays))

    def __call__(self, inputs: ObservationNormalizer) -> tuple[Steps, list[Any]]:
        count = self._envs.num_envs
        no_memory = np.zeros((count, 0), np.float32)
        steps, tails, _ = walk(self._envs, inputs, self._actor.act, self._room, no_memory)
        for samples, _, _ in tails:  # numbered among all of the run's environments
            samples[:] = samples // count * self._all + samples % count + self._first
        return steps, tails
