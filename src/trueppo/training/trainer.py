"""The one training loop: collect a rollout, learn from it, and say what happened."""

import dataclasses

import numpy as np

from trueppo.config import Config
from trueppo.networks.model import Model
from trueppo.training.collector import Collector
from trueppo.training.learner import Learner
from trueppo.training.progress import Iteration, Progress


@dataclasses.dataclass
class Trainer:
    """It writes no file and prints nothing. `assembly` builds, saves and restores one."""

    config: Config
    collector: Collector
    learner: Learner
    progress: Progress

    def step(self) -> Iteration:
        learner, collector = self.learner, self.collector
        with learner.engine.running():
            rollout, steps = collector.collect()
            endings = steps.endings(self.progress.global_step)
            with np.errstate(over="ignore", invalid="ignore"):  # `conclude` names the cure
                rollout, updates = learner.algorithm.learn(rollout, self.progress.iterations)
            iteration = self.progress.advance(rollout, endings, updates, learner)
        # After the update, whose ratios need the inputs that the policy acted on.
        learner.conclude(iteration, collector.inputs, rollout)
        if self.config.reset_each_rollout:
            collector.envs.reset()
            collector.memory[:], collector.starts[:] = 0, True
        return iteration

    @property
    def model(self) -> Model:
        return self.learner.model
