"""How a setting changes along a run."""

from typing import Literal

from trueppo.errors import ConfigError


def schedule(
    *, start: float, kind: Literal["constant", "linear"], iteration: int, iterations: int
) -> float:
    """A setting's value at `iteration`, counted from 0.

        constant: start        linear: start * (1 - iteration / iterations)

    The first iteration gets all of `start`, and the last one still learns.

    Source: openai/baselines, ppo2/ppo2.py.
    """
    if kind not in ("constant", "linear"):
        raise ConfigError(f"kind is {kind!r}, but must be constant or linear.")
    return start if kind == "constant" else start * max(0.0, 1 - iteration / iterations)
