"""A search for better settings, in three stages, whose winner must then win on new seeds.

1. Search: Optuna proposes candidates, which each get one seed. The poor stop at a third of the way.
2. Race: the leaders get more seeds, since the best single score is mostly luck.
3. Confirm: the winner and the baseline run on seeds that neither stage has used.

All that it knows lies in its folder, so it can go on after any interruption.
"""

import contextlib
import dataclasses
import functools
import itertools
import json
import math
import sqlite3
import statistics
import time
from collections.abc import Generator, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from trueppo.config import Config
from trueppo.envs.description import Description
from trueppo.envs.source import EnvSource
from trueppo.errors import ConfigError, FileError, RunError, require
from trueppo.experiments import search_space, verdict
from trueppo.experiments.local import run_locally
from trueppo.experiments.on_ray import run_on_ray
from trueppo.experiments.plan import Trial, refuse_mixing
from trueppo.experiments.search_space import Space
from trueppo.planning.given import Given, Start
from trueppo.planning.values import settle
from trueppo.runs import folder, recipe
from trueppo.runs.reading.readers import read_progress
from trueppo.system import identity, storage

FEWEST_CANDIDATES, _FEWEST_LEADERS, _FEWEST_PAIRS = 4, 3, 4
_ROUNDS, _PAIRS = 2, 10  # of the race and of the confirmation, where no clock decides
_ENDS = {"search": 0.5, "race": 0.66, "confirm": 1.0}  # as shares of the minutes
_FEWEST_RUNS = 24  # that those shares must hold: the last has to fit the fewest pairs
_DATABASE = "search.db"
_FRESH_SEEDS, _RUNG, _PROBE_ITERATIONS = 1000, 1 / 3, 4


@dataclasses.dataclass
class Search:
    path: Path
    source: EnvSource
    description: Description
    baseline: Config
    preset: Config
    space: Space
    start: Start | None
    minutes: float | None
    most_candidates: int | None
    jobs: int
    state: dict[str, Any] = dataclasses.field(init=False)  # as in search.json

    def __post_init__(self) -> None:
        self._optuna, self._running = require("optuna", "tune"), set[str]()
        self._checksums: dict[str, Mapping[str, str]] = {}  # by a candidate's values
        choices = [getattr(values, "values", ()) for values in self.space.values()]
        first: dict[str, Any] = {
            "format_version": storage.FORMAT_VERSION,
            "space": repr(self.space),
            "data": None if identity.is_plain(choices) else identity.checksum(choices),
        }
        self.state = folder.read_search(self.path) or first | {"stage": "probe", "spent_s": 0.0}
        cure = f"{self.path} holds a search with other settings. Give another --out."
        if self.state["space"] not in (None, first["space"]):
            raise ConfigError(cure)
        if self.state.get("data", first["data"]) != first["data"]:
            raise ConfigError(f"A file that --search names has been edited since. {cure}")
        probe = self._trial("search/candidate-0", {}, 0)
        refuse_mixing((self.path / probe.name).parent, probe, cure, self.state["stage"] == "probe")
        if not (self.path / folder.SEARCH).exists() and any(self.path.glob("[!.]*")):
            raise ConfigError(f"{self.path} holds other files. Give --out a new folder.")
        self.best_score = math.nan  # of the candidates that have ended since this start
        self._began_at: float = time.monotonic() - self.state["spent_s"]

    @property
    def spent_s(self) -> float:
        return time.monotonic() - self._began_at

    def run(self, ray: str | None) -> Generator[None, None, None]:
        """Yields often. Closing it pauses the trials."""
        with contextlib.ExitStack() as held:
            held.callback(folder.lock(self.path).release)
            self._save()
            self._open_study(held)
            runner: Any = functools.partial(run_on_ray, address=ray) if ray else run_locally
            first = self._wanted(None)
            ticks = (
                runner(first, self.path.resolve(), self.jobs, follow_up=self._wanted)
                if first
                else (_ for _ in ())
            )
            with contextlib.closing(ticks):
                for _ in ticks:
                    if self.spent_s - self.state["spent_s"] > 1:
                        self._save()
                    yield
                    if self.spent_s > 60 * (self.minutes or math.inf):
                        break
            if "result" not in self.state:
                self._conclude()

    def _open_study(self, held: contextlib.ExitStack) -> None:
        optuna = self._optuna
        held.callback(optuna.logging.set_verbosity, optuna.logging.get_verbosity())
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        # By its path and not a URL, in which `%20` and `?` would mean something else.
        connect = functools.partial(sqlite3.connect, self.path.resolve() / _DATABASE)
        store = optuna.storages.RDBStorage(f"sqlite:///{_DATABASE}", {"creator": connect})
        held.callback(store.engine.dispose)
        # The better half goes on. A median of the finished ones alone would rise until none did.
        pruner = optuna.pruners.SuccessiveHalvingPruner(min_resource=1, reduction_factor=2)
        options = {"study_name": "search", "direction": "maximize", "load_if_exists": True}
        self._study = optuna.create_study(storage=store, pruner=pruner, **options)
        seed = ((self.baseline.seed or 0) + len(self._study.trials)) % 2**32
        self._study.sampler = optuna.samplers.TPESampler(
            seed=seed, n_startup_trials=5, constant_liar=True
        )

    def _save(self, **changes: Any) -> None:
        self.state |= changes | {"spent_s": self.spent_s}
        text = json.dumps(self.state, indent=1, default=repr) + "\n"
        storage.write_atomically(self.path / folder.SEARCH, text.encode())

    def _wanted(self, ended: Trial | None) -> list[Trial]:
        """Trials for the free jobs. A stage ends when it has none left to start or to wait for."""
        self._running.discard(ended.name if ended else "")
        wanted = []
        while len(self._running) < self.jobs and self.state["stage"] != "done":
            stage = self.state["stage"]
            unstarted = (t for t in getattr(self, f"_{stage}")() if t.name not in self._running)
            if (trial := next(unstarted, None)) is not None:
                self._running.add(trial.name)
                wanted.append(trial)
            elif self._running:
                break
            else:
                getattr(self, f"_end_{stage}")()
        return wanted

    def _with(self, values: Mapping[str, Any]) -> Config:
        """What `train` would make of the baseline with these values."""
        config = search_space.applied(self.baseline, values)
        return settle(self.description, Given.of(config, start=self.start))

    def _trial(self, name: str, values: Mapping[str, Any], seed: int, share: float = 1) -> Trial:
        config = self._with(values)
        if (key := repr(values)) not in self._checksums:
            self._checksums[key] = recipe.checksums(self.source, config)
        stop_at = (
            None
            if share == 1
            else max(_PROBE_ITERATIONS * config.batch_size, math.ceil(share * config.steps))
        )
        config = config.replace(seed=(self.baseline.seed or 0) + seed, stop_at=stop_at)
        name = f"{name}/{self.source.short_name}/{seed + 1}"
        return Trial(name, self.source, config, self.start, self._checksums[key])

    def _candidate(self, number: int, seed: int = 0, share: float = 1) -> Trial:
        values = self.state["candidates"][str(number)]
        return self._trial(f"search/candidate-{number}", values, seed, share)

    def _outcome(self, trial: Trial) -> float | None:
        """Its score where it was to stop; NaN if it has failed, and None if it is not there yet."""
        path = self.path / trial.name
        if trial.name in self._running or not path.exists():
            return None
        if (path / folder.ERROR).exists():
            return math.nan
        info = folder.read_info(path, anyones=True)
        has_paused = info.get("status") == "paused" and info["global_step"] >= (
            trial.config.stop_at or math.inf
        )
        is_there = has_paused or info.get("status") == "done"
        return read_progress(path / "progress.csv").score if is_there else None

    def _has_time(self, runs: float = 1) -> bool:
        end_s = 60 * (self.minutes or math.inf) * _ENDS[self.state["stage"]]
        return bool(self.spent_s + runs * self.state["run_s"] <= end_s)

    def _probe(self) -> Iterator[Trial]:
        """The baseline's first steps show how long a run takes."""
        self.state.setdefault("candidates", {"0": {}})
        if self._outcome(trial := self._candidate(0, share=0)) is None:
            yield trial

    def _end_probe(self) -> None:
        path = self.path / self._candidate(0).name
        if (path / folder.ERROR).exists():
            why = storage.read_text(path / folder.ERROR, 16).strip()
            (path / folder.ERROR).unlink()  # so that it is tried again, once mended
            raise RunError(f"The baseline fails, so there is nothing to tune: {why}")
        run_s = verdict.seconds_of_a_run(path, self.baseline)
        needed = (self.spent_s + _FEWEST_RUNS * run_s / self.jobs) / 60
        if needed > (self.minutes or math.inf):
            raise ConfigError(
                f"{self.minutes:g} minutes are too few to conclude anything: a run takes about "
                f"{run_s:.0f} s, and {self.jobs} run at once. Give --minutes "
                f"{math.ceil(1.2 * needed)}, or fewer --steps."
            )
        self._save(stage="search", run_s=run_s)

    def _search(self) -> Iterator[Trial]:
        running = self._optuna.trial.TrialState.RUNNING
        for asked in self._study.get_trials(states=[running]):
            yield from self._advance(self._optuna.trial.Trial(self._study, asked._trial_id))
        while (count := len(self._study.trials)) < (self.most_candidates or math.inf):
            if count >= FEWEST_CANDIDATES and not self._has_time():
                return
            yield from self._advance(self._study.ask())

    def _advance(self, asked: Any) -> Iterator[Trial]:
        """A candidate's next stretch, if it has one. Otherwise Optuna is told how it has ended."""
        states, number = self._optuna.trial.TrialState, asked.number
        if str(number) not in self.state["candidates"]:
            self._save(candidates=self.state["candidates"] | {str(number): self._propose(asked)})
        try:
            early, whole = self._candidate(number, share=_RUNG), self._candidate(number)
        except ConfigError:  # these values do not go together
            self._fail(asked)
            return
        if whole.name in self._running:
            return
        if not self._study.trials[number].intermediate_values:
            if (score := self._outcome(early)) is None:
                yield early
                return
            asked.report(score, 1)
            # The first few are never stopped: they are the baseline, and the race's fewest leaders.
            if math.isfinite(score) and asked.should_prune() and number >= FEWEST_CANDIDATES:
                self._study.tell(number, state=states.PRUNED)
                return
        if (score := self._outcome(whole)) is None:
            yield whole
        elif math.isfinite(score):
            self._study.tell(number, score)
            self.best_score = self._study.best_value
        else:
            self._fail(asked)

    def _fail(self, asked: Any) -> None:
        """Optuna learns nothing from a failed trial, and would propose its like again."""
        asked.set_user_attr("failed", True)
        self._study.tell(asked.number, state=self._optuna.trial.TrialState.PRUNED)

    def _propose(self, asked: Any) -> dict[str, Any]:
        """The second candidate is the preset, if the user's settings differ from it."""
        ours, presets = (
            {n: search_space.value_in(c, n) for n in self.space}
            for c in (self.baseline, self.preset)
        )
        presets = {n: v for n, v in presets.items() if v != ours[n] and self.space[n].holds(v)}
        if asked.number == 1 and presets:
            return presets
        return {name: values.drawn(asked, name) for name, values in self.space.items()}

    def _end_search(self) -> None:
        complete = self._study.get_trials(states=[self._optuna.trial.TrialState.COMPLETE])
        ranked = [t.number for t in sorted(complete, key=lambda t: -t.value) if t.number]
        leaders = ranked[: max(_FEWEST_LEADERS, round(math.sqrt(len(ranked))))]
        history = verdict.history(self._study, self.state["candidates"])
        self._save(history=history, importance=verdict.importance(self._optuna, self._study))
        self._save(stage="race" if leaders else "done", leaders=leaders, rounds=0)

    def _race(self) -> Iterator[Trial]:
        leaders = self.state["leaders"]
        for seed in itertools.count(1) if len(leaders) > 1 else ():
            if seed > self.state["rounds"]:
                if not (
                    self._has_time(len(leaders) / self.jobs) if self.minutes else seed <= _ROUNDS
                ):
                    return
                self._save(rounds=seed)
            trials = (self._candidate(number, seed) for number in leaders)
            yield from (trial for trial in trials if self._outcome(trial) is None)

    def _end_race(self) -> None:
        def mean(number: int) -> float:
            scores = (
                self._outcome(self._candidate(number, k)) for k in range(self.state["rounds"] + 1)
            )
            return float(
                np.nan_to_num(statistics.fmean(s for s in scores if s is not None), nan=-math.inf)
            )

        winner = max(self.state["leaders"], key=mean)
        seconds = verdict.seconds_of_a_run(
            self.path / self._candidate(winner).name, self._candidate(winner).config
        )
        self._save(
            stage="confirm", winner=winner, pairs=0, run_s=(seconds + self.state["run_s"]) / 2
        )

    def _pair(self, number: int) -> list[Trial]:
        sides = {"baseline": {}, "winner": self.state["candidates"][str(self.state["winner"])]}
        return [self._trial(f"confirm/{k}", v, _FRESH_SEEDS + number) for k, v in sides.items()]

    def _confirm(self) -> Iterator[Trial]:
        """Only the clock says how many pairs there are. Stopping on a result would flatter it."""
        for number in itertools.count():
            if number >= self.state["pairs"]:
                may = self._has_time(max(1, 2 / self.jobs)) if self.minutes else number < _PAIRS
                if not may and number >= _FEWEST_PAIRS:
                    return
                self._save(pairs=number + 1)
            yield from (trial for trial in self._pair(number) if self._outcome(trial) is None)

    def _end_confirm(self) -> None:
        self._save(stage="done")

    def _conclude(self) -> None:
        self._running.clear()
        if self.state["stage"] in ("probe", "search", "race"):
            raise RunError(
                "The time ran out before a winner was chosen. Give more --minutes, and it goes on."
            )
        pairs = [self._pair(number) for number in range(self.state.get("pairs", 0))]
        scores = {pair[0].config.seed: list(map(self._outcome, pair)) for pair in pairs}
        result = verdict.judged({seed: pair for seed, pair in scores.items() if None not in pair})
        tried = self.state["candidates"][str(self.state.get("winner", 0))]
        best = self._with(tried if result["better"] else {})
        if pairs:  # a network on torch repeats only with the same threads
            with contextlib.suppress(FileError):
                info = folder.read_info(self.path / pairs[0][result["better"]].name)
                best = best.replace(threads=info["threads"]) if info["engine"] == "torch" else best
        folder.write_config(self.path, self.source.name, best.replace(seed=None), verdict.BEST)
        settings = {name: search_space.value_in(best, name) for name in self.space}
        self._save(stage="done", result={"settings": settings, "tried": tried, **result})
