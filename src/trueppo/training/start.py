"""A new run's settings, and the agent that it starts from, if any."""

import dataclasses
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from trueppo.config import Config
from trueppo.config.settings import NETWORK_PARTS, OF_THE_WEIGHTS, PARTS, checked, overlay, respelt
from trueppo.envs.source import EnvLike, EnvSource, resolve
from trueppo.envs.vector.batched import has_privileged_group
from trueppo.errors import ConfigError, FileError
from trueppo.system import storage
from trueppo.system.fingerprints import fingerprint
from trueppo.system.storage import State
from trueppo.training.team import Team

AGENT_FILE = "agent.safetensors"
_OF_THE_NETWORK = ("hidden_sizes", "activation", "layer_norm", "count_scale")
_LARGE_BATCH = 128  # copies, from which `default` takes shorter rollouts, and at least 100


@dataclasses.dataclass(frozen=True)
class Start:
    """What `init_from` names, read once, so that a later change to its file changes nothing."""

    name: str  # its path, or a placeholder for an `Agent`
    state: State  # as in an agent file
    config: Config

    @property
    def checksum(self) -> str:
        return fingerprint(self.state.get("policies") or self.state["network"])


def agent_file(path: str | os.PathLike[str]) -> Path:
    path = Path(path).expanduser()
    return path / AGENT_FILE if path.is_dir() else path


def read_start(init_from: Any) -> Start | None:
    if init_from is None or isinstance(init_from, Start):
        return init_from
    if not isinstance(init_from, str | os.PathLike):
        from trueppo.training.agent import Agent, state_of_agent  # with torch, which a path spares
        from trueppo.training.games.agents import Agents, state_of_agents

        if isinstance(init_from, Agents):
            return Start("<Agent>", state_of_agents(init_from), init_from.config)
        if not isinstance(init_from, Agent):
            raise ConfigError(f"init_from is {init_from!r:.60}. Give an Agent, or a path to one.")
        return Start("<Agent>", state_of_agent(init_from), init_from.config)
    state = storage.read_state(path := agent_file(init_from).resolve(), "agent")
    needed = {"env", "settings", "network", "observation_space", "action_space"}
    if not all(needed <= one.keys() for one in state.get("policies", {"": state}).values()):
        raise FileError(f"{path} is not a whole agent. Copy it again.")
    return Start(str(path), state, Config(**state["settings"]))


def examined(env: EnvLike | EnvSource, settings: Mapping[str, Any]) -> EnvSource:
    """The source of `env`, knowing what its factory gives under these settings."""
    return resolve(env).examined(checked("env_kwargs", respelt(settings).get("env_kwargs", {})))


def fitted_to(start: Start | None, config: Config) -> Config:
    """Preset `default` has had another network. Left as it is, it takes that of the agent."""
    if start is None or start.config.layer_norm or not config.layer_norm:
        return config
    default = Config.from_preset("default")
    theirs = {name: getattr(start.config, name) for name in _OF_THE_NETWORK}
    is_left = (
        getattr(config, name) in (getattr(default, name), old) for name, old in theirs.items()
    )
    return config.replace(**theirs) if all(is_left) else config


def configured(
    source: EnvSource, preset: str | None, settings: Mapping[str, Any], start: Start | None = None
) -> Config:
    """Later wins: the preset, what the starting agent's weights need, the user's settings."""
    inherited, settings = {}, respelt(settings)
    if start is not None:
        inherited = {name: getattr(start.config, name) for name in OF_THE_WEIGHTS}
        for name in set(NETWORK_PARTS) - settings.keys():
            if start.name != "<Agent>" and inherited[name] not in PARTS[name]:
                raise ConfigError(
                    f"{start.name} needs the {name} {inherited[name]!r}, and trueppo imports no "
                    f"code that a file names. If you trust it, name it with --{name} ({name}=)."
                )
    if source.vector is not None:
        settings["num_envs"] = count = source.vector.num_envs * Team.launched().size
        if has_privileged_group(source.vector):
            inherited = {"critic_only_keys": ("critic",)} | inherited
        if count >= _LARGE_BATCH and (preset or source.preset) == "default":
            length = checked("rollout_steps", settings.get("rollout_steps", 16))
            inherited |= {"rollout_steps": length, "steps": max(500_000, 100 * count * length)}
            inherited |= {"num_minibatches": min(max(4, count * length // 2048), 32)}
            # So many copies average out the noise of a longer look ahead, and of a larger step.
            inherited |= {"gae_lambda": 0.95, "epochs": 4, "learning_rate": 1.5e-3}
        if preset == "robotics":  # rsl_rl counts iterations, whatever the batch
            length = checked("rollout_steps", settings.get("rollout_steps", 24))
            inherited |= {"steps": 1500 * count * length}
    return Config.from_preset(preset or source.preset, **overlay(inherited, settings))
