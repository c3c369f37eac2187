"""The processes that `torchrun` has started for one run. Without it, there is one.

Each steps its share of the environments. All hold the same weights and take the same decisions, so
a run is the same, up to rounding, however many share it.
"""

import atexit
import contextlib
import dataclasses
import functools
import os
from collections.abc import Iterator
from typing import Any, TypeVar

import numpy as np

from trueppo.errors import RunError
from trueppo.networks.arrays import library
from trueppo.networks.normalizers import merged

Value = TypeVar("Value")


@dataclasses.dataclass(frozen=True)
class Ranks:
    rank: int = 0
    size: int = 1

    @classmethod
    def launched(cls) -> "Ranks":
        """From the variables that `torchrun` sets."""
        if not {"RANK", "WORLD_SIZE", "MASTER_ADDR"} <= os.environ.keys():
            return cls()
        return cls(int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]))

    @property
    def leads(self) -> bool:
        """Only the leader writes, evaluates and reports."""
        return self.rank == 0

    def share_of(self, num_envs: int) -> slice:
        count = num_envs // self.size
        return slice(self.rank * count, (self.rank + 1) * count)

    def gather(self, value: Value) -> list[Value]:
        """Everyone's value, in the order of the ranks."""
        values = [value] * self.size
        if self.size > 1:
            with self._talking() as distributed:
                distributed.all_gather_object(values, value)
        return values

    def leaders(self, value: Value) -> Value:
        return self.gather(value if self.leads else None)[0]  # type: ignore[return-value]

    def stacked(self, array: Any) -> Any:
        """Everyone's array or tensor of this shape, along a new first axis."""
        if self.size == 1:
            return array[None]
        import torch

        ours = torch.tensor(array) if isinstance(array, np.ndarray) else array.contiguous()
        tensors = [torch.empty_like(ours) for _ in range(self.size)]
        with self._talking() as distributed:
            distributed.all_gather(tensors, ours)
        return library(array).asarray(torch.stack(tensors))

    def side_by_side(self, array: Any) -> Any:
        """[T, N] of each, as [T, all environments]."""
        return library(array).concatenate(list(self.stacked(array)), 1)

    def merged(self, moments: Any) -> Any:
        """The moments of everyone's samples together."""
        return functools.reduce(merged, self.stacked(moments))

    def add_up(self, tensor: Any) -> None:
        with self._talking() as distributed:
            distributed.all_reduce(tensor)

    @contextlib.contextmanager
    def _talking(self) -> Iterator[Any]:
        import torch
        from torch import distributed

        try:
            if not distributed.is_initialized():
                has_nccl = torch.cuda.is_available() and distributed.is_nccl_available()
                distributed.init_process_group("cpu:gloo,cuda:nccl" if has_nccl else "gloo")
                atexit.register(_leave)
            yield distributed
        except RuntimeError as error:
            raise RunError(
                f"Process {self.rank} of {self.size} stops, because another has died or gives no "
                f"answer. Look at that one's output. PyTorch says: {str(error).splitlines()[0]}"
            ) from None


def _leave() -> None:
    from torch import distributed

    if distributed.is_initialized():
        distributed.destroy_process_group()
