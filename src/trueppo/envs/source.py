"""What the user named as the environment, and how to make one of it."""

import copy
import dataclasses
import functools
import inspect
import re
from collections.abc import Callable, Mapping
from typing import Any, cast

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec

from trueppo.envs.atari import games
from trueppo.envs.atari.env import AtariEnv
from trueppo.envs.players.table import is_game
from trueppo.envs.settings import EnvSettings
from trueppo.envs.vector.batched import Adapter, as_vector
from trueppo.errors import ConfigError, install_advice, suggest
from trueppo.system import usercode
from trueppo.system.fingerprints import fingerprint

EnvLike = str | Callable[..., Any] | gym.Env[Any, Any] | gym.vector.VectorEnv[Any, Any, Any] | Any

# Ids that are registered only once their package is imported.
_PLUGINS = {"MiniGrid-": "minigrid", "BabyAI-": "minigrid", "dm_control/": "shimmy"}
# Like a registered id, these name a library's own environments, and no code of a stranger's.
_PUBLISHED_GAME = re.compile(
    r"(pettingzoo\.(classic|butterfly|sisl|atari)|mpe2)(\.[a-z]\w*)+:(parallel_|raw_)?env"
)
_PRESETS = {".mujoco": "mujoco", ".classic_control": "classic", ".box2d.lunar": "classic"}


@dataclasses.dataclass(frozen=True)
class EnvSource:
    name: str  # as files record it
    short_name: str  # safe as a folder's name
    game: str | None = None
    # The spec itself is kept, since a worker cannot see what the user's script registered.
    spec: EnvSpec | None = None
    factory: Callable[..., Any] | None = None
    instance: Any = dataclasses.field(default=None, compare=False)  # that the factory copies
    vector: Any = None  # the user's batched simulator, as a Gymnasium vector environment
    players: int = 0  # of a PettingZoo environment
    made_with: dict[str, Any] | None = None  # the arguments, once `examined` has called the factory
    _first_made: list[Any] = dataclasses.field(default_factory=list, compare=False)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_first_made": []}

    def examined(self, env_kwargs: Mapping[str, Any]) -> "EnvSource":
        """Knowing what kind of environment its factory gives, which only a call can show.

        What that call makes is not wasted: `make` hands it out first.
        """
        is_known = self.made_with is not None and (
            self.vector is None or fingerprint(self.made_with) == fingerprint(dict(env_kwargs))
        )
        is_ready = self.instance is not None or (self.vector is not None and not self.factory)
        if is_known or is_ready or self.game or self.spec:
            return self
        factory = self.factory or usercode.import_object(self.name)
        if not callable(factory) or _is_single(factory):
            return self
        made = self._called(factory, dict(env_kwargs))
        if (vector := as_vector(made)) is not None:
            return dataclasses.replace(
                self, factory=factory, vector=vector, made_with=dict(env_kwargs)
            )
        players = _players(made, self.name) if is_game(made) else 0
        return dataclasses.replace(
            self, players=players, made_with=dict(env_kwargs), _first_made=[made]
        )

    def drop_first_made(self) -> None:
        while self._first_made:
            getattr(self._first_made.pop(), "close", lambda: None)()

    @property
    def entry_point(self) -> str:
        return str(self.spec.entry_point) if self.spec else ""

    @property
    def preset(self) -> str:
        """The preset that serves when none is named."""
        known = (v for k, v in _PRESETS.items() if f"gymnasium.envs{k}" in self.entry_point)
        return "atari" if self.game else "games" if self.players > 1 else next(known, "default")

    def fingerprint(self) -> str:
        """Of what its name leaves open: its code, or the arguments that it was registered with."""
        if self.spec:
            return fingerprint(
                [self.spec.entry_point, self.spec.kwargs, self.spec.max_episode_steps]
            )
        if self.vector is not None and self.factory:
            return fingerprint(self.factory)
        if isinstance(self.vector, Adapter):
            return fingerprint(type(self.vector.simulator))
        if (made := self.instance or self.vector) is not None:
            inner = getattr(made, "unwrapped", made)
            numbers = {k: v for k, v in vars(inner).items() if isinstance(v, int | float)}
            return fingerprint([made, inner, numbers if self.instance else None])
        return fingerprint(self.game or self.factory or usercode.import_object(self.name))

    def make(
        self, settings: EnvSettings, rendered: bool = False, **extra: Any
    ) -> gym.Env[Any, Any]:
        """`rendered` asks for RGB pictures, where the environment takes a `render_mode`."""
        kwargs = {**settings.env_kwargs, **extra}
        _refuse_lost(kwargs)
        if self.game:
            if settings.env_kwargs:
                raise ConfigError(
                    "An Atari game takes no env_kwargs. Use settings such as frame_skip, "
                    "sticky_actions and full_action_space."
                )
            return AtariEnv(games.rom_id(self.game), settings, **kwargs)
        drawing = {"render_mode": "rgb_array"} if rendered else {}
        if self.spec:
            return self._make_registered(self.spec, settings, kwargs | drawing)
        factory = self.factory or usercode.import_object(self.name)
        if rendered and _misfit(factory, kwargs | drawing) is None:
            kwargs |= drawing
        if self._first_made and fingerprint(kwargs) == fingerprint(self.made_with):
            env = self._first_made.pop()
        else:
            self.drop_first_made()
            env = self._called(factory, kwargs)
        if not (is_game(env) if self.players else isinstance(env, gym.Env)):
            raise ConfigError(
                f"Environment 0: {self.name} gave a {type(env).__name__}, not a gymnasium.Env. "
                "Derive it from gymnasium.Env, or from one of PettingZoo's classes."
            )
        return cast(gym.Env[Any, Any], env)

    def _called(self, factory: Callable[..., Any], kwargs: dict[str, Any]) -> Any:
        _refuse_lost(kwargs)
        if misfit := _misfit(factory, kwargs):
            raise ConfigError(f"Cannot call {self.name}: {misfit}. Correct env_kwargs.")
        return factory(**kwargs)

    def _make_registered(
        self, spec: EnvSpec, settings: EnvSettings, kwargs: dict[str, Any]
    ) -> gym.Env[Any, Any]:
        # Our own checks name the environment and field, and cost less than Gymnasium's.
        options = {"max_episode_steps": settings.max_episode_steps, "disable_env_checker": True}
        try:
            return gym.make(dataclasses.replace(spec, order_enforce=False), **{**options, **kwargs})
        except (gym.error.DependencyNotInstalled, ImportError) as error:
            if not self.entry_point.startswith("gymnasium."):
                raise
            cure = install_advice("mujoco") if "MuJoCo is not" in str(error) else ""
            raise ConfigError(f"{self.name} cannot be made: {error} {cure}".strip()) from None
        except TypeError as error:
            if not (match := re.search(r"unexpected keyword argument '(\w+)'", str(error))):
                raise
            if match[1] not in kwargs:
                raise
            raise ConfigError(
                f"{self.name} takes no argument {match[1]!r}. Correct env_kwargs."
            ) from None


def resolve(env: EnvLike | EnvSource) -> EnvSource:
    if isinstance(env, EnvSource):
        return env
    if isinstance(env, str):
        return _resolve_name(env.strip())
    if (vector := as_vector(env)) is not None:
        return EnvSource(usercode.placeholder(env), type(env).__name__, vector=vector)
    if is_game(env):
        name = usercode.placeholder(getattr(env, "unwrapped", env))
        copies = functools.partial(copy.deepcopy, env)
        players = _players(env, name)
        return EnvSource(name, _file_safe(name), factory=copies, instance=env, players=players)
    if isinstance(env, gym.Env):
        name = usercode.placeholder(env.unwrapped)
        if isinstance(env.unwrapped, gym.utils.EzPickle):
            raise ConfigError(
                f"A copy of this {name.strip('<>')} would silently lose its state. Hand in its "
                "id, or a factory such as `lambda: gym.make(...)`."
            )
        return EnvSource(name, _file_safe(name), factory=lambda: copy.deepcopy(env), instance=env)
    if callable(env):
        name = usercode.placeholder(env)
        return EnvSource(name, _file_safe(name), factory=env)
    raise ConfigError(
        f"The environment is a {type(env).__name__}. Give a Gymnasium id, an Atari game, a "
        "factory, or a Gymnasium vector environment."
    )


def resolve_stored(name: str, *, trusted: bool = False) -> EnvSource:
    """Resolve a name that a file holds. Unless `trusted`, one that would import code is refused."""
    if usercode.is_placeholder(name):
        raise ConfigError(
            f"The environment was the Python object {name}, which a file cannot hold. Hand it in "
            "again with env=, or name it with --env file.py:Name."
        )
    if usercode.names_code(name) and not (trusted or _PUBLISHED_GAME.fullmatch(name)):
        raise ConfigError(
            f"The environment is {name!r}, and trueppo imports no code that a file names. If you "
            "trust it, name it yourself with --env (as ENV for train, as env= in Python)."
        )
    return resolve(name)


def _resolve_name(name: str) -> EnvSource:
    module, _, last = name.rpartition(":")
    if module.endswith(".py") or name.endswith(".py"):
        usercode.import_object(name)
        return EnvSource(usercode.absolute(name), _file_safe(last))
    if module and last.isidentifier() and hasattr(usercode.import_module(module), last):
        return EnvSource(name, _file_safe(short_name_of(name)))
    env_id = last
    if package := module or next((v for k, v in _PLUGINS.items() if env_id.startswith(k)), ""):
        usercode.import_module(package)  # which registers its ids
    known = {k: spec for k, spec in gym.registry.items() if "ale_py" not in str(spec.entry_point)}
    versions = (spec for key, spec in known.items() if re.sub(r"-v\d+$", "", key) == env_id)
    if spec := known.get(env_id) or max(versions, key=lambda spec: spec.version or 0, default=None):
        return EnvSource(f"{module}:{spec.id}".lstrip(":"), _file_safe(spec.id), spec=spec)
    if game := games.find_game(name):
        return EnvSource(game, game, game=game)
    nearest = games.nearest_game(env_id) or suggest(env_id, [*known, *games.human_and_random()])
    raise ConfigError(
        f"There is no environment {name!r}. {nearest} Name your own as path/to/file.py:Name or "
        "module:Id-v0."
    )


def short_name_of(name: str) -> str:
    """All of PettingZoo's factories are called alike, so there the module tells them apart."""
    module, _, last = name.rpartition(":")
    return module.rpartition(".")[2] if module.startswith(("pettingzoo.", "mpe2.")) else last


def _players(game: Any, name: str) -> int:
    if not (count := len(getattr(game, "possible_agents", ()))):
        raise ConfigError(f"{name} has no possible_agents. List every player that may ever join.")
    return count


def _is_single(factory: Any) -> bool:
    """Whether it is surely the class of one environment. Isaac Lab's are `gym.Env`s too."""
    if not (inspect.isclass(factory) and issubclass(factory, gym.Env)):
        return False
    return "num_envs" not in (*dir(factory), *inspect.signature(factory).parameters)


def _refuse_lost(kwargs: Mapping[str, Any]) -> None:
    for key, value in kwargs.items():
        if isinstance(value, str) and value == usercode.LOST_ARGUMENT:
            raise ConfigError(
                f"env_kwargs[{key!r}] was a Python object, which a file cannot hold. Hand "
                "in env_kwargs again."
            )


def _misfit(factory: Any, kwargs: dict[str, Any]) -> str | None:
    try:
        inspect.signature(factory).bind(**kwargs)
    except TypeError as error:
        return str(error)
    except ValueError:  # it has no signature to read
        pass
    return None


def _file_safe(name: str) -> str:
    return re.sub(r"[^\w.-]+", "-", name).strip("-.") or "env"
