"""A plain function as a policy: from one raw observation to an action."""

import contextlib
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import gymnasium as gym

from trueppo.config import Config
from trueppo.envs import gymnasium_api as api
from trueppo.envs.contract import MASK_NAME
from trueppo.envs.players.opponents import ByFunction
from trueppo.envs.players.table import Turn
from trueppo.envs.source import EnvSource
from trueppo.envs.spaces.observations import BadValue
from trueppo.envs.tape import Episode
from trueppo.envs.vector.batch import episode_seed
from trueppo.errors import ConfigError, EnvError, reporting_exits
from trueppo.training.evaluation import MOST_ENVS, Evaluation, mean_info
from trueppo.training.specs import Streams, env_settings


class Outcome(NamedTuple):
    episode: Episode
    is_finished: bool


@contextlib.contextmanager
def one_env(source: EnvSource, config: Config) -> Iterator[gym.Env[Any, Any]]:
    if source.vector is not None or source.players:
        cure = "Give it as an opponent" if source.players else "Record demonstrations instead"
        raise ConfigError(f"A function plays one environment, and {source.name} is many. {cure}.")
    try:
        with reporting_exits(), contextlib.closing(source.make(env_settings(config))) as env:
            yield env
    except BadValue as problem:
        raise EnvError(
            f"In {source.short_name}, {problem}. {problem.cure or 'Correct it.'}"
        ) from None


def play(env: gym.Env[Any, Any], act: Callable[[Turn], Any], seed: int, limit: float) -> Outcome:
    """One episode. Wherever the environment has its mask, `act` finds it in the turn."""
    obs, info = api.reset(env, seed)
    find_mask = next(iter(api.mask_sources(env, obs, info).values()), None)
    score, length, terminated, truncated = 0.0, 0, False, False
    while not (terminated or truncated or length >= limit):
        turn = Turn(obs, 0.0, {MASK_NAME: find_mask(obs, info)} if find_mask else {})
        obs, reward, terminated, truncated, info = api.step(env, act(turn))
        score, length = score + api.as_number(reward), length + 1
    episode = Episode(0, score, length, bool(terminated), api.numbers_in(info))
    return Outcome(episode, bool(terminated or truncated))


def limit_of(env: gym.Env[Any, Any], config: Config) -> float:
    own = math.inf if api.has_time_limit(env) else config.eval_max_steps
    return env_settings(config).time_limit or own


def evaluate_function(
    function: Callable[..., Any], source: EnvSource, config: Config, episodes: int
) -> Evaluation:
    """On the episodes that an agent meets with the same seed, and in the same order."""
    seeds, rows = Streams.of(config.seed).evaluation_envs, min(episodes, MOST_ENVS)
    with one_env(source, config) as env:
        act, limit = ByFunction(function).act, limit_of(env, config)
        outcomes = [
            play(env, act, episode_seed(seeds, row, number), limit)
            for row in range(rows)
            for number in range(len(range(row, episodes, rows)))
        ]
    played = [outcome.episode for outcome in outcomes]
    unfinished = sum(not outcome.is_finished for outcome in outcomes)
    returns, lengths = [episode.score for episode in played], [episode.length for episode in played]
    return Evaluation(returns, lengths, mean_info(played), unfinished)
