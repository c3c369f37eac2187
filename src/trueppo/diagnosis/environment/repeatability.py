"""The same seed and actions must give the same steps, whatever happened before or beside them."""

import random
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from trueppo.diagnosis.environment.player import Player, Policy
from trueppo.diagnosis.findings import Finding, report

Trace = list[tuple[Any, ...]]  # a digest of each reset and step

_SEED, _OTHER_SEED = 1000, 2000
_STEPS, _SECONDS = 200, 0.3
_PATIENCE = 5  # times as long, before we say that actions do nothing: a game may have an intro


def trace(
    player: Player,
    seed: int = _SEED,
    policy: Policy | None = None,
    between: Callable[[], None] = lambda: None,
    patience: int = 1,
    global_seed: int = 0,
) -> Trace:
    """Some steps, through as many episodes as they take. `between` is called before each."""
    # Only the probing process sees this. It tells a global generator from other faults.
    np.random.seed(global_seed)  # noqa: NPY002
    random.seed(global_seed)
    policy = policy or np.random.default_rng(0).random
    steps = [player.reset(seed).digest()]
    deadline = time.monotonic() + _SECONDS * patience
    while len(steps) < _STEPS * patience and (len(steps) < 3 or time.monotonic() < deadline):
        between()
        steps.append((step := player.step(policy)).digest())
        if step.terminated or step.truncated:
            steps.append(player.reset(seed + len(steps)).digest())
    return steps


def _first_difference(first: Trace, second: Trace) -> int | None:
    return next((t for t, (a, b) in enumerate(zip(first, second, strict=False)) if a != b), None)


def findings(first: Trace, used: Player, fresh: Callable[[], Player] | None) -> Iterator[Finding]:
    """`first` is the trace that `used` gave when it was new. `fresh` makes another instance."""
    again = trace(used)
    repeats = _first_difference(first, again) is None
    other = None if fresh is None else fresh()
    if other is not None and (step := _first_difference(first, trace(other))) is not None:
        yield report("seed-ignored", step=step)
    elif not repeats:
        yield _leak(first, again, used, fresh)
    elif (step := _first_difference(first, trace(used, global_seed=1))) is not None:
        yield report("seed-ignored.global", step=step)
    elif other is not None:
        yield from _sharing(first, used, other)
    if repeats:
        yield from _action_effect(again, used)


def _leak(first: Trace, again: Trace, used: Player, fresh: Callable[[], Player] | None) -> Finding:
    step = _first_difference(first, again) or 0
    if fresh is not None and step == 0 and _first_difference(first, trace(fresh(), 7)) is None:
        return report("seed-ignored.once")
    if any(terminated or truncated for *_, terminated, truncated in first[:step]):
        trace(used, _OTHER_SEED, np.random.default_rng(1).random)
        if _first_difference(again, trace(used)) is None:  # as where a physics engine warms up
            return report("state-leak.warm-up", step=step)
    return report("state-leak", step=step)


def _sharing(alone: Trace, player: Player, other: Player) -> Iterator[Finding]:
    policy = np.random.default_rng(1).random
    other.reset(_OTHER_SEED)

    def disturb() -> None:
        step = other.step(policy)
        if step.terminated or step.truncated:
            other.reset(_OTHER_SEED)

    if (step := _first_difference(alone, trace(player, between=disturb))) is not None:
        yield report("shared-state", step=step)


def _action_effect(first: Trace, player: Player) -> Iterator[Finding]:
    if _first_difference(first, trace(player, policy=np.random.default_rng(1).random)) is not None:
        return
    # Random actions may cancel out, so it also holds the first action, and the last.
    ends: list[Policy] = [lambda count: np.zeros(count), lambda count: 1 + np.arange(count) / 1e6]
    traces = [trace(player, policy=policy, patience=_PATIENCE) for policy in ends]
    steps = min(map(len, traces))
    same = all(_first_difference(traces[0], other) is None for other in (traces[1], first))
    if same and steps >= _STEPS / 2:
        yield report("actions-ignored", steps=steps)
