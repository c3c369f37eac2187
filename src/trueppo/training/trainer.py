"""PPO: collect a rollout, estimate advantages, update, and say what happened."""

import collections
import dataclasses
import math
from collections.abc import Mapping
from types import MappingProxyType
from typing import Self

import numpy as np
import torch

from trueppo import maths
from trueppo.config import Config
from trueppo.config.settings import Schedule
from trueppo.engines.adam import AdamState
from trueppo.engines.choice import build_engine, choose
from trueppo.engines.protocol import STATISTICS, Epoch, Part, Rollout
from trueppo.envs.contract import Episode, VectorEnv
from trueppo.errors import RunError
from trueppo.networks.model import Model
from trueppo.system.storage import State
from trueppo.training import metrics, minibatches
from trueppo.training.collector import Collector
from trueppo.training.streams import Streams

RECENT_SCORES = 100
_TARGET_SCORES = 20
_KL = STATISTICS.index("approx_kl")
_KL_SLACK = 1.5  # of `before_step`, as in Spinning Up and Stable-Baselines3


@dataclasses.dataclass(frozen=True)
class Iteration:
    """One rollout and its update."""

    index: int  # from 0
    global_step: int
    mean_reward: float  # of the last 100 scores; NaN before the first episode
    metrics: Mapping[str, float]  # the row of progress.csv
    episodes: tuple[Episode, ...]
    rollout: Rollout = dataclasses.field(repr=False)  # read-only, valid until the next iteration


class Trainer:
    """An iterator of `Iteration`s."""

    def __init__(
        self, envs: VectorEnv, config: Config, streams: Streams, kept: State | None = None
    ) -> None:
        """`kept` holds what `auto` machine settings became earlier in the run."""
        self.envs, self.config = envs, config
        seed = int(streams.weights.generate_state(1)[0])
        self.model = Model(envs.observations, envs.actions, config, envs.masked, seed)
        self.model.measure_images(envs.buffers.obs)
        self.choice = choose(self.model, kept or {})
        self.model.network.place(torch.device(self.choice.device))
        self.adam = AdamState(self.model.network, config)
        self.rollout = Rollout.allocate(self.model, config.rollout_steps, config.num_envs)
        self.engine = build_engine(self.choice, self.model, self.rollout, self.adam)
        acting = np.random.default_rng(streams.actions)
        self.collector = Collector(envs, self.model, self.engine, self.rollout, acting)
        self.shuffler = np.random.default_rng(streams.minibatches)
        self.index = 0
        self.scores: collections.deque[float] = collections.deque(maxlen=RECENT_SCORES)
        self._read_only = self.rollout.read_only()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Iteration:
        if self.is_finished:
            raise StopIteration
        with self.engine.running():
            episodes = self.collector.collect()
            with np.errstate(over="ignore", invalid="ignore"):  # the check below says it better
                row = self.update()
            if not self.model.network.flat.isfinite().all():
                raise RunError(
                    f"The weights became NaN or infinite at step {self.collector.global_step:,}. "
                    "Lower learning_rate, or turn on normalize_obs and normalize_reward."
                )
        self.scores.extend(episode.score for episode in episodes)
        step, mean = self.collector.global_step, self.mean_reward
        row = {"global_step": step, "mean_reward": mean, **row}
        row |= metrics.of_rollout(self.rollout, self.model)
        if self.index == 0:  # after the update, whose ratios need the inputs that it acted on
            self.model.settle_backgrounds(self.rollout.obs)
        self.index += 1
        return Iteration(
            self.index - 1, step, mean, MappingProxyType(row), tuple(episodes), self._read_only
        )

    @property
    def is_finished(self) -> bool:
        target = self.config.target_score
        if target is not None and len(self.scores) >= _TARGET_SCORES:
            latest = list(self.scores)[-_TARGET_SCORES:]
            if math.fsum(latest) / _TARGET_SCORES >= target:
                return True
        return self.index >= self.config.iterations

    @property
    def mean_reward(self) -> float:
        return math.fsum(self.scores) / len(self.scores) if self.scores else math.nan

    def update(self) -> dict[str, float]:
        """Learn from the rollout as it stands."""
        config = self.config
        rate = self._scheduled(config.learning_rate, config.lr_schedule)
        clip = self._scheduled(config.clip, config.clip_schedule)
        self._estimate(self.rollout.values, self.rollout.next_values)
        if config.value_learning_rate is None:
            policy, steps = self._optimize("both", config.epochs, rate, clip)
            value = policy
        else:
            policy, steps = self._optimize("policy", config.epochs, rate, clip)
            value_rate = self._scheduled(config.value_learning_rate, config.lr_schedule)
            value, _ = self._optimize(
                "value", config.value_epochs or config.epochs, value_rate, clip
            )
        self.adam.drop_negligible()
        row = metrics.of_update(policy, value, config)
        return row | {"learning_rate": rate, "clip": clip, "policy_steps": steps}

    def _scheduled(self, start: float, kind: Schedule) -> float:
        return maths.schedule(
            start=start, kind=kind, iteration=self.index, iterations=self.config.iterations
        )

    def _estimate(self, values: np.ndarray, next_values: np.ndarray) -> None:
        config, rollout = self.config, self.rollout
        dead = rollout.deaths(config.bootstrap_time_limit)
        steps = {
            "rewards": rollout.rewards,
            "next_values": next_values,
            "terminated": dead,
            "truncated": rollout.truncated,
        }
        advantages = maths.gae(
            **steps, values=values, gamma=config.gamma, gae_lambda=config.gae_lambda
        )
        rollout.advantages[...] = advantages
        if config.value_target == "gae":
            rollout.targets[...] = advantages + values
        else:
            rollout.targets[...] = maths.rewards_to_go(**steps, gamma=config.gamma)
        if config.normalize_advantages == "batch":
            advantages[rollout.valid] = maths.normalize_advantages(
                advantages=advantages[rollout.valid],
                epsilon=config.advantage_epsilon,
                unbiased=config.advantage_std == "unbiased",
            )
        self.engine.load_targets(advantages.astype(np.float32).ravel())

    def _optimize(
        self, part: Part, epochs: int, rate: float, clip: float
    ) -> tuple[np.ndarray, int]:
        """Run one optimiser's epochs. Returns every minibatch's statistics, and the steps taken."""
        config, length = self.config, minibatches.sequence_length(self.config)
        sequences = minibatches.sequences(self.rollout.valid, length)
        bounds = minibatches.bounds(len(sequences), length, config)
        target = math.inf if config.target_kl is None or part == "value" else config.target_kl
        limit = _KL_SLACK * target if config.kl_stop == "before_step" else math.inf
        statistics, before = [np.empty((0, len(STATISTICS)))], self.adam.steps[part]
        for number in range(epochs if len(sequences) else 0):
            if number and config.recompute_advantages:
                values = self.collector.current_values()
                self._estimate(values, self.collector.next_values(values))
            order = sequences[self.shuffler.permutation(len(sequences))].ravel()
            result = self.engine.run_epoch(Epoch(part, order, bounds, length, rate, clip, limit))
            statistics.append(result.statistics)
            past_target = config.kl_stop == "after_epoch" and result.statistics[-1, _KL] > target
            if result.stopped or past_target:
                break
        return np.concatenate(statistics), self.adam.steps[part] - before

    def state_dict(self) -> State:
        return {
            "index": self.index,
            "scores": np.array(self.scores, np.float64),
            "shuffler": self.shuffler.bit_generator.state,
            "model": self.model.state_dict(),
            "adam": self.adam.state_dict(),
            "collector": self.collector.state_dict(),
            "envs": self.envs.state_dict(),
        }

    def load_state_dict(self, state: State) -> None:
        """All but the environments, whose own code runs in `load_episodes`."""
        self.index = state["index"]
        self.scores = collections.deque(state["scores"].tolist(), RECENT_SCORES)
        self.shuffler.bit_generator.state = state["shuffler"]
        self.model.load_state_dict(state["model"])
        self.adam.load_state_dict(state["adam"])
        self.collector.load_state_dict(state["collector"])

    def load_episodes(self, state: State, obstacle: str | None) -> dict[int, str]:
        """Returns the environments that could not go on with their episode, with the reasons."""
        fresh = self.envs.load_state_dict(state["envs"], obstacle)
        self.collector.forget(list(fresh))
        return fresh
