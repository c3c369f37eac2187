"""Hands the network's and the rollout's own arrays to the kernels."""

import contextlib
import math
from collections.abc import Iterator

import numpy as np
import scipy.linalg.cython_blas  # noqa: F401  (the kernels' BLAS, loaded so that it can be found)
import threadpoolctl
from torch import nn

from trueppo.engines.adam import AdamState
from trueppo.engines.compiled import mlp, policy, update
from trueppo.engines.protocol import Epoch, EpochResult, Rollout
from trueppo.envs.spaces.actions import CONTINUOUS, DISCRETE
from trueppo.envs.spaces.observations import MASK, VECTOR, Arrays
from trueppo.networks.model import Model, torch_threads


class CompiledEngine:
    def __init__(self, model: Model, rollout: Rollout, adam: AdamState, threads: int) -> None:
        self._config, self._adam, self._threads = model.config, adam, threads
        self._blas = threadpoolctl.ThreadpoolController().select(user_api="blas")
        flat, log_std = model.network.flat.numpy(), model.network.policy.log_std
        start = 0 if log_std is None else int(log_std.storage_offset())
        span = slice(start, start + model.actions.continuous)
        network = model.network
        actor = _chain(model, network.actor, network.policy.linear)
        self._critic = _chain(model, network.critic or network.actor, network.value)
        layers, head = _joined(actor, self._critic, network.critic is None), len(actor) - 1
        gradient, edges = np.zeros_like(flat), model.actions.edges.astype(np.int64)
        self._network = update.Network(
            flat, layers, head, flat[span], edges, gradient, gradient[span], adam.moments.numpy()
        )

        def rows(array: np.ndarray) -> np.ndarray:
            return array.reshape(rollout.logp.size, *array.shape[2:])

        self._data = data = update.Samples(
            obs=rows(rollout.obs[VECTOR]),
            masks=rows(rollout.obs[MASK]) if model.masked else np.zeros((0, 0), bool),
            discrete=rows(rollout.actions[DISCRETE]),
            continuous=rows(rollout.actions[CONTINUOUS]),
            old_logp=rows(rollout.logp),
            old_values=rows(rollout.values),
            advantages=np.zeros(rollout.logp.size, np.float32),
            targets=rows(rollout.targets),
        )
        self._count = rollout.logp.shape[1]
        self._for_acting = (
            *(flat, actor, flat[span], edges, data.obs, data.masks),
            *(rows(rollout.noise), data.discrete, data.continuous, data.old_logp),
        )

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        with self._blas.limit(limits=self._threads), torch_threads(1):
            yield

    @contextlib.contextmanager
    def acting(self) -> Iterator[None]:
        yield
        # No action depends on the critic, and one large batch is quicker than many small ones.
        self._data.old_values[:] = self._values(self._data.obs)

    def act(self, t: int, memory: np.ndarray) -> np.ndarray:
        policy.act(*self._for_acting, t * self._count, self._count)
        return memory

    def values(self, obs: Arrays, memory: np.ndarray) -> np.ndarray:
        return self._values(obs[VECTOR])

    def _values(self, obs: np.ndarray) -> np.ndarray:
        return mlp.last_output(self._network.flat, self._critic, obs)

    def load_targets(self, advantages: np.ndarray) -> None:
        self._data.advantages[:] = advantages

    def run_epoch(self, epoch: Epoch) -> EpochResult:
        adam, span = self._adam, self._adam.span(epoch.part)
        first = adam.steps[epoch.part] + 1
        epsilons = np.array([adam.epsilon(first + i) for i in range(len(epoch.bounds) - 1)])
        statistics, stopped = update.run_epoch(
            *(self._network, self._data, self._settings(epoch), epoch.order, epoch.bounds),
            *(span.start, span.stop, first, epsilons),
        )
        adam.steps[epoch.part] += len(statistics) - stopped
        return EpochResult(statistics, stopped)

    def _settings(self, epoch: Epoch) -> update.Settings:
        config = self._config
        return update.Settings(
            trains_policy=float(epoch.part != "value"),
            trains_value=float(epoch.part != "policy"),
            learning_rate=epoch.learning_rate,
            clip=epoch.clip,
            kl_limit=epoch.kl_limit,
            dual_clip=config.dual_clip or math.inf,
            value_clip=config.value_clip or math.inf,
            value_takes_max=float(config.value_clip_mode == "max"),
            value_coef=config.value_coef,
            entropy_coef=config.entropy_coef,
            max_grad_norm=config.max_grad_norm or math.inf,
            kl_estimator=float(config.kl_estimator[1]),
            normalizes_advantages=float(config.normalize_advantages == "minibatch"),
            advantage_epsilon=config.advantage_epsilon,
            unbiased=float(config.advantage_std == "unbiased"),
        )


def _chain(model: Model, tower: nn.Module, head: nn.Linear) -> np.ndarray:
    """The rows of `mlp`'s table for one encoder and a head on it."""
    kind = mlp.TANH if model.config.activation == "tanh" else mlp.RELU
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
