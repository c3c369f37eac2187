"""What a batched simulator reports beside its steps: infos, true scores, and logged numbers."""

import math
import numbers
from collections.abc import Mapping
from typing import Any

import numpy as np

from trueppo.envs.adapters.base import Infos
from trueppo.envs.contract import Step


def is_of_the_batch(key: object) -> bool:
    """Whether this key of an info holds something other than a measure of each copy."""
    return key == "log" or str(key).startswith(("_", "final_obs", "final_info"))


def row_of(infos: Infos, row: int, rows: int) -> dict[str, Any]:
    """One copy's share. In Gymnasium's dict of columns, `_key` says who reported `key`."""
    if not isinstance(infos, Mapping):
        return dict(infos[row])
    return {
        key: row_of(value, row, rows) if isinstance(value, Mapping) else value[row]
        for key, value in infos.items()
        if not is_of_the_batch(key)
        and (isinstance(value, Mapping) or _length(value) == rows)
        and (f"_{key}" not in infos or infos[f"_{key}"][row])
    }


def _length(value: Any) -> int:
    return len(value) if isinstance(value, list | tuple) or getattr(value, "shape", None) else 0


class RecordedScores:
    """Wrappers may clip rewards and end episodes at a lost life. A monitor below them does not."""

    def __init__(self, num_envs: int) -> None:
        self._paid = np.zeros(num_envs)

    def correct(self, out: Step, last_infos: Mapping[int, Mapping[str, Any]]) -> np.ndarray:
        """Make `out` add up to the monitor's scores. Returns the rows that only lost a life."""
        self._paid += out.rewards
        lost_lives = []
        for row, info in last_infos.items():
            if "episode" not in info and "lives" in info and not out.truncated[row]:
                lost_lives.append(row)
                out.terminated[row] = False
                continue
            score = float(info.get("episode", {}).get("r", self._paid[row]))
            if not math.isclose(score, self._paid[row], rel_tol=1e-6, abs_tol=1e-6):  # it rounds
                out.rewards[row] += score - self._paid[row]
            self._paid[row] = 0
        return np.array(lost_lives, np.int64)


class LoggedMeans:
    """Of `extras["log"]`. Tensors are added where they lie, so that no step waits for a GPU."""

    def __init__(self) -> None:
        self._sums: dict[str, tuple[Any, int]] = {}

    def add(self, logged: Mapping[str, Any], prefix: str = "log") -> None:
        for key, value in logged.items():
            name = f"{prefix}/{str(key).strip('/')}"
            if isinstance(value, Mapping):
                self.add(value, name)
            elif (mean := _mean(value)) is not None:
                total, count = self._sums.get(name, (0.0, 0))
                self._sums[name] = total + mean, count + 1

    def take(self) -> dict[str, float]:
        """The means over the steps since the last call."""
        sums, self._sums = self._sums, {}
        return {name: float(total) / count for name, (total, count) in sums.items()}


def _mean(value: Any) -> Any:
    if hasattr(value, "detach"):
        return value.detach().float().mean() if value.numel() else None
    is_numeric = isinstance(value, np.ndarray) and value.size and value.dtype.kind in "biuf"
    return float(np.mean(value)) if is_numeric or isinstance(value, numbers.Real) else None
