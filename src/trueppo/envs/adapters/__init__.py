"""Other libraries' batched simulators. Each has one adapter, which states its contract."""

from typing import Any

from trueppo.envs.adapters.base import Adapter, innermost
from trueppo.envs.adapters.envpool import EnvPool
from trueppo.envs.adapters.gymnasium_vectors import GymnasiumVector
from trueppo.envs.adapters.isaac import BatchedClass
from trueppo.envs.adapters.maniskill import ManiSkill, is_unbatched
from trueppo.envs.adapters.rsl_rl import RslRl
from trueppo.envs.adapters.sb3 import Sb3
from trueppo.envs.adapters.supersuit import SuperSuit

__all__ = ["ADAPTERS", "Adapter", "adapted", "innermost", "is_batched"]

# The first that takes an object serves it, so a library comes before the interface that it extends.
ADAPTERS: tuple[type[Adapter], ...] = (
    EnvPool,
    ManiSkill,
    SuperSuit,
    GymnasiumVector,
    Sb3,
    RslRl,
    BatchedClass,
)


def _kind_of(env: Any) -> type[Adapter] | None:
    if isinstance(env, type) or is_unbatched(env):
        return None
    return next((kind for kind in ADAPTERS if kind.takes(env)), None)


def is_batched(env: Any) -> bool:
    return _kind_of(env) is not None


def adapted(env: Any) -> Adapter | None:
    """None for what is no batched simulator."""
    kind = _kind_of(env)
    return kind(env) if kind else None
