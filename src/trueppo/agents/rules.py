"""A plain function as a policy: from one raw observation to an action."""

from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
import optree

from trueppo.envs.contract import MASK_NAME, VectorEnv
from trueppo.envs.players.opponents import ByFunction, turns_alone
from trueppo.envs.players.table import Turn
from trueppo.envs.spaces.observations import MASK, Arrays, as_array
from trueppo.envs.vector.batch import Batch
from trueppo.envs.vector.foreign import ForeignVector
from trueppo.envs.vector.listed import Factory

_NOTHING = np.zeros(1, np.float32)


class _Ruled(gym.Wrapper[Any, Any, Any, Any]):
    """An environment that plays itself, so that the rule sees it just as it is."""

    def __init__(self, env: gym.Env[Any, Any], rule: Callable[..., Any]) -> None:
        super().__init__(env)
        self._player = ByFunction(rule)
        self.observation_space = self.action_space = gym.spaces.Box(0, 1, _NOTHING.shape)

    def reset(self, *, seed: Any = None, options: Any = None) -> Any:
        self._turns = turns_alone(self.env, self._player, seed)
        next(self._turns)
        return _NOTHING, {}

    def step(self, action: Any) -> Any:
        turn = next(self._turns)
        return _NOTHING, turn.reward, turn.terminated, turn.truncated, turn.info


def ruled(rule: Callable[..., Any], factory: Factory) -> Factory:
    return lambda: _Ruled(factory(), rule)


def acting_in(envs: VectorEnv, rule: Callable[..., Any]) -> Callable[..., tuple[Arrays, Any]]:
    """The rule's actions in a batched simulator. An environment that is `ruled` needs none."""
    simulator, layout = envs.simulator if isinstance(envs, Batch) else None, envs.layouts.actions
    player = ByFunction(rule)

    def act(obs: Arrays, memory: np.ndarray) -> tuple[Arrays, np.ndarray]:
        if not isinstance(simulator, ForeignVector):
            return layout.encode(_NOTHING, 1), memory
        actions = []
        for row in range(envs.num_envs):
            mask = {MASK_NAME: obs[MASK][row]} if MASK in obs else {}
            actions.append(player.act(Turn(simulator.observation_of(row), 0.0, mask)))
        batch = optree.tree_map(
            lambda *rows: np.stack(list(map(as_array, rows))), *actions, is_leaf=_is_list
        )
        return layout.encode(batch, envs.num_envs), memory

    return act


def _is_list(value: object) -> bool:
    return isinstance(value, list)
