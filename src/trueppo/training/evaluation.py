"""Playing whole episodes with a fixed agent."""

import contextlib
import dataclasses
import math
import statistics
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from trueppo.envs.build import build_envs
from trueppo.envs.contract import VectorEnv
from trueppo.envs.source import EnvLike
from trueppo.envs.spaces.layouts import Layouts, first_difference
from trueppo.envs.spaces.observations import MASK
from trueppo.envs.tape import Episode
from trueppo.envs.vector.foreign import is_in_use
from trueppo.errors import ConfigError, reporting_exits
from trueppo.training.agent import Agent, Player, env_kwargs_for, player_of, source_of
from trueppo.training.specs import Streams, env_settings

MOST_ENVS = 10
_USUAL_LENGTH = 1000  # of an episode, in judging whether workers are worth starting


@dataclasses.dataclass(frozen=True)
class Evaluation:
    returns: list[float]  # each episode's score
    lengths: list[int]
    info: Mapping[str, float]  # the mean of each number in the episodes' last `info`
    unfinished: int  # episodes cut at eval_max_steps
    # In a game, each of our players' `mean` score, and its `wins`, `draws` and `losses`.
    players: Mapping[str, Mapping[str, float]] = dataclasses.field(default_factory=dict)

    @property
    def mean(self) -> float:
        return statistics.fmean(self.returns)

    @property
    def std(self) -> float:
        return statistics.pstdev(self.returns)

    @property
    def success_rate(self) -> float | None:
        """The share of episodes that ended with `is_success`, if the environment reports it."""
        return self.info.get("is_success")


def evaluate_agent(agent: Agent, episodes: int, **options: Any) -> Evaluation:
    """The options are those of `opened`."""
    with reporting_exits(), opened(agent, episodes, **options) as play:
        played, unfinished = play.episodes(episodes)
    played.sort(key=lambda episode: episode.env_index)
    return Evaluation(
        [episode.score for episode in played],
        [episode.length for episode in played],
        mean_info(played),
        unfinished,
    )


def mean_info(episodes: list[Episode]) -> dict[str, float]:
    """Each number's mean where it is reported. An episode silent on `is_success` has failed."""
    keys = dict.fromkeys(key for episode in episodes for key in episode.info)
    means = {}
    for key in keys:
        values = [episode.info[key] for episode in episodes if key in episode.info]
        means[key] = sum(values) / len(episodes if key == "is_success" else values)
    return means


@contextlib.contextmanager
def opened(
    agent: Agent,
    episodes: int,
    env: EnvLike | None,
    deterministic: bool,
    seed: int | None,
    env_kwargs: Mapping[str, Any] | None,
    rendered: bool = False,
) -> Iterator["Play"]:
    """The agent in environments that nothing else steps."""
    source, config = source_of(agent, env), agent.config
    env_kwargs = env_kwargs_for(agent, source, env_kwargs)
    if source.vector is not None and source.factory and is_in_use(source.vector):
        source = dataclasses.replace(source, made_with=None)  # so that another is made
    source = source if rendered else source.examined(env_kwargs)
    if source.players:
        raise ConfigError(f"{source.name} is a game. Evaluate all its agents, not one player's.")
    if source.vector is not None and is_in_use(source.vector):
        raise ConfigError(
            "A run is training in this vector environment, and evaluating there would cut its "
            "episodes short. Give evaluate another as env=, or close the run first."
        )
    # One environment stays one: it may be a device, or a port, that cannot be opened twice.
    most = 1 if config.num_envs == 1 and source.spec is None else MOST_ENVS
    settings = env_settings(
        config,
        num_envs=source.vector.num_envs if source.vector is not None else min(episodes, most),
        env_kwargs=env_kwargs,
        workers=0 if rendered else config.workers,
        rollout_steps=1,
        planned_steps=episodes * (config.max_episode_steps or _USUAL_LENGTH),
        collects_alone=False,
        replay_on_resume=False,
        rollout_info_keys=(),
    )
    player, streams = player_of(agent), Streams.of(seed)
    random = None if deterministic else np.random.default_rng(streams.evaluation_actions)
    envs = build_envs(source, settings, streams.evaluation_envs, rendered)
    with contextlib.closing(envs), player.engine.running():
        ours = Layouts(player.model.observations, player.model.actions)
        if difference := first_difference(ours.meaning(), envs.layouts.meaning()):
            name, old, new = difference
            raise ConfigError(
                f"The agent's {name} is {old}, but in {source.name} it is {new}. Name the "
                "environment that it was trained on."
            )
        yield Play(player, envs, random, math.inf if envs.has_time_limit else config.eval_max_steps)


@dataclasses.dataclass
class Play:
    player: Player
    envs: VectorEnv
    random: np.random.Generator | None
    limit: float  # on an episode's steps

    def steps(self) -> Iterator[list[Episode]]:
        """Step for ever, and yield the episodes that each step ends."""
        step, masked = self.envs.latest, self.envs.layouts.masked
        memory = self.player.model.blank_memory(self.envs.num_envs)
        while True:
            obs = {key: array for key, array in step.obs.items() if masked or key != MASK}
            actions, memory = self.player.act(obs, memory, self.random)
            tape, step = step.tape(), self.envs.step(actions)
            tape.record()
            memory[step.terminated | step.truncated] = 0
            yield tape.steps().endings().episodes() if step.endings else []

    def episodes(self, wanted: int) -> tuple[list[Episode], int]:
        """So many episodes, and how many of them were cut at the limit."""
        count, step = self.envs.num_envs, self.envs.latest
        # A fixed share each. Taking the first to finish would favour short episodes.
        owed = np.array([len(range(row, wanted, count)) for row in range(count)])
        played, unfinished = [], 0
        while owed.any():
            scores, lengths = np.zeros(count), np.zeros(count, int)
            playing, steps = owed > 0, self.steps()
            while playing.any():
                lengths += step.valid
                ended = next(steps)
                scores += step.rewards
                scores[step.finished], lengths[step.finished] = 0, 0
                # An endless episode is scored as it stands, and its row waits for the next reset.
                endless = np.flatnonzero(playing & (lengths >= self.limit)).tolist()
                ended += [Episode(i, float(scores[i]), int(lengths[i]), False, {}) for i in endless]
                for episode in ended:
                    if playing[episode.env_index]:
                        played.append(episode)
                        owed[episode.env_index] -= 1
                unfinished += len(endless)
                playing &= (owed > 0) & (lengths < self.limit)
            if owed.any():
                self.envs.reset()
        return played, unfinished
