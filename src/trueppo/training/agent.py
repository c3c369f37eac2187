"""A trained agent: raw observations in, valid actions out; and its one file."""

import logging
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from trueppo.config import Config
from trueppo.config.settings import BUILT_IN_ENCODERS, to_stored
from trueppo.envs import source
from trueppo.envs.contract import MASK_NAME
from trueppo.envs.spaces import tree
from trueppo.envs.spaces.actions import ActionLayout
from trueppo.envs.spaces.observations import MASK, Arrays, BadValue, ObservationLayout
from trueppo.errors import ConfigError, Error, FileError
from trueppo.networks.model import Model, torch_threads
from trueppo.system import storage, usercode
from trueppo.system.storage import State

log = logging.getLogger(__name__)


class Agent:
    """Get one from `trueppo.load`, or as a run's `agent`."""

    def __init__(self, model: Model, env: str | source.EnvSource) -> None:
        self._model, self._env = model, env
        self._env_name = env if isinstance(env, str) else env.name
        self._random = np.random.default_rng()
        self._warned_of_mask = False
        self.reset()

    @property
    def config(self) -> Config:
        return self._model.config

    @property
    def observation_space(self) -> gym.Space[Any]:
        return self._model.observations.space

    @property
    def action_space(self) -> gym.Space[Any]:
        return self._model.actions.space

    def reset(self, seed: int | None = None) -> None:
        """Start new episodes: forget the memory and the stacked frames. `seed` seeds sampling."""
        self._carried: tuple[Arrays, np.ndarray] | None = None
        if seed is not None:
            self._random = np.random.default_rng(seed)

    def act(self, observation: Any, deterministic: bool = False, *, mask: Any = None) -> Any:
        """An action in the action space; for a batch of observations, a batch of them."""
        model = self._model
        obs, memory, is_batch = self._read(observation)
        if model.actions.options:
            self._add_mask(obs, observation, mask, is_batch)
        with torch_threads(1):
            actions, memory = model.decide(obs, memory, None if deterministic else self._random)
        if memory.size or model.observations.stack > 1:
            self._carried = (obs, memory)
        return model.actions.decode_batch(actions) if is_batch else model.actions.decode(actions)[0]

    def value(self, observation: Any) -> Any:
        """The expected discounted return, with reward normalisation undone.

        It leaves the memory as it is, so ask before `act` on the same observation.
        """
        obs, memory, is_batch = self._read(observation)
        with torch_threads(1):
            values = self._model.forward(obs, memory).values.cpu().numpy()
        values = values * self._model.reward_normalizer.scale
        return values if is_batch else float(values[0])

    def make_env(self, env: source.EnvLike | None = None, **kwargs: Any) -> gym.Env[Any, Any]:
        """One environment as the agent trained on. Name `env` if it is code of your own."""
        found, limit = source_of(self, env), self.config.max_episode_steps
        made = found.make(self.config.replace(env_kwargs=env_kwargs_for(self, found)), **kwargs)
        return gym.wrappers.TimeLimit(made, limit) if limit and not found.spec else made

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the whole agent to one safetensors file."""
        state = {**describe(self._model, self._env_name), **self._model.state_dict()}
        storage.write_atomically(Path(path), storage.encode_state("agent", state))

    def _read(self, observation: Any) -> tuple[Arrays, np.ndarray, bool]:
        layout = self._model.observations
        try:
            columns, is_batch = _columns(layout, observation)
            count = len(columns[0])
            obs = {k: np.zeros((count, *s), dtype) for k, (s, dtype) in layout.shapes().items()}
            memory = self._model.blank_memory(count)
            if self._carried is not None:
                before, memory = self._carried
                if len(memory) != count:
                    raise BadValue(
                        f"this is a batch of {count}, but the agent remembers {len(memory)} "
                        "episodes; call agent.reset() between the two"
                    )
                obs = {key: before[key].copy() for key in obs}
            for i in range(count):
                row = {key: array[i] for key, array in obs.items()}
                for field, column in zip(layout.fields, columns, strict=True):
                    layout.write_field(field, np.asarray(column[i]), row, self._carried is None)
            layout.check_finite(obs)
        except BadValue as problem:
            raise ConfigError(
                f"The agent cannot act: {problem}. Give observations as the environment does."
            ) from None
        return obs, memory, is_batch

    def _add_mask(self, obs: Arrays, observation: Any, mask: Any, is_batch: bool) -> None:
        model, count = self._model, len(next(iter(obs.values())))
        if mask is None and model.masked:
            if isinstance(observation, Mapping):
                mask = observation.get(MASK_NAME)
            elif _is_list_of_dicts(observation) and MASK_NAME in observation[0]:
                mask = [each[MASK_NAME] for each in observation]
        if mask is None:
            if model.masked and not self._warned_of_mask:
                self._warned_of_mask = True
                log.warning("This agent trained with action masks. Give act the mask, as mask=.")
            return
        obs[MASK] = np.empty((count, model.actions.options), bool)
        try:
            for i, row in enumerate(obs[MASK]):
                model.actions.write_mask(_mask_row(mask, i, count) if is_batch else mask, row)
        except BadValue as problem:
            raise ConfigError(f"The agent cannot act: {problem}. Correct the mask.") from None


def _is_list_of_dicts(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], Mapping)


def _columns(layout: ObservationLayout, observation: Any) -> tuple[list[Any], bool]:
    """Each field's values with a batch axis, and whether the user gave a batch."""
    if _is_list_of_dicts(observation) and isinstance(layout.space, gym.spaces.Dict):
        return [[field.read(each) for each in observation] for field in layout.fields], True
    pairs = [(field, field.read(observation)) for field in layout.fields]
    if not all(value.ndim and value.shape[1:] == field.shape for field, value in pairs):
        return [[value] for _, value in pairs], False
    if len({len(value) for _, value in pairs}) > 1:
        raise BadValue("the parts of the observation are batches of different lengths")
    return [value for _, value in pairs], True


def _mask_row(mask: Any, index: int, count: int) -> Any:
    if isinstance(mask, Mapping):
        return {key: _mask_row(part, index, count) for key, part in mask.items()}
    if isinstance(mask, tuple) and np.ndim(mask[0]) > 1:
        return tuple(_mask_row(part, index, count) for part in mask)
    if mask is None or np.ndim(mask[0]) == 0:  # one mask for the whole batch
        return mask
    if len(mask) != count:
        raise BadValue(f"there are {len(mask)} masks for {count} observations")
    return mask[index]


def model_of(agent: Agent) -> Model:
    return agent._model


def source_of(agent: Agent, env: source.EnvLike | None) -> source.EnvSource:
    """The environment that the user names, or else the agent's own where that is safe."""
    if env is not None:
        return source.resolve(env)
    return source.resolve_stored(agent._env) if isinstance(agent._env, str) else agent._env


def env_kwargs_for(
    agent: Agent, env: source.EnvSource, given: Mapping[str, Any] | None = None
) -> dict[str, Any]:
    """`given`, over the agent's own arguments unless they belong to another environment."""
    same = env.name.rpartition(":")[2] == agent._env_name.rpartition(":")[2]
    return {**(agent.config.env_kwargs if same else {}), **(given or {})}


def describe(model: Model, env_name: str) -> State:
    """What it takes to build this model again."""
    return {
        "env": env_name,
        "settings": to_stored(model.config),
        "observation_space": tree.to_json(model.observations.space),
        "action_space": tree.to_json(model.actions.space),
        "prestacked": model.observations.prestacked,
        "masked": model.masked,
    }


def read_agent(path: Path, encoder: Any = None) -> Agent:
    state = storage.read_state(path, "agent")
    try:
        config = Config(**state["settings"])
        if encoder is not None:
            config = config.replace(encoder=encoder)
        elif config.encoder not in BUILT_IN_ENCODERS:
            is_object = usercode.is_placeholder(config.encoder)
            why = "which a file cannot hold" if is_object else "code that trueppo will not import"
            raise ConfigError(
                f"{path} needs the encoder {config.encoder!r}, {why} by itself. If you trust "
                "it, name it with --encoder (encoder= in Python)."
            )
        space = tree.from_json(state["observation_space"])
        observations = ObservationLayout(space, config, state["prestacked"])
        actions = ActionLayout(tree.from_json(state["action_space"]), config)
        masked, env_name = bool(state["masked"]), str(state["env"])
    except Error:
        raise
    except (KeyError, TypeError, ValueError, AssertionError) as error:
        raise FileError(f"{path} is not a whole agent ({error!r}). Copy it again.") from None
    model = Model(observations, actions, config, masked)
    load_weights(model, state, path)
    return Agent(model, env_name)


def load_weights(model: Model, state: State, path: Path) -> None:
    try:
        model.load_state_dict(state)
    except (KeyError, ValueError, TypeError, AttributeError) as error:
        raise ConfigError(
            f"The agent in {path} does not fit this network: {error}. Use the spaces, encoder and "
            "network settings that it was trained with."
        ) from None
