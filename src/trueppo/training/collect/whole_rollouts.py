"""Whole rollouts with a compiled actor: here, or in workers that meet the trainer once each."""

import functools
import types
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import optree

from trueppo.engines.compiled.bound import BoundActor
from trueppo.engines.compiled.policy import Actor, Policy, Portable
from trueppo.envs.contract import VectorEnv
from trueppo.envs.recording import Info, Steps
from trueppo.envs.spaces.fields import VECTOR
from trueppo.envs.spaces.observations import Arrays
from trueppo.envs.vector.workers import WorkerEnvs
from trueppo.networks.normalizers import ObservationNormalizer
from trueppo.training.collect.stepping import ActAndStore, Played, play, storing

if TYPE_CHECKING:
    from trueppo.ppo.rollout import Bootstrap, Rollout

_FILLED = ("obs", "raw_vectors", "actions", "noise", "logp", "values", "memory")


class InProcess:
    """For a rollout in which the statistics hold still."""

    def __init__(
        self, envs: VectorEnv, inputs: ObservationNormalizer, actor: Portable, buffer: "Rollout"
    ) -> None:
        self._envs, self._inputs, self._buffer = envs, inputs, buffer
        self._policy, vectors = actor.build(actor.learnt), envs.latest.obs[VECTOR]
        self._act: ActAndStore = storing(self._policy.act, envs, inputs, buffer)
        if isinstance(self._policy, Actor) and BoundActor.fits(self._policy, vectors, buffer):
            self._act = BoundActor(self._policy, vectors, buffer)

    def __call__(self, memory: np.ndarray) -> Played:
        self._policy.refresh()
        if isinstance(self._act, BoundActor):
            self._act.hold(self._inputs)
        return play(self._act, self._envs, self._inputs, self._buffer, memory)


class InWorkers:
    """`buffer` must lie in the workers' shared memory."""

    def __init__(
        self, envs: WorkerEnvs, inputs: ObservationNormalizer, actor: Portable, buffer: "Rollout"
    ) -> None:
        self._envs, self._buffer = envs, buffer
        self._learnt = {**actor.learnt, "moments": inputs.moments}
        self._shared = {k: envs.shared_zeros(a.shape, a.dtype) for k, a in self._learnt.items()}
        self._outcomes = envs.shared_zeros(buffer.logp.shape, envs.latest.outcome.dtype)
        self._carried = envs.shared_zeros((1, *buffer.memory.shape[1:]), np.float32)  # the memory
        filled = {k: getattr(buffer, k) for k in _FILLED} | {"carried": self._carried}
        arrays = {**self._shared, "buffer": filled | {"outcomes": self._outcomes}}
        envs.assign(functools.partial(_WorkersShare, actor.build, inputs), arrays)

    def __call__(self, memory: np.ndarray) -> Played:
        self._carried[0] = memory
        for name, array in self._learnt.items():
            self._shared[name][...] = array
        self._buffer.logp[:], final_info, bootstraps = np.nan, dict[Any, Info](), []
        for its_info, its_bootstraps in self._envs.set_to_work(self._steps_left):
            final_info |= its_info
            bootstraps += its_bootstraps
        outcomes = self._outcomes.view(np.uint8).copy().view(self._outcomes.dtype)
        return Played(Steps(outcomes, final_info), bootstraps, self._carried[0].copy())

    def _steps_left(self, share: range) -> int:
        return int(np.isnan(self._buffer.logp[:, share.start]).sum())


class _WorkersShare:
    """What one worker does, on its own columns of the buffer."""

    def __init__(
        self,
        build: Callable[[Arrays], Policy],
        inputs: ObservationNormalizer,
        envs: VectorEnv,
        share: range,
        arrays: dict[str, Any],
    ) -> None:
        columns = optree.tree_map(lambda a: a[:, share.start : share.stop], arrays["buffer"])
        inputs.moments, inputs.holds_still = arrays["moments"], True
        self._share, self._all = share, arrays["buffer"]["logp"].shape[1]
        self._buffer: Any = types.SimpleNamespace(**columns)
        self._play = InProcess(envs, inputs, Portable(build, arrays), cast("Rollout", self._buffer))

    def __call__(self) -> tuple[dict[tuple[int, int], Info], list["Bootstrap"]]:
        """Returns what has no fixed size, with rows numbered among all of the run's."""
        count, first, carried = len(self._share), self._share.start, self._buffer.carried
        steps, bootstraps, carried[0] = self._play(carried[0].copy())
        self._buffer.outcomes.view(np.uint8)[:] = steps.outcomes.view(np.uint8)
        for samples, _, _ in bootstraps:
            samples[:] = samples // count * self._all + samples % count + first
        return {(t, first + row): info for (t, row), info in steps.final_info.items()}, bootstraps
