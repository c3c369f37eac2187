"""The reference engine: any network, on any device."""

import contextlib
import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.optim.adam import adam as adam_step

from trueppo.engines.adam import BETA1, BETA2, NORM_EPSILON, AdamState
from trueppo.engines.protocol import STATISTICS, Epoch, EpochResult, Rollout
from trueppo.envs.spaces.observations import Arrays
from trueppo.networks.encoders import Tensors
from trueppo.networks.model import Model, torch_threads
from trueppo.ppo.objective import Minibatch, Outputs, ppo_loss
from trueppo.system import usercode

_KL, _GRAD_NORM = STATISTICS.index("approx_kl"), STATISTICS.index("grad_norm")


class TorchEngine:
    def __init__(
        self, model: Model, rollout: Rollout, adam: AdamState, threads: int, bf16: bool
    ) -> None:
        self._network, self._config = model.network, model.config
        self._rollout, self._adam = rollout, adam
        self._threads, self._bf16 = threads, bf16
        self._device = self._network.flat.device
        self._on_host = self._device.type == "cpu"
        self._parameters = self._network.trainable()
        self._gradient = torch.zeros_like(self._network.flat)
        self._gradient_views = self._network.views(self._gradient)
        # On the host these are the rollout's own arrays. A GPU keeps each step as it is acted on.
        self._obs = self._tensors(rollout.obs)
        self._samples: dict[str, Any] = {}
        extra = self._config.extra_loss
        self._extra = usercode.import_object(extra) if isinstance(extra, str) else extra

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self._device)

    def _tensors(self, arrays: Arrays) -> Tensors:
        return {key: self._tensor(array) for key, array in arrays.items()}

    def running(self) -> contextlib.AbstractContextManager[None]:
        return torch_threads(self._threads)

    @contextlib.contextmanager
    def acting(self) -> Iterator[None]:
        # Autocast keeps its bf16 weights until the outermost scope ends: once a rollout.
        with torch.no_grad(), torch.autocast("cpu", enabled=False):
            yield

    def act(self, t: int, memory: np.ndarray) -> np.ndarray:
        rollout, obs = self._rollout, {key: tensor[t] for key, tensor in self._obs.items()}
        if not self._on_host:
            for key, tensor in obs.items():
                tensor.copy_(torch.from_numpy(rollout.obs[key][t]))
        forward = self._network(obs, self._tensor(memory), bf16=self._bf16)
        actions = forward.policy.sample(self._tensor(rollout.noise[t]))
        for key, tensor in actions.items():
            rollout.actions[key][t] = tensor.cpu().numpy()
        rollout.logp[t] = forward.policy.logp(actions).cpu().numpy()
        rollout.values[t] = forward.values.cpu().numpy()
        return np.array(forward.memory.cpu().numpy())

    def values(self, obs: Arrays, memory: np.ndarray) -> np.ndarray:
        with torch.no_grad():
            forward = self._network(self._tensors(obs), self._tensor(memory), bf16=self._bf16)
        return np.asarray(forward.values.cpu().numpy())

    def load_targets(self, advantages: np.ndarray) -> None:
        rollout = self._rollout
        steps = {
            "obs": self._obs,
            "actions": self._tensors(rollout.actions),
            "old_logp": self._tensor(rollout.logp),
            "old_values": self._tensor(rollout.values),
            "advantages": self._tensor(advantages.reshape(rollout.logp.shape)),
            "targets": self._tensor(rollout.targets),
            "memory": self._tensor(rollout.memory),
            "starts": self._tensor(rollout.starts),
        }
        self._samples = _each(steps, lambda tensor: tensor.flatten(0, 1))

    def run_epoch(self, epoch: Epoch) -> EpochResult:
        with torch.enable_grad():
            statistics = self._launch(epoch).cpu().numpy()  # the epoch's one wait for a GPU
        past = np.flatnonzero(statistics[:, _KL] > epoch.kl_limit)
        steps = int(past[0]) if len(past) else len(statistics)
        self._adam.steps[epoch.part] += steps
        return EpochResult(statistics[: steps + 1].astype(np.float64), len(past) > 0)

    def _launch(self, epoch: Epoch) -> Tensor:
        """Queue every minibatch. On a GPU, nothing here waits for a result."""
        rows, may_stop = [], math.isfinite(epoch.kl_limit)
        stopped = torch.zeros((), dtype=torch.bool, device=self._device)
        first_step = self._adam.steps[epoch.part] + 1
        for step, (samples, real) in enumerate(self._minibatches(epoch), first_step):
            batch, outputs = self._evaluate(samples, real, epoch.sequence_length)
            loss, row = ppo_loss(batch, outputs, epoch, self._config, self._extra)
            rows.append(row)
            if may_stop:
                stopped = stopped | (row[_KL] > epoch.kl_limit)
                if self._on_host and stopped:
                    break
            # Asking a GPU whether it has stopped would stall it. It steps, and takes that back.
            undoable = (self._network.flat, self._adam.moments) if may_stop else ()
            before = [] if self._on_host else [tensor.clone() for tensor in undoable]
            row[_GRAD_NORM] = self._step(loss, epoch, step)
            for tensor, old in zip(undoable, before, strict=False):
                tensor.copy_(torch.where(stopped, old, tensor))
        return torch.stack(rows)

    def _minibatches(self, epoch: Epoch) -> list[tuple[Tensor, Tensor | None]]:
        """Each minibatch's samples, step by step; and, if any are padding, the real ones."""
        found = []
        for start, stop in itertools.pairwise(epoch.bounds):
            samples = epoch.order[start:stop].reshape(-1, epoch.sequence_length).T.ravel()
            real = None if samples.min() >= 0 else self._tensor(np.flatnonzero(samples >= 0))
            found.append((self._tensor(samples.clip(0)), real))
        return found

    def _evaluate(
        self, samples: Tensor, real: Tensor | None, length: int
    ) -> tuple[Minibatch, Outputs]:
        batch = _each(self._samples, lambda tensor: tensor.index_select(0, samples))
        memory, starts = batch.pop("memory"), batch.pop("starts").view(length, -1)
        policy, values, _, features = self._network(
            batch["obs"], memory[: starts.shape[1]], starts, self._bf16
        )
        outputs = {
            "logp": policy.logp(batch["actions"]),
            "entropy": policy.entropy(),
            "values": values,
            "logits": policy.logits,
            "mean": policy.mean,
            "features": features,
        }
        if real is not None:
            batch, outputs = (_each(d, lambda t: t.index_select(0, real)) for d in (batch, outputs))
        return Minibatch(**batch), Outputs(**outputs)

    def _step(self, loss: Tensor, epoch: Epoch, step: int) -> Tensor:
        """Backward, clip and Adam. Returns the gradient's norm before clipping."""
        found = torch.autograd.grad(loss, self._parameters, materialize_grads=True)
        for view, each in zip(self._gradient_views, found, strict=True):
            view.copy_(each)
        span = self._adam.span(epoch.part)
        gradient = self._gradient[span]
        norm = gradient.dot(gradient).sqrt()
        if (most := self._config.max_grad_norm) is not None:
            gradient.mul_((most / (norm + NORM_EPSILON)).clamp(max=1))
        adam_step(
            params=[self._network.flat[span]],
            grads=[gradient],
            exp_avgs=[self._adam.moments[0, span]],
            exp_avg_sqs=[self._adam.moments[1, span]],
            max_exp_avg_sqs=[],
            state_steps=[gradient.new_full((), step - 1)],
            fused=True,
            amsgrad=False,
            beta1=BETA1,
            beta2=BETA2,
            lr=epoch.learning_rate,
            weight_decay=0,
            eps=self._adam.epsilon(step),
            maximize=False,
        )
        return norm


def _each(tree: dict[str, Any], function: Any) -> dict[str, Any]:
    return {k: _each(v, function) if isinstance(v, dict) else function(v) for k, v in tree.items()}
