"""The one training loop: collect a rollout, learn from it, and say what happened."""

import contextlib
import dataclasses
from typing import Any

import numpy as np

from trueppo.config import Config
from trueppo.training.learner import Learner
from trueppo.training.progress import Iteration, Progress, endings_of


@dataclasses.dataclass
class Trainer:
    """It writes no file and prints nothing. `assembly` builds, saves and restores one."""

    config: Config
    collector: Any  # a `Collector`, or that of a game
    learners: list[Learner]  # one, unless a game's players have several policies
    progress: Progress

    def step(self) -> Iteration:
        progress, lessons = self.progress, []
        with contextlib.ExitStack() as scopes:
            for learner in self.learners:
                scopes.enter_context(learner.engine.running())
            rollouts, steps = self.collector.collect()
            endings = steps.endings(progress.global_step)
            with np.errstate(over="ignore", invalid="ignore"):  # `conclude` names the cure
                for learner, rollout in zip(self.learners, rollouts, strict=True):
                    lessons.append((learner, *learner.algorithm.learn(rollout, progress.remaining)))
            iteration = progress.advance(endings, lessons)
        for learner, rollout, updates in lessons:
            learner.conclude(iteration, endings_of(iteration), rollout, updates)
        self.collector.conclude(iteration, self.config.reset_each_rollout)
        return iteration
