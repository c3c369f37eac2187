"""Showing an experiment as it runs: a live table in a terminal, plain lines anywhere else."""

import collections
import contextlib
import datetime
import itertools
import math
import sys
import time

from rich.console import Console
from rich.live import Live
from rich.table import Table
from rich.text import Text

from trueppo.analysis.wording import format_score
from trueppo.experiments.search import Search
from trueppo.experiments.study import Study, TrialState

_ORDER = ("running", "failed", "paused", "waiting", "done")
_REFRESH_S = 1.0
_LINE_EVERY_S = 30.0


def follow(study: Study, jobs: int | None, ray: str | None) -> dict[str, TrialState]:
    """Run it to its end, reporting on standard error."""
    console, by_name = Console(stderr=True), {trial.name: trial for trial in study.trials}
    states = {name: study.state(trial) for name, trial in by_name.items()}
    marks: collections.deque[tuple[float, int]] = collections.deque(maxlen=120)
    before, shown_at, printed_at = set[str](), -math.inf, time.monotonic()
    live = Live(console=console, auto_refresh=False)
    with (
        contextlib.closing(study.run(jobs, ray)) as ticks,
        live if console.is_terminal else contextlib.nullcontext(),
    ):
        for running in itertools.chain(ticks, [set()]):
            now = time.monotonic()
            if running == before and running and now - shown_at < _REFRESH_S:
                continue
            states |= {
                name: study.state(by_name[name], name in running) for name in running | before
            }
            left = sum(
                max(0, by_name[name].total_steps - state.global_step)
                for name, state in states.items()
                if state.status not in ("done", "failed")
            )
            marks.append((now, sum(state.global_step for state in states.values())))
            summary = _summary(states, left, marks)
            if console.is_terminal:
                live.update(_table(states, summary, console.height - 6), refresh=True)
            elif before - running or now - printed_at > _LINE_EVERY_S:
                for name in sorted(before - running):
                    print(" ".join(_cells(name, states[name])), file=sys.stderr)
                print(summary, file=sys.stderr, flush=True)
                printed_at = now
            before, shown_at = running, now
    return {name: study.state(trial) for name, trial in by_name.items()}


def _summary(
    states: dict[str, TrialState], left: int, marks: collections.deque[tuple[float, int]]
) -> str:
    counts = collections.Counter(state.status for state in states.values())
    parts = [f"{counts[status]} {status}" for status in _ORDER if counts[status]]
    (first_at, first), (last_at, last) = marks[0], marks[-1]
    if left and last > first:
        seconds = round(left * (last_at - first_at) / (last - first))
        parts.append(f"{datetime.timedelta(seconds=seconds)} left")
    return ", ".join(parts)


def _cells(name: str, state: TrialState) -> list[str]:
    return [
        name,
        state.status,
        f"step {state.global_step:,}",
        f"score {format_score(state.mean_reward)}",
    ]


def _table(states: dict[str, TrialState], summary: str, height: int) -> Table:
    table = Table(box=None, show_header=False, caption=summary, caption_justify="left")
    for name in sorted(states, key=lambda name: _ORDER.index(states[name].status))[
        : max(1, height)
    ]:
        table.add_row(*map(Text, _cells(name, states[name])))
    return table


def follow_search(search: Search, ray: str | None) -> None:
    """A line that is kept up to date in a terminal, and printed now and then anywhere else."""
    console, printed_at, stage = Console(stderr=True), -math.inf, None
    status = console.status("") if console.is_terminal else None
    with contextlib.closing(search.run(ray)) as ticks, status or contextlib.nullcontext():
        for _ in ticks:
            state, now = search.state, time.monotonic()
            counts = {
                "probe": "timing a run",
                "search": f"searching: candidate {len(state.get('candidates', ()))}",
                "race": f"racing the leaders: seed {state.get('rounds', 0) + 1}",
                "confirm": f"confirming on new seeds: pair {state.get('pairs')}",
            }
            spent = datetime.timedelta(seconds=round(search.spent_s))
            budget = f" of {search.minutes:g} minutes" if search.minutes else ""
            best = format_score(search.best_score)
            line = (
                f"{spent}{budget}  {counts.get(state['stage'], 'done')}  best score so far {best}"
            )
            if status is not None:
                status.update(Text(line))
            elif stage != state["stage"] or now - printed_at > _LINE_EVERY_S:
                print(line, file=sys.stderr, flush=True)
                stage, printed_at = state["stage"], now
