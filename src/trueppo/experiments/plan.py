"""From environments, settings and variants to a list of trials."""

import dataclasses
import itertools
import math
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from trueppo.config import Config
from trueppo.config.settings import overlay, respelt, to_stored
from trueppo.envs.atari import games
from trueppo.envs.source import EnvLike, EnvSource, resolve
from trueppo.errors import ConfigError
from trueppo.runs import folder, recipe
from trueppo.training.start import Start, configured, examined

SUITES = {
    "atari57": tuple(games.human_and_random()),
    # Aitchison et al. 2022, arXiv:2210.02019
    "atari5": ("BattleZone", "DoubleDunk", "NameThisGame", "Phoenix", "Qbert"),
    "mujoco": ("HalfCheetah-v4", "Hopper-v4", "Walker2d-v4"),  # those with published figures
    "classic": ("CartPole-v1", "Acrobot-v1", "Pendulum-v1", "LunarLander-v3"),
}
_MOST_TRIALS = 10_000
# These may differ between a trial's start and its resume without making it another method.
ANYWHERE = ("device", "threads", "workers", "worker_timeout_s")


@dataclasses.dataclass(frozen=True)
class Trial:
    name: str  # its folder within the experiment: method/env/number
    env: EnvSource  # not its name, which the trial's process may not know
    config: Config
    init_from: Start | None

    @property
    def total_steps(self) -> int:
        return min(self.config.iterations * self.config.batch_size, self.config.stop_at or 2**63)


FollowUp = Callable[[Trial], list[Trial]]  # told of a trial that has ended, it names more to run


def plan(
    out: Path,
    envs: Sequence[EnvLike],
    trials: int,
    methods: Mapping[str, Mapping[str, Any]],
    preset: str | None,
    init_from: Start | None,
) -> list[Trial]:
    """In every method and environment, the trials' seeds count up from `seed`, or from 1."""
    sources = _sources(envs)
    count = trials * len(methods) * len(sources)
    if not 1 <= count <= _MOST_TRIALS:
        raise ConfigError(
            f"This experiment has {count:,} trials. Ask for between 1 and {_MOST_TRIALS:,}."
        )
    planned = []
    for (method, settings), source in itertools.product(methods.items(), sources):
        source = knowing_games(source, settings)
        config = configured(source, preset, settings, init_from)
        first = 1 if config.seed is None else config.seed
        name = f"{method}/{source.short_name}"
        _refuse_mixing(out / name, source, config, first, init_from)
        for k in range(trials):
            planned.append(
                Trial(f"{name}/{k + 1}", source, config.replace(seed=first + k), init_from)
            )
    # Every first trial before any second one, so that an early report already covers everything.
    return sorted(planned, key=lambda trial: int(trial.name.rpartition("/")[2]))


def knowing_games(source: EnvSource, settings: Mapping[str, Any]) -> EnvSource:
    """A game has a preset of its own. No other environment is built outside its trial."""
    if "pettingzoo" not in sys.modules:
        return source
    (known := examined(source, settings)).drop_first_made()
    return known if known.players else source


def methods(
    method: str, settings: Mapping[str, Any], vary: Mapping[str, Sequence[Any]]
) -> dict[str, dict[str, Any]]:
    """Each method's name and settings: one for every combination of the varied values."""
    varied = respelt(vary)
    for name, values in varied.items():
        if isinstance(values, str) or not isinstance(values, Sequence) or not values:
            raise ConfigError(f"{name} is varied over {values!r}. Give a list of values.")
    if math.prod(map(len, varied.values())) > _MOST_TRIALS:
        raise ConfigError(f"The grid has over {_MOST_TRIALS:,} methods. Vary fewer values.")
    by_name = {}
    for values in itertools.product(*varied.values()):
        chosen = dict(zip(varied, values, strict=True))
        labels = (f"{name}={_label(value)}" for name, value in chosen.items())
        name = ",".join([method, *labels])
        if name in by_name:
            raise ConfigError(f"Two variants would both be called {name}. Give each value once.")
        if not method.strip(". ") or re.search(r"[/\\\x00-\x1f]", name) or len(name.encode()) > 200:
            raise ConfigError(
                f"The method {name!r:.80} cannot be a folder's name. Keep it short, with no slash."
            )
        by_name[name] = overlay(overlay({}, settings), chosen)
    return by_name


def _label(value: Any) -> str:
    return re.sub(r"[^\w.+-]+", "-", "off" if value is None else str(value)).strip("-")


def _sources(envs: Sequence[EnvLike]) -> list[EnvSource]:
    named = (SUITES.get(env.lower(), [env]) if isinstance(env, str) else [env] for env in envs)
    by_name: dict[str, EnvSource] = {}
    for source in map(resolve, itertools.chain.from_iterable(named)):
        if source.vector is not None:
            raise ConfigError("Trials cannot share one vector environment. Hand in a factory.")
        if by_name.setdefault(source.short_name, source) != source:
            raise ConfigError(
                f"Two environments are both called {source.short_name}. Rename one of them."
            )
    return list(by_name.values())


def _refuse_mixing(
    path: Path, source: EnvSource, config: Config, first_seed: int, start: Start | None
) -> None:
    """One method holds one recipe."""
    trials = sorted(path.glob(f"*/{folder.INFO}"))
    checksums = recipe.checksums(source, config) if trials else {}
    for trial in (file.parent for file in trials):
        (env_name, stored), info = folder.read_config(trial), folder.read_info(trial)
        seed = first_seed + int(trial.name) - 1 if trial.name.isdecimal() else stored.seed
        theirs = {"env": env_name, **to_stored(stored), "init_from": info.get("init_from") or "off"}
        ours = {"env": source.name, **to_stored(config.replace(seed=seed))}
        ours["init_from"] = start.name if start else "off"
        for name, then in info.get("checksums", {}).items():
            now = start and start.checksum if name == "init_from" else checksums.get(name)
            if name == "init_from" and now == then:  # the same weights, wherever they lie now
                ours[name] = theirs[name]
            # Code may be mended for a trial that has not finished. Its resume records that.
            elif now and now != then and (name == "init_from" or info.get("status") == "done"):
                theirs[name], ours[name] = f"{theirs[name]} ({then})", f"{ours[name]} ({now})"
        for name in ours:
            if name not in ANYWHERE and ours[name] != theirs[name]:
                raise ConfigError(
                    f"{trial} ran with {name} {theirs[name]}, and now it is {ours[name]}. One "
                    "method cannot hold both: give another --method or --out."
                )
