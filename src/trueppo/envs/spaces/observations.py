"""Any observation becomes a flat dict of arrays.

Every leaf that is no image is laid side by side under the key `vector`, as float32 with discrete
values one-hot; what only the critic sees comes last. Each image has a key of its own, is
channels-last, and stays uint8 if it was.
"""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from trueppo.config import Config
from trueppo.envs.spaces import tree
from trueppo.errors import ConfigError, suggest

VECTOR = "vector"
MASK = "mask"
Arrays = dict[str, np.ndarray]

_SMALLEST_IMAGE = 7
_WIDEST_VECTOR = 1_000_000


class BadValue(Exception):
    """What is wrong with a value. The caller adds where it came from."""


@dataclasses.dataclass
class Field:
    """One leaf of the observation space."""

    path: tree.Path
    space: Any
    critic_only: bool
    image_axes: tuple[int, ...] | None  # the transposition to height, width, channels
    columns: slice = dataclasses.field(init=False)  # in the vector, over all stacked frames

    def __post_init__(self) -> None:
        self.name = tree.dotted(self.path, "obs")
        self.label = f"observation {self.name!r}" if self.path else "observation"
        self.shape: tuple[int, ...] = self.space.shape
        self.is_box = isinstance(self.space, spaces.Box) and self.space.dtype != bool
        self.one_hot = isinstance(self.space, spaces.Discrete | spaces.MultiDiscrete)
        self.key = VECTOR if self.image_axes is None else f"image/{self.name}"
        self.frame_shape: tuple[int, ...] = (math.prod(self.shape),)
        if self.image_axes is not None:
            height, width, *channels = (self.shape[axis] for axis in self.image_axes)
            self.frame_shape = (height, width, math.prod(channels))
        elif self.one_hot:
            self.first, self.counts = tree.categories(self.space)
            self.offsets = np.cumsum(self.counts) - self.counts
            self.frame_shape = (int(self.counts.sum()),)

    def read(self, obs: Any) -> np.ndarray:
        try:
            value = np.asarray(tree.pick(obs, self.path))
        except (KeyError, IndexError, TypeError, ValueError):
            raise BadValue(f"{self.label} is missing, or is no array") from None
        if value.dtype.kind not in "biuf":
            raise BadValue(f"{self.label} is {tree.pick(obs, self.path)!r:.60}, not numbers")
        return value

    def encode(self, value: np.ndarray, frame: np.ndarray) -> None:
        # A lone number is as unambiguous in an array of one as it is bare.
        if value.shape != self.shape and not value.size == math.prod(self.shape) == 1:
            raise BadValue(f"{self.label} has shape {value.shape}, but its space has {self.shape}")
        if self.image_axes is not None:
            if frame.dtype == np.uint8 != value.dtype and not (value == value // 1 % 256).all():
                raise BadValue(f"{self.label} has values that its uint8 space cannot hold")
            frame[...] = value.transpose(self.image_axes).reshape(self.frame_shape)
        elif self.one_hot:
            index = value.ravel() - self.first
            if not ((index >= 0) & (index < self.counts)).all():
                raise BadValue(f"{self.label} is {value}, outside its space {self.space}")
            frame[...] = 0
            frame[self.offsets + index.astype(np.int64)] = 1
        else:
            frame[...] = value.ravel()


class ObservationLayout:
    """Where each leaf of an observation goes. `prestacked` observations are Atari's."""

    def __init__(self, space: Space[Any], config: Config, prestacked: bool) -> None:
        self.space = space
        self.prestacked = prestacked
        self.stack = 1 if prestacked else config.frame_stack
        self.repeat_padding = config.stack_padding == "repeat"
        self.notes: list[str] = []
        self.fields = self._find_fields(config)
        self.images = [field for field in self.fields if field.key != VECTOR]
        self.vectors = [field for field in self.fields if field.key == VECTOR]

        self.width = self.actor_width = 0
        for field in sorted(self.vectors, key=lambda field: field.critic_only):
            field.columns = slice(self.width, self.width + field.frame_shape[0] * self.stack)
            self.width = field.columns.stop
            if not field.critic_only:
                self.actor_width = self.width
        if self.width > _WIDEST_VECTOR:
            raise ConfigError(
                f"The observation is {self.width:,} numbers wide with discrete values one-hot, "
                f"past the limit of {_WIDEST_VECTOR:,}. Declare large counts as a Box."
            )
        plain = self.stack == 1 and isinstance(space, spaces.Box) and len(space.shape) == 1
        self._plain_shape = space.shape if plain and self.width <= 128 else None

    def _find_fields(self, config: Config) -> list[Field]:
        found = list(tree.leaves(self.space))
        names = {tree.dotted(path[: i + 1], "") for path, _ in found for i in range(len(path))}
        for key in (*config.ignore_keys, *config.critic_only_keys):
            if key not in names:
                raise ConfigError(f"The observation has no key {key!r}. {suggest(key, names)}")

        def among(path: tree.Path, keys: tuple[str, ...]) -> bool:
            return any(f"{tree.dotted(path, '')}.".startswith(f"{key}.") for key in keys)

        fields = []
        for path, space in found:
            name = tree.dotted(path, "obs")
            if among(path, config.ignore_keys):
                continue
            if path and (isinstance(space, spaces.Text) or type(space).__name__ == "MissionSpace"):
                self.notes.append(
                    f"Observation {name!r} is text, and is ignored. "
                    f"--ignore-keys {name} says the same without this note."
                )
            elif not isinstance(space, tree.ARRAY_SPACES):
                cure = f"Leave it out with --ignore-keys {name}, or pad" if path else "Pad"
                raise tree.unsupported("observation", path, space, f"{cure} it into a Box.")
            elif math.prod(space.shape or ()):
                axes = self._image_axes(name, space, config)
                fields.append(Field(path, space, among(path, config.critic_only_keys), axes))
        if all(field.critic_only for field in fields):
            raise ConfigError(
                "The policy is left with nothing to observe. Name fewer ignore_keys or "
                "critic_only_keys."
            )
        return fields

    def _image_axes(self, name: str, space: Any, config: Config) -> tuple[int, ...] | None:
        shape, layout = space.shape, config.image_layout
        if not isinstance(space, spaces.Box) or not 2 <= len(shape) <= 4:
            return None
        if layout == "flat" or config.encoder == "mlp":
            return None
        guessed = layout == "auto" and not self.prestacked
        channels = shape[-3:]
        first = layout == "channels_first" or (guessed and channels[0] < channels[-1])
        if len(shape) == 2:
            axes, reading = (0, 1), "a one-channel image"
        elif len(shape) == 3:
            axes = (1, 2, 0) if first else (0, 1, 2)  # type: ignore[assignment]
            reading = f"a channels-{'first' if first else 'last'} image"
        else:
            axes = (2, 3, 0, 1) if first else (1, 2, 0, 3)  # type: ignore[assignment]
            reading = f"a stack of channels-{'first' if first else 'last'} images"
        if min(shape[axes[0]], shape[axes[1]]) < _SMALLEST_IMAGE:
            return None
        if not guessed:
            return axes
        is_image = len(shape) > 2 or (space.low.min() >= 0 and space.high.max() <= 255)
        self.notes.append(
            f"Observation {name!r} {shape} is taken as {reading if is_image else 'a matrix'}. "
            "--image-layout channels_first, channels_last or flat overrides that."
        )
        return axes if is_image else None

    def shapes(self) -> dict[str, tuple[tuple[int, ...], Any]]:
        """The shape and dtype under each key, for one environment."""
        shapes: dict[str, tuple[tuple[int, ...], Any]] = {VECTOR: ((self.width,), np.float32)}
        for field in self.images:
            height, width, channels = field.frame_shape
            dtype = np.uint8 if field.space.dtype == np.uint8 else np.float32
            shapes[field.key] = ((height, width, channels * self.stack), dtype)
        return shapes

    def write(self, obs: Any, row: Mapping[str, np.ndarray], new_episode: bool) -> None:
        """Copy one observation into `row`, on top of the frames that are stacked there."""
        if type(obs) is np.ndarray and obs.shape == self._plain_shape and obs.dtype.kind == "f":
            vector = row[VECTOR]
            vector[...] = obs
            if math.isfinite(sum(vector.tolist())):  # on a short vector, far quicker than NumPy
                return
        else:
            for field in self.fields:
                self.write_field(field, field.read(obs), row, new_episode)
        self.check_finite(row)

    def write_field(
        self, field: Field, value: np.ndarray, row: Mapping[str, np.ndarray], new_episode: bool
    ) -> None:
        frames, size = self.frames(field, row), field.frame_shape[-1]
        if self.stack > 1 and not new_episode:
            frames[..., :-size] = frames[..., size:]
        field.encode(value, frames[..., -size:])
        if self.stack > 1 and new_episode:
            padding = np.tile(frames[..., -size:], self.stack - 1) if self.repeat_padding else 0
            frames[..., :-size] = padding

    def check_finite(self, row: Mapping[str, np.ndarray]) -> None:
        for field in self.fields:
            frames = self.frames(field, row)
            if frames.dtype != np.uint8 and not np.isfinite(frames).all():
                kind = "NaN" if np.isnan(frames).any() else "infinity"
                raise BadValue(f"{field.label} holds {kind}")

    @staticmethod
    def frames(field: Field, arrays: Mapping[str, Any]) -> Any:
        """The part of `arrays` that holds this field's stacked frames."""
        return arrays[VECTOR][..., field.columns] if field.key == VECTOR else arrays[field.key]
