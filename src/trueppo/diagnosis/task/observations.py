"""Does the observation hold what matters, in time and finely enough?"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from trueppo.diagnosis.findings import Finding, report
from trueppo.diagnosis.task import hidden
from trueppo.diagnosis.task.branches import NEVER, Branches
from trueppo.diagnosis.task.episodes import Episode
from trueppo.diagnosis.task.foresight import fresh_entries
from trueppo.diagnosis.task.lab import Lab
from trueppo.diagnosis.task.prediction import Transitions, additive_error

_FEWEST_BRANCHES, _MOST_LEVELS, _FEWEST_CONFLICTS = 10, 40, 8
_MOST_LATE, _MOST_GAPS = 3, 10


def lags(branches: Branches) -> Iterator[Finding]:
    delays = [branch.delay for branch in branches.all if branch.delay != NEVER]
    late = delays.count(soonest := min(delays, default=1))
    if soonest > 1 and late >= max(_FEWEST_BRANCHES, 0.75 * len(delays)):
        yield report("observation-lags", late=late, branches=len(delays), steps=soonest - 1)


def silence(branches: Branches, frozen: str = "") -> Iterator[Finding]:
    silent, shown = branches.silent, branches.shown
    if len(silent) >= _FEWEST_BRANCHES and len(silent) >= 0.12 * len(shown):
        where = {"seed": silent[0].seed, "step": silent[0].step, "frozen": frozen}
        yield report("hidden-state.branches", silent=len(silent), branches=len(shown), **where)


class ObservationProbe:
    """For an observation of numbers alone. `branches` is None where nothing can be replayed."""

    def __init__(self, lab: Lab, steps: Transitions, branches: Branches | None) -> None:
        self._lab, self._steps, self._branches = lab, steps, branches
        self._names = [entry.name for entry in lab.observed] + ["the reward", "terminated"]
        self._is_moved = (steps.obs != steps.next_obs).any(0)

    def findings(self) -> Iterator[Finding]:
        clues, frozen = hidden.clues(self._steps), self._frozen()
        evidence = [
            *(self._of_clue(clue, frozen) for clue in clues),
            *(silence(self._branches, frozen) if self._branches else ()),
        ]
        if not evidence and self._branches:
            evidence += self._conflicts()
        if not evidence and self._branches:
            evidence += self._beside_the_news(self._branches, frozen)
        yield from evidence
        yield from self._late_entries(clues)
        yield from self._behind_the_reward()
        yield from self._behind_an_event()
        yield from self._wrapped_bytes()
        if any(not finding.is_hunch for finding in evidence):
            yield from self._coarse_entries()

    def _beside_the_news(self, branches: Branches, frozen: str) -> Iterator[Finding]:
        """Noise that the next observation reveals, such as the day's rain, can drown all else."""
        lab, steps = self._lab, self._steps
        if news := fresh_entries(steps, branches):
            lab.require_time()
            for clue in hidden.clues(Transitions(steps.episodes, lab.observed, lab.acted, news)):
                yield self._of_clue(clue, frozen)

    def _behind_an_event(self) -> Iterator[Finding]:
        """A target that moves on when it is reached must be seen to move at once."""
        steps, rewards = self._steps, self._steps.rewards
        is_event = rewards > np.quantile(rewards, 0.85)
        has_changed = steps.obs != steps.next_obs
        for entry in np.flatnonzero((has_changed.mean(0) < 0.15) & has_changed.any(0)).tolist():
            rows = np.flatnonzero(has_changed[:, entry] & (steps.times > 0))
            is_late = len(rows) >= _FEWEST_BRANCHES and is_event[rows - 1].mean() > 0.8
            if is_late and is_event[rows].mean() < 0.4:
                yield report("observation-lags.event", entry=self._names[entry], times=len(rows))

    def _wrapped_bytes(self) -> Iterator[Finding]:
        for entry, column in zip(self._lab.observed, self._steps.obs.T, strict=True):
            levels = set(np.unique(column).tolist()) if not entry.is_category else set()
            if {0, 1, 254, 255} <= levels <= {*range(64), *range(192, 256)}:
                yield report("observation-coarse.wrapped", entry=entry.name)

    def _frozen(self) -> str:
        is_frozen = ~self._is_moved & (np.ptp(self._steps.obs, axis=0) > 0)
        names = [self._names[entry] for entry in np.flatnonzero(is_frozen)[:3]]
        return f" Within an episode, nothing changes in {' or '.join(names)}." if names else ""

    def _pair(self, rows: tuple[int, int], owner: int) -> dict[str, Any]:
        steps = self._steps
        outcomes = np.c_[steps.next_obs - steps.obs, steps.rewards, steps.endings]
        return {
            "outcome": self._names[owner] if owner < 0 else f"the change of {self._names[owner]}",
            "values": " and ".join(f"{outcomes[row, owner]:.3g}" for row in rows),
            "places": " and ".join(
                f"step {steps.times[row] + 1} of seed {steps.seeds[row]}" for row in rows
            ),
        }

    def _of_clue(self, clue: hidden.Clue, frozen: str) -> Finding:
        owner = int(self._steps.owners[clue.outcome])
        # The weather or the hour may follow a course of its own, and be of little use to foresee.
        delays = None if self._branches is None or owner < 0 else self._branches.delays[:, owner]
        is_drifting = delays is not None and not delays.any() and self._is_slow(owner)
        return report(
            "hidden-state",
            unexplained=min(1.0, clue.unexplained),
            explained=clue.explained,
            clue=clue.name,
            frozen=frozen,
            is_hunch=is_drifting,
            **self._pair(clue.rows, owner),
        )

    def _is_slow(self, entry: int) -> bool:
        obs, changes = self._steps.obs[:, entry], (self._steps.next_obs - self._steps.obs)[:, entry]
        return bool(changes.std() < 0.1 * obs.std())

    def _conflicts(self) -> Iterator[Finding]:
        """The very same observation and action, with outcomes that no noise explains."""
        steps = self._steps
        if len(pairs := hidden.conflicts_between_seeds(steps)) >= _FEWEST_CONFLICTS:
            yield report("hidden-state.seed", **self._largest(pairs)[0])
        elif (
            len(pairs := hidden.conflicts(steps)) >= _FEWEST_CONFLICTS and self._is_free_of_noise()
        ):
            fields, share = self._largest(pairs)
            yield report("hidden-state.exact", is_hunch=share < 0.02, **fields)

    def _largest(self, pairs: list[tuple[int, int]]) -> tuple[dict[str, Any], float]:
        """An example of the outcome that differs most, and its share of that one's variance."""
        steps = self._steps
        first, second = np.array(pairs).T
        outcomes = steps.raw_outcomes
        sizes = np.square(outcomes[first] - outcomes[second]).sum(0)
        shares = sizes / (len(steps) * outcomes.var(0) + 1e-12)
        column = int(shares.argmax())
        pair = max(pairs, key=lambda rows: np.ptp(outcomes[list(rows), column]))
        owner = column if column < len(self._lab.observed) else column - len(shares)
        return self._pair(pair, owner), float(shares[column])

    def _is_free_of_noise(self) -> bool:
        by_start, compared = dict[bytes, Episode](), 0
        for episode in self._steps.episodes:
            twin = by_start.setdefault(episode.obs[0].tobytes(), episode)
            if twin.seed != episode.seed:
                replayed = self._lab.replay(twin, episode.actions)
                if not replayed.repeats(episode):
                    return False
                if (compared := compared + len(episode)) > 1500:
                    return True
        return False

    def _is_late(self, entry: int) -> bool:
        if self._branches is None:
            return False
        delays = self._branches.delays[:, entry]
        is_usual = (delays == 2).sum() >= max(_FEWEST_BRANCHES, 0.75 * (delays != NEVER).sum())
        return bool(is_usual) and 1 not in delays

    def _late_entries(self, clues: list[hidden.Clue]) -> Iterator[Finding]:
        """A position follows its velocity a step later too, but then the past adds nothing."""
        for clue in clues:
            owner = int(self._steps.owners[clue.outcome])
            if clue.name == hidden.ACTIONS and owner >= 0 and self._is_late(owner):
                yield report("observation-lags.entry", entry=self._names[owner])

    def _behind_the_reward(self) -> Iterator[Finding]:
        steps = self._steps
        late = [entry for entry in range(len(self._lab.observed)) if self._is_late(entry)]
        rows = np.flatnonzero(steps.times[1:] > 0)  # which another step follows
        if not late or len(rows) < 500:
            return
        before, shown = steps.obs[rows], steps.next_obs[rows]
        ahead = shown.copy()
        ahead[:, late] = steps.next_obs[rows + 1][:, late]

        def with_gaps(obs: np.ndarray) -> np.ndarray:
            """Rewards often follow the gap between two entries, such as a place and its target."""
            gaps = obs[:, late[:_MOST_LATE], None] - obs[:, None, :_MOST_GAPS]
            return np.asarray(np.c_[obs, gaps.reshape(len(obs), -1)])

        earlier, now, later = (
            additive_error(np.c_[with_gaps(obs), steps.actions[rows]], steps.rewards[rows])
            for obs in (before, shown, ahead)
        )
        if later < 0.4 * min(earlier, now) - 2e-4:
            yield report("observation-lags.reward", entry=self._names[late[0]])

    def _coarse_entries(self) -> Iterator[Finding]:
        steps = self._steps
        is_whole = bool((steps.obs % 1 == 0).all())
        fresh = fresh_entries(steps, self._branches) if self._branches else []
        has_fine_rewards = len(np.unique(steps.rewards)) > _MOST_LEVELS
        for index, entry in enumerate(self._lab.observed):
            levels, counts = np.unique(steps.obs[:, index], return_counts=True)
            still = float((steps.obs[:, index] == steps.next_obs[:, index]).mean())
            at_ends = float(counts[[0, -1]].sum() / len(steps))
            fields = {"entry": entry.name, "levels": len(levels), "still": still}
            fields |= {"lowest": levels[0], "highest": levels[-1]}
            is_erratic = steps.unexplained_of(index) > 0.4 and still > 0.4
            is_flag = len(levels) == 2 and not is_whole
            if entry.is_category:  # its space says that it is meant to have few values
                continue
            if len(levels) <= _MOST_LEVELS and is_erratic and not is_flag:
                yield report("observation-coarse", **fields)
            elif index in fresh:  # rain is rightly 0 on most days
                continue
            elif len(levels) > _MOST_LEVELS and at_ends > 0.5:
                yield report("observation-coarse.clipped", share=at_ends, **fields)
            elif len(levels) == 1 and is_whole and has_fine_rewards:
                yield report("observation-coarse.constant", **fields)
