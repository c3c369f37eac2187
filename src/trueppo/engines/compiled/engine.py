"""Hands the network's own buffer, and the data, to the kernels."""

import contextlib
import math
from collections.abc import Iterator

import numpy as np
import scipy.linalg.cython_blas  # noqa: F401  (the kernels' BLAS, loaded so that it can be found)
import threadpoolctl
from numpy.lib.stride_tricks import sliding_window_view
from torch import nn

from trueppo.engines.compiled import mlp, policy, update
from trueppo.engines.optimizer import BETA2, NORM_EPSILON, Optimizer
from trueppo.engines.protocol import Decision
from trueppo.envs.spaces.actions import CONTINUOUS, DISCRETE
from trueppo.envs.spaces.observations import MASK, VECTOR, Arrays
from trueppo.networks.model import Model, torch_threads
from trueppo.ppo.objective import Objective
from trueppo.ppo.rollout import STATISTICS, Epoch, Rollout, Statistics, UpdateSpec

_NO_MASKS = np.zeros((0, 0), bool)


class CompiledEngine:
    def __init__(self, model: Model, threads: int) -> None:
        self._threads, network = threads, model.network
        self._blas = threadpoolctl.ThreadpoolController().select(user_api="blas")
        self._flat, self._edges = network.flat.numpy(), model.actions.edges.astype(np.int64)
        start = (
            0 if network.policy.log_std is None else int(network.policy.log_std.storage_offset())
        )
        self._log_std = slice(start, start + model.actions.continuous)
        self._noise_width = model.actions.options + model.actions.continuous
        self._actor = _chain(model, network.actor, network.policy.linear)
        self._critic = _chain(model, network.critic or network.actor, network.value)
        self._layers = _joined(self._actor, self._critic, network.critic is None)
        self._policy = (self._flat, self._actor, self._flat[self._log_std], self._edges)

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        with self._blas.limit(limits=self._threads), torch_threads(1):
            yield

    def acting(self) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()

    def act(self, obs: Arrays, memory: np.ndarray, noise: np.ndarray | None) -> Decision:
        if noise is None:
            noise = np.zeros((len(memory), self._noise_width), np.float32)
        masks = obs.get(MASK, _NO_MASKS)
        discrete, continuous, logp = policy.act(*self._policy, obs[VECTOR], masks, noise)
        return {DISCRETE: discrete, CONTINUOUS: continuous}, logp, None, memory

    def values(self, obs: Arrays, memory: np.ndarray) -> np.ndarray:
        vectors = obs[VECTOR].reshape(-1, obs[VECTOR].shape[-1])
        return mlp.last_output(self._flat, self._critic, vectors).reshape(memory.shape[:-1])

    def update(
        self, rollout: Rollout, epoch: Epoch, objective: Objective, optimizer: Optimizer
    ) -> tuple[Statistics, bool]:
        gradient, span = optimizer.gradient.numpy(), optimizer.spans[epoch.half]
        network = update.Network(
            *(self._flat, self._layers, len(self._actor) - 1, self._flat[self._log_std]),
            *(self._edges, gradient, gradient[self._log_std], optimizer.moments.numpy()),
        )
        data, settings = _samples(rollout), _settings(objective.spec, optimizer, epoch)
        first, count = optimizer.steps[epoch.half] + 1, len(epoch.bounds) - 1
        epsilons = np.full(count, optimizer.spec.adam_epsilon)
        if optimizer.spec.adam_style == "tensorflow":
            epsilons /= [math.sqrt(1 - BETA2 ** (first + i)) for i in range(count)]
        # The kernel takes a whole epoch of Adam's steps. For the user's optimiser it takes none.
        rows, stopped = [], False
        for bounds in sliding_window_view(epoch.bounds, 2) if optimizer.own else [epoch.bounds]:
            statistics, stopped = update.run_epoch(
                *(network, data, settings, epoch.order, bounds.copy()),
                *(span.start, span.stop, first, epsilons),
            )
            rows += [dict(zip(STATISTICS, row, strict=True)) for row in statistics.tolist()]
            if stopped:
                break
            if optimizer.own:
                gradient[span] *= min(
                    1, settings.max_grad_norm / (rows[-1]["grad_norm"] + NORM_EPSILON)
                )
                optimizer.step_own(epoch.half, epoch.rate_scale)
        optimizer.steps[epoch.half] += len(rows) - stopped
        return rows, stopped


def _samples(rollout: Rollout) -> update.Samples:
    def flat(array: np.ndarray) -> np.ndarray:
        return array.reshape(rollout.logp.size, *array.shape[2:])

    masks = flat(rollout.obs[MASK]) if MASK in rollout.obs else _NO_MASKS
    actions = (rollout.actions[DISCRETE], rollout.actions[CONTINUOUS])
    numbers = (rollout.logp, rollout.values, rollout.advantages, rollout.targets)
    return update.Samples(flat(rollout.obs[VECTOR]), masks, *map(flat, (*actions, *numbers)))


def _settings(spec: UpdateSpec, optimizer: Optimizer, epoch: Epoch) -> update.Settings:
    return update.Settings(
        trains_policy=float(epoch.half != "value"),
        trains_value=float(epoch.half != "policy"),
        takes_steps=float(not optimizer.own),
        learning_rate=optimizer.rates[epoch.half] * epoch.rate_scale,
        clip=epoch.clip,
        kl_limit=epoch.kl_limit,
        dual_clip=spec.dual_clip or math.inf,
        value_clip=spec.value_clip or math.inf,
        value_takes_max=float(spec.value_clip_mode == "max"),
        value_coef=spec.value_coef,
        entropy_coef=spec.entropy_coef,
        max_grad_norm=optimizer.spec.max_grad_norm or math.inf,
        kl_estimator=float(spec.kl_estimator[1]),
        normalizes_advantages=float(spec.normalize_advantages == "minibatch"),
        advantage_epsilon=spec.advantage_epsilon,
        unbiased=float(spec.advantage_std == "unbiased"),
    )


def _chain(model: Model, tower: nn.Module, head: nn.Linear) -> np.ndarray:
    """The rows of `mlp`'s table for one encoder and a head on it."""
    kind = mlp.TANH if model.spec.activation == "tanh" else mlp.RELU
    hidden = [module for module in tower.modules() if isinstance(module, nn.Linear)]
    rows = [
        (layer.weight.storage_offset(), layer.in_features, layer.out_features, source, kind)
        for source, layer in enumerate([*hidden, head])
    ]
    table = np.array(rows, np.int64)
    table[-1, mlp.ACTIVATION] = mlp.LINEAR
    return table


def _joined(actor: np.ndarray, critic: np.ndarray, shared: bool) -> np.ndarray:
    if shared:
        return np.concatenate([actor, critic[-1:]])
    after = critic.copy()
    after[1:, mlp.SOURCE] += len(actor)
    return np.concatenate([actor, after])
