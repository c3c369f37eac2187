"""An update that several processes share. Minibatches are drawn from everyone's samples."""

import dataclasses
import itertools

import numpy as np
import torch

from trueppo.config import Config
from trueppo.networks.actor_critic import Outputs
from trueppo.networks.arrays import beside
from trueppo.ppo.objective import Loss, Objective, standardized
from trueppo.ppo.rollout import Epoch, Minibatch, Rollout
from trueppo.training.distributed.ranks import Ranks


class SharedUpdate:
    """An objective whose `inner` one leaves the advantages as they are, for this to standardise."""

    def __init__(self, inner: Objective, ranks: Ranks, config: Config) -> None:
        self._inner, self._ranks, self._standardizing, self.config = (
            inner,
            ranks,
            config,
            inner.config,
        )

    def prepare(self, rollout: Rollout, epoch: Epoch) -> tuple[Rollout, Epoch]:
        """Our share of an epoch that numbers the samples of all processes."""
        rollout, epoch = self._inner.prepare(rollout, epoch)
        ranks, count, length = self._ranks, rollout.valid.shape[1], epoch.sequence_length
        share = ranks.share_of(count * ranks.size)
        advantages = ranks.side_by_side(rollout.advantages)
        minibatches = [epoch.order[start:stop] for start, stop in itertools.pairwise(epoch.bounds)]
        groups = {"minibatch": minibatches, "batch": [epoch.order], "off": []}
        flat = advantages.reshape(-1)
        for samples in groups[self._standardizing.normalize_advantages]:
            real = beside(flat, samples[samples >= 0])
            flat[real] = standardized(flat[real], self._standardizing)
        orders, weights = [], []
        for samples in minibatches:
            times, envs = np.divmod(samples.reshape(-1, length), count * ranks.size)
            is_ours = (times >= 0) & (envs // count == ranks.rank)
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

    def loss(self, batch: Minibatch, outputs: Outputs, epoch: Epoch) -> Loss:
        """Our share of the loss, and the statistics of the whole minibatch."""
        loss, statistics = self._inner.loss(batch, outputs, epoch)
        weight, error = float(next(self._weights)), statistics.pop("ratio_error")
        ours = [*(value * weight for value in statistics.values()), error * (weight > 0)]
        table = self._ranks.stacked(torch.stack(ours))
        means = dict(zip(statistics, table.sum(0), strict=False))
        return loss * weight, means | {"ratio_error": table[:, -1].max()}
