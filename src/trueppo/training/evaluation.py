"""Playing whole episodes with a fixed agent."""

import contextlib
import dataclasses
import statistics
from collections.abc import Mapping

import numpy as np

from trueppo.envs.build import build_envs
from trueppo.envs.contract import Episode, VectorEnv
from trueppo.envs.source import EnvSource
from trueppo.envs.spaces.observations import MASK
from trueppo.errors import ConfigError
from trueppo.networks.model import Model, torch_threads
from trueppo.training.streams import Streams

_MOST_ENVS = 10


@dataclasses.dataclass(frozen=True)
class Evaluation:
    returns: list[float]  # each episode's score
    lengths: list[int]
    info: Mapping[str, float]  # the mean of each number in the episodes' last `info`
    unfinished: int  # episodes cut at eval_max_steps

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


def evaluate_model(
    model: Model,
    source: EnvSource,
    episodes: int,
    deterministic: bool,
    streams: Streams,
    env_kwargs: Mapping[str, object],
) -> Evaluation:
    # One environment stays one: it may be a device, or a port, that cannot be opened twice.
    most = 1 if model.config.num_envs == 1 and source.spec is None else _MOST_ENVS
    count = source.vector.num_envs if source.vector is not None else min(episodes, most)
    config = model.config.replace(
        num_envs=count,
        num_minibatches=1,
        env_kwargs=env_kwargs,
        replay_on_resume=False,
        workers="auto" if source.game and model.config.workers else model.config.workers,
    )
    random = None if deterministic else np.random.default_rng(streams.evaluation_actions)
    envs = build_envs(source, config, streams.evaluation_envs)
    with contextlib.closing(envs), torch_threads(1):
        check_fit(model, envs, source.name)
        played, unfinished = _play(model, envs, episodes, random)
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


def check_fit(model: Model, envs: VectorEnv, name: str) -> None:
    theirs = (envs.observations.shapes(), envs.actions.counts, envs.actions.continuous)
    if theirs != (model.observations.shapes(), model.actions.counts, model.actions.continuous):
        raise ConfigError(
            f"The agent observes {model.observations.space} and acts in {model.actions.space}, "
            f"but {name} has {envs.observations.space} and {envs.actions.space}. Name the "
            "environment that it was trained on."
        )


def _play(
    model: Model, envs: VectorEnv, episodes: int, random: np.random.Generator | None
) -> tuple[list[Episode], int]:
    count, buffers = envs.num_envs, envs.buffers
    # A fixed share each. Taking the first to finish would favour short episodes.
    owed = np.array([len(range(index, episodes, count)) for index in range(count)])
    limit = np.inf if envs.time_limit else model.config.eval_max_steps
    played, unfinished = [], 0
    while owed.any():
        memory, scores, lengths = model.blank_memory(count), np.zeros(count), np.zeros(count, int)
        playing = owed > 0
        while playing.any():
            obs = {key: array for key, array in buffers.obs.items() if envs.masked or key != MASK}
            actions, memory = model.decide(obs, memory, random)
            lengths += buffers.valid
            ended = envs.step(actions)
            scores += buffers.reward
            memory[buffers.terminated | buffers.truncated] = 0
            for episode in ended:
                index = episode.env_index
                scores[index], lengths[index] = 0, 0
                if playing[index]:
                    played.append(episode)
                    owed[index] -= 1
            # An endless episode is scored as it stands. Its environment waits for the next reset.
            for index in np.flatnonzero(playing & (lengths >= limit)).tolist():
                played.append(Episode(index, float(scores[index]), int(lengths[index]), False, {}))
                owed[index] -= 1
                unfinished += 1
            playing &= (owed > 0) & (lengths < limit)
        if owed.any():
            envs.reset()
    return played, unfinished
