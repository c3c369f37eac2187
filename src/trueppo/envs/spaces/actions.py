"""The policy's flat actions become actions inside the environment's space.

A flat action has `discrete` indices from 0, one for each choice in the space, and `continuous`
numbers as the policy sampled them. A mask has one flag for each option of each choice.
"""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from trueppo.config import Config
from trueppo.envs.spaces import tree
from trueppo.envs.spaces.observations import Arrays, BadValue
from trueppo.errors import ConfigError

DISCRETE = "discrete"
CONTINUOUS = "continuous"

_MOST_CATEGORIES = 32  # an integer Box with more values than this is rounded from a continuous one
UNBOUNDED = 1e15  # authors write float32's maximum for "no bound"


@dataclasses.dataclass
class Part:
    """One leaf of the action space."""

    path: tree.Path
    space: Any
    key: str
    columns: slice
    first: np.ndarray = dataclasses.field(init=False)  # if discrete: the value of index 0
    low: np.ndarray = dataclasses.field(init=False)  # the rest if continuous
    high: np.ndarray = dataclasses.field(init=False)
    centre: np.ndarray = dataclasses.field(init=False)
    scale: np.ndarray | None = None


class ActionLayout:
    def __init__(self, space: Space[Any], config: Config) -> None:
        self.space = space
        self.distribution = config.distribution
        self.parts: list[Part] = []
        self.counts: list[int] = []  # options of each discrete choice
        self.continuous = 0
        for path, leaf in tree.leaves(space):
            if not isinstance(leaf, tree.ARRAY_SPACES):
                cure = "Use Box, Discrete, MultiDiscrete or MultiBinary, in a Dict or Tuple."
                raise tree.unsupported("action", path, leaf, cure)
            size = math.prod(leaf.shape or ())
            if _is_discrete(leaf):
                part = Part(path, leaf, DISCRETE, slice(len(self.counts), len(self.counts) + size))
                part.first, counts = tree.categories(leaf)
                self.counts += counts.tolist()
            else:
                part = Part(path, leaf, CONTINUOUS, slice(self.continuous, self.continuous + size))
                self._set_range(part, config.scale_actions)
                self.continuous += size
            self.parts.append(part)
        if not self.counts and not self.continuous:
            raise ConfigError("The action space is empty. Give the agent something to choose.")
        self.options = sum(self.counts)
        self.edges = np.cumsum([0, *self.counts])
        self._nested = isinstance(space, spaces.Dict | spaces.Tuple)
        # The two commonest spaces skip the general path, which costs as much as a cheap step.
        self._plain_choice = space == spaces.Discrete(max(self.options, 1))
        self._plain_bounds = None
        if isinstance(space, spaces.Box) and space.dtype == np.float32 and len(space.shape) == 1:
            part = self.parts[0]
            if part.scale is None or (self.distribution == "gaussian" and _is_unit(part)):
                self._plain_bounds = (part.low.astype(np.float32), part.high.astype(np.float32))

    def _set_range(self, part: Part, scale_actions: bool) -> None:
        space, integer = part.space, part.space.dtype.kind != "f"
        most = 2.0**53 if integer else float(np.finfo(space.dtype).max)
        low, high = (np.ravel(end).astype(np.float64) for end in (space.low, space.high))
        part.low, part.high = np.clip(low, -most, most), np.clip(high, -most, most)
        bounded = (low > -UNBOUNDED) & (high < UNBOUNDED)
        if self.distribution != "gaussian" and not bounded.all():
            raise ConfigError(
                f"distribution {self.distribution} needs bounds, and action "
                f"{tree.dotted(part.path, 'space')} has none. Bound it, or use gaussian."
            )
        if scale_actions or integer or self.distribution != "gaussian":
            low, high = np.where(bounded, low, -1), np.where(bounded, high, 1)
            part.centre = np.clip((low + high) / 2, part.low, part.high)
            part.scale = (high - low) / 2

    def shapes(self) -> dict[str, tuple[tuple[int, ...], Any]]:
        return {
            DISCRETE: ((len(self.counts),), np.int64),
            CONTINUOUS: ((self.continuous,), np.float32),
        }

    def unclipped(self, part: Part, actions: Arrays) -> np.ndarray:
        """A part's values in the environment's units."""
        values = actions[part.key][:, part.columns]
        if part.key == DISCRETE:
            return values + part.first  # type: ignore[no-any-return]
        if self.distribution == "squashed":
            values = np.tanh(values)
        elif self.distribution == "beta":
            values = 2 * values - 1
        return values if part.scale is None else part.centre + part.scale * values

    def _decode_part(self, part: Part, actions: Arrays) -> np.ndarray:
        values, space = self.unclipped(part, actions), part.space
        if part.key == CONTINUOUS:
            values = np.minimum(np.maximum(values, part.low), part.high)
            if space.dtype.kind != "f":
                values = np.rint(values)
        return values.astype(space.dtype, copy=False).reshape(len(values), *space.shape)

    def decode_batch(self, actions: Arrays) -> Any:
        """New arrays with a batch axis, in the space's structure."""
        return tree.nest(self.space, (self._decode_part(part, actions) for part in self.parts))

    def decode(self, actions: Arrays) -> list[Any]:
        """One new action for each environment."""
        if self._plain_choice:
            return list(actions[DISCRETE].flat)
        if self._plain_bounds is not None:
            (low, high), rows = self._plain_bounds, actions[CONTINUOUS]
            return [np.minimum(np.maximum(rows[i], low), high) for i in range(len(rows))]
        if not self._nested:
            return self._rows(self.parts[0], actions)
        columns = [self._rows(part, actions) for part in self.parts]
        return [tree.nest(self.space, iter(row)) for row in zip(*columns, strict=True)]

    def _rows(self, part: Part, actions: Arrays) -> list[Any]:
        batch = self._decode_part(part, actions)
        if batch.ndim == 1 and isinstance(part.space, spaces.Box):
            return [batch[i, ...] for i in range(len(batch))]  # a scalar Box holds arrays
        return [batch[i] for i in range(len(batch))]

    def write_mask(self, mask: Any, row: np.ndarray) -> None:
        """Copy a mask, flat or nested as the space is, into `row`."""
        try:
            flags = self._flatten_mask(mask)
        except (KeyError, TypeError, ValueError):
            raise BadValue(f"action_mask is {mask!r:.60}, not an array of flags") from None
        if flags.size != self.options:
            raise BadValue(
                f"action_mask has {flags.size} flags, but the action space has {self.options} "
                "discrete options"
            )
        row[:] = flags
        if flags.dtype != bool and (row != flags).any():
            raise BadValue(f"action_mask is {flags!s:.60}, but may hold only 0 and 1")
        if not np.logical_or.reduceat(row, self.edges[:-1]).all():
            raise BadValue("action_mask allows no legal action")

    def _flatten_mask(self, mask: Any) -> np.ndarray:
        if isinstance(mask, Mapping):
            return np.concatenate([self._part_mask(part, mask) for part in self.parts])
        if isinstance(mask, tuple | list) and any(np.ndim(m) or m is None for m in mask[:1]):
            return np.concatenate([self._flatten_mask(m) for m in mask if m is not None])
        return np.ravel(mask)

    def _part_mask(self, part: Part, mask: Mapping[str, Any]) -> np.ndarray:
        try:
            flags = tree.pick(mask, part.path)
        except KeyError:
            flags = None
        if flags is None or part.key == CONTINUOUS:
            return np.ones(sum(self.counts[part.columns]) if part.key == DISCRETE else 0, bool)
        return self._flatten_mask(flags)


def _is_unit(part: Part) -> bool:
    return bool(np.all(part.scale == 1) and np.all(part.centre == 0))


def _is_discrete(space: Any) -> bool:
    if not isinstance(space, spaces.Box):
        return True
    if space.dtype is None or space.dtype.kind == "f":
        return False
    return bool((space.high.astype(float) - space.low.astype(float) < _MOST_CATEGORIES).all())
