"""Evaluations during a run, and the best agent among them."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from trueppo.envs.source import resolve
from trueppo.runs import folder
from trueppo.runs.sinks import Sink, is_due
from trueppo.runs.sinks.events import Scalars
from trueppo.runs.sinks.tables import CsvLog, with_info
from trueppo.system.storage import State
from trueppo.training.agent import Agent
from trueppo.training.evaluation import Evaluation, opened
from trueppo.training.progress import Iteration

_COLUMNS = ("global_step", "mean_reward", "std_reward", "mean_length")


class Evaluations(Sink):
    def __init__(
        self, agent: Any, play: Callable[..., Evaluation], path: Path | None, curves: list[Scalars]
    ) -> None:
        """`play` is `evaluate_agent`, or the like for the agents of a game."""
        self._agent, self._play, self._path, self._curves = agent, play, path, curves
        self._table = CsvLog(path, "evaluations", _COLUMNS)
        self._env = agent.config.eval_env and resolve(agent.config.eval_env)
        self._best: float | None = None
        self.latest: Evaluation | None = None

    def evaluate(self) -> Evaluation:
        config = self._agent.config
        options = {"deterministic": config.eval_deterministic, "env_kwargs": config.eval_env_kwargs}
        self.latest = self._play(
            self._agent, config.eval_episodes, env=self._env, seed=config.seed, **options
        )
        return self.latest

    def try_out(self) -> None:
        """Find a misfit of `eval_env` now, and not when the run has trained for hours."""
        if self._env is not None and isinstance(self._agent, Agent):
            with opened(self._agent, 1, self._env, True, 0, self._agent.config.eval_env_kwargs):
                pass

    def hear(self, iteration: Iteration) -> None:
        if not is_due(self._agent.config.eval_every, iteration):
            return
        step, result = iteration.global_step, self.evaluate()
        cells = (step, result.mean, result.std, sum(result.lengths) / len(result.lengths))
        row = dict(zip(_COLUMNS, cells, strict=True))
        self._table.append([with_info(row, result.info)])
        for curves in self._curves:
            curves.scalars(step, {f"eval/{name}": row[name] for name in _COLUMNS[1:]})
        if self._best is None or result.mean > self._best:
            self._best = result.mean
            if self._path is not None:
                self._agent.save(self._path / folder.BEST)

    def state_dict(self) -> State:
        table = self._table.state_dict() if self._agent.config.eval_every else {}
        return {**table, "best": self._best}

    def load_state_dict(self, state: State) -> None:
        self._table.load_state_dict(state)
        self._best = state["best"]
