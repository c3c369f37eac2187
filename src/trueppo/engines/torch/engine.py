"""Acting, and an epoch by autograd. `engines/protocol.py` says what each method promises."""

import contextlib
import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.optim.adam import adam

from trueppo.engines.optimizer import BETA1, BETA2, NORM_EPSILON, Optimizer
from trueppo.engines.protocol import Decision
from trueppo.envs.spaces.observations import Arrays
from trueppo.networks.actor_critic import Outputs
from trueppo.networks.model import Model, torch_threads
from trueppo.ppo.objective import Objective
from trueppo.ppo.rollout import Epoch, Minibatch, Rollout, Statistics

_VALUES_AT_ONCE = 256
_SAMPLED = ("obs", "actions", "info", "logp", "values", "advantages", "targets", "memory", "starts")


class TorchEngine:
    def __init__(self, model: Model, threads: int, bf16: bool) -> None:
        self._network, self._tensors = model.network, model.tensors
        self._threads, self._bf16, self._on_host = threads, bf16, model.network.flat.is_cpu

    def running(self) -> contextlib.AbstractContextManager[None]:
        return torch_threads(self._threads)

    def acting(self) -> contextlib.AbstractContextManager[object]:
        return torch.autocast("cpu", enabled=False)  # it keeps its bf16 weights until this ends

    @torch.no_grad()
    def act(self, obs: Arrays, memory: np.ndarray, noise: np.ndarray | None) -> Decision:
        forward = self._network(self._tensors(obs), self._tensors(memory), bf16=self._bf16)
        actions = forward.policy.sample(None if noise is None else self._tensors(noise))
        results = (actions, forward.policy.logp(actions), forward.values, forward.memory)
        return Decision(
            *(_mapped(result, lambda tensor: tensor.cpu().numpy()) for result in results)
        )

    @torch.no_grad()
    def values(self, obs: Arrays, memory: np.ndarray) -> np.ndarray:
        inputs = self._tensors({"obs": obs, "memory": memory})
        inputs, values = _mapped(inputs, lambda tensor: tensor.flatten(0, memory.ndim - 2)), []
        for start in range(0, len(inputs["memory"]), _VALUES_AT_ONCE):
            chunk = _mapped(inputs, lambda tensor, at=start: tensor[at : at + _VALUES_AT_ONCE])
            values.append(self._network(**chunk, bf16=self._bf16).values)
        return torch.cat(values).cpu().numpy().reshape(memory.shape[:-1])

    def update(
        self, rollout: Rollout, epoch: Epoch, objective: Objective, optimizer: Optimizer
    ) -> tuple[Statistics, bool]:
        queued = list(self._queue(rollout, epoch, objective, optimizer))
        numbers = iter(torch.stack([n for row in queued for n in row.values()]).tolist())
        rows = [{name: next(numbers) for name in row} for row in queued]
        past_limit = [row["approx_kl"] > epoch.kl_limit for row in rows]
        steps = past_limit.index(True) if any(past_limit) else len(rows)
        optimizer.steps[epoch.half] += steps
        return rows[: steps + 1], any(past_limit)

    @torch.enable_grad()
    def _queue(
        self, rollout: Rollout, epoch: Epoch, objective: Objective, optimizer: Optimizer
    ) -> Iterator[dict[str, Tensor]]:
        """Start each minibatch's step, and yield its statistics. Nothing here waits for a GPU."""
        samples = self._tensors({name: getattr(rollout, name) for name in _SAMPLED})
        samples = _mapped(samples, lambda tensor: tensor.flatten(0, 1))
        stopped = self._network.flat.new_zeros((), dtype=torch.bool)
        # Asking a GPU whether it has stopped would stall it. It steps on, and takes that back.
        asks = self._on_host or bool(optimizer.own) or math.isinf(epoch.kl_limit)
        undoable = () if asks else (self._network.flat, optimizer.moments)
        first_step = optimizer.steps[epoch.half] + 1
        for step, (start, stop) in enumerate(itertools.pairwise(epoch.bounds), first_step):
            rows = epoch.order[start:stop].reshape(-1, epoch.sequence_length).T
            loss, statistics = objective.loss(*self._evaluate(samples, rows), epoch)
            statistics = {name: number.detach() for name, number in statistics.items()}
            stopped = stopped | (statistics["approx_kl"] > epoch.kl_limit)
            if asks and math.isfinite(epoch.kl_limit) and stopped:
                yield statistics | {"grad_norm": loss.new_zeros(())}
                return
            before = [tensor.clone() for tensor in undoable]
            yield statistics | {"grad_norm": self._step(loss, epoch, optimizer, step)}
            for tensor, old in zip(undoable, before, strict=True):
                tensor.copy_(torch.where(stopped, old, tensor))

    def _evaluate(self, samples: dict[str, Any], rows: np.ndarray) -> tuple[Minibatch, Outputs]:
        """`rows` are sample numbers [step, sequence], where -1 pads a sequence."""
        batch = _rows(samples, self._tensors(rows.ravel().clip(0)))
        memory, starts = batch.pop("memory")[: rows.shape[1]], batch.pop("starts").view(rows.shape)
        outputs = self._network(batch["obs"], memory, starts, self._bf16).outputs(batch["actions"])
        if rows.min() < 0:
            real = self._tensors(np.flatnonzero(rows >= 0))
            batch, outputs = _rows(batch, real), Outputs(**_rows(vars(outputs), real))
        return Minibatch(
            old_logp=batch.pop("logp"), old_values=batch.pop("values"), **batch
        ), outputs

    def _step(self, loss: Tensor, epoch: Epoch, optimizer: Optimizer, step: int) -> Tensor:
        """Backward, clip and move the weights. Returns the gradient's norm before clipping."""
        gradients = torch.autograd.grad(loss, self._network.in_flat, materialize_grads=True)
        for view, of_parameter in zip(optimizer.gradient_views, gradients, strict=True):
            view.copy_(of_parameter.detach())
        settings, span = optimizer.settings, optimizer.spans[epoch.half]
        gradient = optimizer.gradient[span]
        norm = gradient.dot(gradient).sqrt()
        if settings.max_grad_norm is not None:
            gradient.mul_((settings.max_grad_norm / (norm + NORM_EPSILON)).clamp(max=1))
        if optimizer.own:
            optimizer.step_own(epoch.half, epoch.rate_scale)
            return norm
        correction = math.sqrt(1 - BETA2**step) if settings.adam_style == "tensorflow" else 1
        adam(
            params=[self._network.flat[span]],
            grads=[gradient],
            exp_avgs=[optimizer.moments[0, span]],
            exp_avg_sqs=[optimizer.moments[1, span]],
            max_exp_avg_sqs=[],
            state_steps=[gradient.new_full((), step - 1)],
            fused=True,
            amsgrad=False,
            beta1=BETA1,
            beta2=BETA2,
            lr=optimizer.rates[epoch.half] * epoch.rate_scale,
            weight_decay=0,
            eps=settings.adam_epsilon / correction,
            maximize=False,
        )
        return norm


def _mapped(tree: Any, function: Any) -> Any:
    return (
        {k: _mapped(v, function) for k, v in tree.items()}
        if isinstance(tree, dict)
        else function(tree)
    )


def _rows(tensors: dict[str, Any], rows: Tensor) -> Any:
    return _mapped(tensors, lambda tensor: tensor.index_select(0, rows))
