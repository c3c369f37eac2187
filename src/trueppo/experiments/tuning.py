"""`tune`: from its arguments to a search."""

import contextlib
import logging
import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from trueppo.config.settings import SETTINGS
from trueppo.envs.source import EnvLike, resolve
from trueppo.errors import ConfigError
from trueppo.experiments import plan, search_space
from trueppo.experiments.search import FEWEST_CANDIDATES, Search
from trueppo.planning import effects
from trueppo.planning.given import Given
from trueppo.planning.values import settle
from trueppo.runs.agent_files import read_start
from trueppo.system import machine

log = logging.getLogger(__name__)


def tune(
    env: EnvLike,
    *,
    minutes: float | None = None,
    trials: int | None = None,
    search: Mapping[str, Any] | None = None,
    jobs: int | None = None,
    ray: str | None = None,
    out: str | os.PathLike[str] | None = None,
    preset: str | None = None,
    init_from: Any = None,
    **settings: Any,
) -> dict[str, Any]:
    """Look for better settings, and test them on new seeds. Returns what `tune --json` prints.

    The budget is `minutes` (30) or so many `trials`. `search` maps a setting, or `env.<argument>`,
    to a pair (low, high) or a list of values. The same call again goes on where it was.
    """
    given = Given(preset, options=settings, start=read_start(init_from))
    searching = prepare(env, minutes, trials, search, jobs, out, given)
    with contextlib.closing(searching.run(ray)) as ticks:
        for _ in ticks:
            pass
    result: dict[str, Any] = searching.state["result"]
    return result


def prepare(
    env: EnvLike,
    minutes: float | None,
    trials: int | None,
    search: Mapping[str, Any] | None,
    jobs: int | None,
    out: str | os.PathLike[str] | None,
    given: Given,
) -> Search:
    if minutes is not None and trials is not None:
        raise ConfigError("minutes and trials are both given. Keep one of them.")
    if minutes is not None and not 0 < minutes < math.inf:
        raise ConfigError(f"minutes is {minutes}, but must be above 0.")
    if trials is not None and not FEWEST_CANDIDATES <= trials <= 10_000:
        raise ConfigError(f"trials is {trials}. Give from {FEWEST_CANDIDATES} to 10,000.")
    if jobs is not None and jobs < 1:
        raise ConfigError(f"jobs is {jobs}, but must be 1 or more.")
    if (source := resolve(env)).simulator is not None:
        raise ConfigError("Trials cannot share one vector environment. Hand in a factory.")
    description = plan.described(source, given.to_build_with())
    path = Path(out or Path("tuning", source.short_name)).expanduser()
    if path.is_file():
        raise ConfigError(f"{path} is a file. Give --out a new folder.")
    first_trials = path / "search/candidate-0" / source.short_name
    given = plan.as_stored(description, source, given, first_trials)
    space = search_space.parsed(search or {})
    # A setting that is searched is given as much as one that is set.
    searched = {name: values.example for name, values in space.items() if name in SETTINGS}
    critic = settle(description, given).critic
    with contextlib.suppress(ConfigError):  # these values do not go together, and others may
        tried = given.with_options(**searched)
        config = settle(description, tried)
        critic = critic if "critic" in space else config.critic
        for note in effects.notes_on(description, tried, config) if description.spaces else ():
            log.warning(note)

    # Every candidate has the same critic, whichever of its values differ from the baseline's.
    baseline = settle(description, given.with_options(critic=critic))
    if baseline.stop_at is not None:
        raise ConfigError("A search compares whole runs. Leave out stop_at, and lower steps.")
    baseline = baseline.replace(seed=1 if baseline.seed is None else baseline.seed)
    recipe = settle(description, Given(baseline.preset, options={"critic": critic}))
    space = space or search_space.around(recipe, is_game=len(description.spaces) > 1)
    threads = baseline.threads if isinstance(baseline.threads, int) else 1
    jobs, minutes = jobs or max(1, machine.cores() // threads), None if trials else minutes or 30
    return Search(
        path, source, description, baseline, recipe, space, given.start, minutes, trials, jobs
    )
