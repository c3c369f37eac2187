"""An update that a team shares. Minibatches are drawn from everyone's samples together."""

import dataclasses
import itertools
from typing import Any

import numpy as np
import torch
from torch import Tensor

from trueppo.networks.actor_critic import Outputs
from trueppo.networks.arrays import beside
from trueppo.ppo.objective import standardized
from trueppo.ppo.rollout import Epoch, Minibatch, Rollout, UpdateSpec
from trueppo.training.team import Team


class SharedUpdate:
    """Also the objective of its epochs. `inner` must leave the advantages as they are."""

    def __init__(self, inner: Any, team: Team, spec: UpdateSpec) -> None:
        self._inner, self._team, self._spec = inner, team, spec

    def our_part(self, rollout: Rollout, epoch: Epoch) -> tuple[Rollout, Epoch]:
        """Of an epoch that numbers the samples of all processes."""
        team, count, length = self._team, rollout.valid.shape[1], epoch.sequence_length
        share = team.share_of(count * team.size)
        advantages = team.side_by_side(rollout.advantages)
        minibatches = [epoch.order[start:stop] for start, stop in itertools.pairwise(epoch.bounds)]
        groups = {"minibatch": minibatches, "batch": [epoch.order], "off": []}
        flat = advantages.reshape(-1)
        for samples in groups[self._spec.normalize_advantages]:
            real = beside(flat, samples[samples >= 0])
            flat[real] = standardized(flat[real], self._spec)
        orders, weights = [], []
        for samples in minibatches:
            times, envs = np.divmod(samples.reshape(-1, length), count * team.size)
            is_ours = (times >= 0) & (envs // count == team.rank)
            ours = np.where(is_ours, times * count + envs % count, -1)[is_ours.any(1)].ravel()
            weights.append(is_ours.sum() / (samples >= 0).sum())
            # A process that has none of them still joins in, with one sample of no weight.
            orders.append(ours if len(ours) else np.array([0, *[-1] * (length - 1)]))
        self._weights = iter(weights)
        bounds = np.cumsum([0, *map(len, orders)])
        return (
            dataclasses.replace(rollout, advantages=advantages[:, share]),
            epoch._replace(order=np.concatenate(orders), bounds=bounds),
        )

    def loss(self, batch: Minibatch, outputs: Outputs, epoch: Epoch) -> tuple[Tensor, Any]:
        """Our share of the loss, and the statistics of the whole minibatch."""
        loss, statistics = self._inner.loss(batch, outputs, epoch)
        weight, error = float(next(self._weights)), statistics.pop("ratio_error")
        ours = [*(value * weight for value in statistics.values()), error * (weight > 0)]
        table = self._team.stacked(torch.stack(ours))
        means = dict(zip(statistics, table.sum(0), strict=False))
        return loss * weight, means | {"ratio_error": table[:, -1].max()}
