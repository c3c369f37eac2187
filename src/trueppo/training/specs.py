"""From `Config`, the user's flat view, to what each package takes: settings, code and seeds."""

import copy
import dataclasses
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np

from trueppo.config import Config
from trueppo.config.settings import PARTS
from trueppo.envs.settings import EnvSettings
from trueppo.system import usercode

Spec = TypeVar("Spec")


class Streams(NamedTuple):
    """Independent random streams. Its place fixes a stream's numbers, so a new one goes last."""

    weights: np.random.SeedSequence
    envs: np.random.SeedSequence
    actions: np.random.SeedSequence
    minibatches: np.random.SeedSequence
    evaluation_envs: np.random.SeedSequence
    evaluation_actions: np.random.SeedSequence
    parts: np.random.SeedSequence
    pool: np.random.SeedSequence
    imitation: np.random.SeedSequence

    @classmethod
    def of(cls, seed: int | list[int] | None) -> Self:
        return cls(*np.random.SeedSequence(seed).spawn(len(cls._fields)))


def select(kind: type[Spec], config: Config, **instead: Any) -> Spec:
    """A dataclass whose fields are named as settings, filled from `config` and `instead`."""
    names = (field.name for field in dataclasses.fields(kind))  # type: ignore[arg-type]
    return kind(
        **{name: instead[name] if name in instead else getattr(config, name) for name in names}
    )


def env_settings(config: Config, **instead: Any) -> EnvSettings:
    layout = "flat" if config.encoder == "mlp" else config.image_layout
    holds_still = config.obs_statistics == "each_rollout" or not config.normalize_obs
    is_compiled = config.engine != "torch" and not obstacle_in(config)
    steps = instead.pop("planned_steps", min(config.steps, config.stop_at or config.steps))
    planned = {"collects_alone": holds_still and is_compiled, "first_env": 0, "state_width": 0}
    # Real hardware, which must not be replayed, must not be timed on random actions either.
    steps = steps if config.replay_on_resume else 0
    return select(
        EnvSettings, config, image_layout=layout, planned_steps=steps, **planned | instead
    )


def obstacle_in(config: Config) -> str | None:
    """A setting that the compiled engine cannot serve, whatever the environment."""
    memory = config.memory if config.memory in PARTS["memory"] else "your own"
    obstacles = {
        "the encoder is your own": config.encoder not in PARTS["encoder"],
        f"memory is {memory}": config.memory != "none",
        "there is a policy_loss": config.policy_loss is not None,
        "there is an extra_loss": config.extra_loss is not None,
        f"precision is {config.precision}": config.precision in ("bf16", "tf32"),
        "std_parameter is direct": config.std_parameter == "direct",
        "kl_steering is each_minibatch": config.kl_goal and config.kl_steering == "each_minibatch",
    }
    return next((reason for reason, holds in obstacles.items() if holds), None)


def imported_parts(config: Config, names: tuple[str, ...] = tuple(PARTS)) -> dict[str, Any]:
    """These settings, with the user's code in place of its name.

    A module is imported once in a process, so objects are copied: each run starts from their
    first state. Parts that share an object share its copy.
    """
    values = {name: getattr(config, name) for name in names}
    named = {k: v for k, v in values.items() if isinstance(v, str) and v not in PARTS[k]}
    return values | copy.deepcopy({k: usercode.import_object(v) for k, v in named.items()})
