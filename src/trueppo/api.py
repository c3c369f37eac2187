"""The public functions. The commands are thin layers over them."""

import contextlib
import numbers
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from trueppo.config import Config
from trueppo.diagnosis.training.live import Run
from trueppo.envs.source import EnvLike
from trueppo.errors import ConfigError
from trueppo.experiments import plan
from trueppo.experiments.study import Study, TrialState
from trueppo.training.agent import Agent
from trueppo.training.evaluation import Evaluation, evaluate_agent
from trueppo.training.games.agents import Agents, read_any
from trueppo.training.games.matches import evaluate_agents
from trueppo.training.heuristics import evaluate_function
from trueppo.training.start import agent_file, configured, examined, read_start

__all__ = ["Agent", "Run", "evaluate", "experiment", "load", "resume", "train"]
PathLike = str | os.PathLike[str]


def train(
    env: EnvLike,
    *,
    preset: str | None = None,
    out: PathLike | None = None,
    init_from: PathLike | Agent | None = None,
    **settings: Any,
) -> Run:
    """Train to the end, or to `stop_at`. Without `out`, nothing is written."""
    source, start = examined(env, settings), read_start(init_from)
    config = configured(source, preset, settings, start)
    return _to_its_end(Run(source, config, out, init_from=start))


def resume(path: PathLike, *, env: EnvLike | None = None, **settings: Any) -> Run:
    """Go on with a run folder, for longer if `steps` is given.

    This imports the code that its `config.toml` names.
    """
    return _to_its_end(Run.open(path, env=env, **settings))


def load(path: PathLike, *, encoder: Any = None, memory: Any = None) -> Any:
    """The `Agent` of a run folder or agent file. No code that the file names is imported.

    For a game it is a table of them, by player.
    """
    return read_any(agent_file(path), encoder=encoder, memory=memory)


def evaluate(
    agent: Agent | Agents | PathLike | Callable[..., Any],
    env: EnvLike | None = None,
    episodes: int = 100,
    *,
    deterministic: bool = False,
    seed: int | None = None,
    env_kwargs: Mapping[str, Any] | None = None,
    opponent: Any = None,
) -> Evaluation:
    """The scores of whole episodes, on the agent's own environment unless `env` is given.

    `agent` may be a function from one observation to an action. With one `seed`, it meets the same
    episodes as an agent does.
    `env_kwargs` are laid over those that the agent trained with, where the environment is the same.
    In a game, `opponent` is `random`, an agent or a function, which our players meet in turn.
    """
    player = load(agent) if isinstance(agent, str | os.PathLike) else agent
    if isinstance(episodes, bool) or not isinstance(episodes, numbers.Integral) or episodes < 1:
        raise ConfigError(f"episodes is {episodes!r}, but must be a whole number, 1 or more.")
    options: dict[str, Any] = {"deterministic": deterministic, "seed": Config(seed=seed).seed}
    options |= {"env": env, "env_kwargs": env_kwargs}
    if isinstance(player, Agents):
        return evaluate_agents(player, int(episodes), opponent=opponent, **options)
    if opponent is not None:
        raise ConfigError("opponent is for games, and this agent plays alone. Leave it out.")
    if isinstance(player, Agent):
        return evaluate_agent(player, int(episodes), **options)
    if not callable(player) or env is None:
        raise ConfigError("Give an agent or its path; or a function, and its environment as env.")
    source = examined(env, settings := {"env_kwargs": dict(env_kwargs or {}), "seed": seed})
    return evaluate_function(player, source, configured(source, None, settings), int(episodes))


def experiment(
    *envs: EnvLike | Sequence[EnvLike],
    trials: int = 5,
    method: str = "ppo",
    vary: Mapping[str, Sequence[Any]] | None = None,
    jobs: int | None = None,
    ray: str | None = None,
    preset: str | None = None,
    out: PathLike = "trials",
    init_from: PathLike | Agent | None = None,
    **settings: Any,
) -> list[TrialState]:
    """Run or resume `out/<method>/<env>/<trial>`. A trial's failure is returned, not raised."""
    listed: Any = [e for env in envs for e in (env if isinstance(env, list | tuple) else [env])]
    methods = plan.methods(method, settings, vary or {})
    study = Study(listed, trials, methods, preset, out, init_from)
    with contextlib.closing(study.run(jobs, ray)) as ticks:
        for _ in ticks:
            pass
    return [study.state(trial) for trial in study.trials]


def _to_its_end(run: Run) -> Run:
    with run:
        for _ in run:
            pass
    return run
