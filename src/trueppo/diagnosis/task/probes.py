"""All the experiments on a task, each within its share of the time."""

import contextlib
import dataclasses
import functools
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from trueppo.config import Config
from trueppo.diagnosis.findings import Finding
from trueppo.diagnosis.task import behaviour, foresight, observations, sameness
from trueppo.diagnosis.task.actions import ActionProbe
from trueppo.diagnosis.task.branches import Branches, branch_off
from trueppo.diagnosis.task.lab import Lab, OutOfTime
from trueppo.diagnosis.task.prediction import Transitions
from trueppo.diagnosis.task.rewards import RewardProbe
from trueppo.diagnosis.task.survey import FIRST_SEED, Survey
from trueppo.envs.spaces.chains import ChainedLayout

REWARDS = "whether quitting, lingering or a loop pays"
ACTIONS = "whether each action acts"
OBSERVATIONS = "whether the observation holds what matters"
DISTINCT = "whether episodes differ"
QUESTIONS = (REWARDS, OBSERVATIONS, ACTIONS, DISTINCT)

_AGENT_EPISODES, _AGENT_STEPS = 40, 8000
_FEWEST_STEPS, _FEWEST_TO_PREDICT, _FEWEST_SEEDS, _WIDEST = 200, 1500, 8, 64
_NARROW, _STEPS_IF_WIDE = 16, 3000
_SLOW = "the time ran out (allow more with --seconds)"
_NO_REPLAY = "the same seed and actions do not replay an episode"


class Conclusion(NamedTuple):
    findings: list[Finding]
    checked: list[str]
    unchecked: list[str]  # each with its reason
    behaviour: list[str]


class Untestable(Exception):
    """With the reason."""


def untested(reason: str) -> Conclusion:
    return Conclusion([], [], [f"{question}: {reason}" for question in QUESTIONS], [])


@dataclasses.dataclass
class Probes:
    lab: Lab
    config: Config
    deadline: float
    agent: Any = None  # a trained one, to be watched
    survey: Survey = dataclasses.field(default_factory=Survey)

    def _allow(self, share: float) -> None:
        """This share of the time that is left."""
        now = time.monotonic()
        self.lab.deadline = now + share * (self.deadline - now)

    def conclusion(self) -> Conclusion:
        lab, survey = self.lab, self.survey
        self._allow(0.3)
        survey.explore(lab)
        if not survey.explored or survey.steps < _FEWEST_STEPS:
            return untested(_SLOW)
        self._allow(0.15)
        survey.hold_actions(lab)
        self._allow(0.35)
        self._watch_agent()

        result = Conclusion([], [], [], behaviour.describe(lab, survey))
        probes: dict[str, tuple[Callable[[], Iterator[Finding]], float]] = {
            DISTINCT: (self._distinct, 0.25),
            REWARDS: (self._rewards, 0.3),
            OBSERVATIONS: (self._observations, 0.5),
            ACTIONS: (self._actions, 1),
        }
        for question, (probe, share) in probes.items():
            self._allow(share)
            try:
                with np.errstate(all="ignore"):
                    for finding in probe():
                        result.findings.append(finding)
                result.checked.append(question)
            except (OutOfTime, Untestable) as reason:
                result.unchecked.append(f"{question}: {str(reason) or _SLOW}")
        return result

    def _watch_agent(self) -> None:
        player, episodes = self.lab.player, self.survey.agent

        def policy(step: int) -> np.ndarray:
            obs, mask = player.as_given()
            action = self.agent.act(obs, mask=mask)
            return self.lab.row(player.actions.encode(action, 1))

        with contextlib.suppress(OutOfTime):
            for seed in range(FIRST_SEED, FIRST_SEED + _AGENT_EPISODES) if self.agent else ():
                self.agent.reset(seed)
                episodes.append(self.lab.play(seed, policy))
                if sum(map(len, episodes)) > _AGENT_STEPS:
                    break

    @functools.cached_property
    def _can_replay(self) -> bool:
        explored = self.survey.explored
        pairs = [(episode, self.lab.replay(episode)) for episode in (*explored[:2], explored[-1])]
        return all(again.repeats(first) for first, again in pairs)

    def _require_replay(self) -> None:
        if not self._can_replay:
            raise Untestable(_NO_REPLAY)

    def _distinct(self) -> Iterator[Finding]:
        self._require_replay()
        yield from sameness.findings(self.lab, self.survey)

    def _rewards(self) -> Iterator[Finding]:
        if not any(episode.has_ended for episode in self.survey.everyones):
            raise Untestable("no episode ended")
        gamma = 0.99 if isinstance(self.config.gamma, str) else self.config.gamma
        yield from RewardProbe(self.lab, self.survey, gamma).findings(self._can_replay)

    def _actions(self) -> Iterator[Finding]:
        self._require_replay()
        if isinstance(self.lab.player.actions, ChainedLayout):
            raise Untestable("the options of a pointer or a dependent choice change their meaning")
        yield from ActionProbe(self.lab, self.survey).findings()

    def _observations(self) -> Iterator[Finding]:
        lab, survey, config = self.lab, self.survey, self.config
        remembers = config.memory != "none" or config.frame_stack > 1
        branches: Branches | None = branch_off(lab, survey) if self._can_replay else None
        if branches is not None and not remembers:
            yield from observations.lags(branches)
        obstacle = self._obstacle_to_predicting()
        if obstacle is None:
            lab.require_time()
            # With many entries, the search for neighbours takes the square of the steps.
            is_wide = len(lab.observed) + len(lab.acted) > _NARROW
            episodes = survey.first(_STEPS_IF_WIDE, _FEWEST_SEEDS) if is_wide else survey.explored
            steps = Transitions(episodes, lab.observed, lab.acted)
            if branches is not None:
                yield from foresight.findings(steps, branches, lab.observed)
            if not remembers:
                yield from observations.ObservationProbe(lab, steps, branches).findings()
        elif branches is not None and not remembers:
            yield from observations.silence(branches)
        if remembers:
            raise Untestable("memory or a frame stack may make up for what it lacks")
        if obstacle is not None:
            raise Untestable(
                obstacle + ", so only its answer to one action was tested" * bool(branches)
            )

    def _obstacle_to_predicting(self) -> str | None:
        if not self.lab.sees_only_numbers:
            return "the observation has an image or a set"
        if len(self.lab.observed) + len(self.lab.acted) > _WIDEST:
            return f"the observation and the action have over {_WIDEST} entries"
        if self.survey.steps < _FEWEST_TO_PREDICT and len(self.survey.explored) < 1000:
            return _SLOW
        return _SLOW if len(self.survey.by_seed()) < _FEWEST_SEEDS else None
