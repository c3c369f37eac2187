"""`patches` as a step of autograd, with a chunk of the images for each of torch's threads."""

import concurrent.futures
import functools
import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from trueppo.networks.images import patches

_SMALLEST_CHUNK = 64  # images. Chunks share no patches, so small ones would repeat each other.


def cut(images: Tensor, stride: int) -> list[patches.Blocks]:
    count = max(1, min(torch.get_num_threads(), len(images) // _SMALLEST_CHUNK))
    return _side_by_side(patches.blocks_of, np.array_split(images.numpy(), count), [stride] * count)


def outputs(
    chunks: list[patches.Blocks], parameters: list[Tensor], strides: Sequence[int], scale: float
) -> Tensor:
    """Of a `Stack` with these arguments."""
    stack = patches.Stack([p.detach().numpy() for p in parameters], strides, scale)
    result: Tensor = _Stacked.apply(stack, chunks, *parameters)  # type: ignore[no-untyped-call]
    return result


class _Stacked(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, stack: patches.Stack, chunks: list[patches.Blocks], *_: Tensor) -> Tensor:
        results, ctx.readings = zip(*_side_by_side(stack.forward, chunks), strict=True)
        ctx.stack, ctx.edges = stack, np.cumsum([len(result) for result in results])[:-1]
        return torch.from_numpy(np.concatenate(results))

    @staticmethod
    def backward(ctx: Any, *errors: Tensor) -> tuple[Tensor | None, ...]:
        pieces = np.split(errors[0].numpy(), ctx.edges)
        of_chunks = _side_by_side(ctx.stack.backward, ctx.readings, pieces)
        shares = (map(torch.from_numpy, arrays) for arrays in zip(*of_chunks, strict=True))
        return None, None, *(functools.reduce(Tensor.add_, share) for share in shares)


def _side_by_side(function: Callable[..., Any], *columns: Sequence[Any]) -> list[Any]:
    """As `map`. This thread takes the first call."""
    first, *others = zip(*columns, strict=True)
    helped = [_helpers(os.getpid()).submit(function, *arguments) for arguments in others]
    return [function(*first), *(future.result() for future in helped)]


@functools.cache
def _helpers(process_id: int) -> concurrent.futures.ThreadPoolExecutor:
    """A forked process needs its own, since threads do not come along."""
    return concurrent.futures.ThreadPoolExecutor(thread_name_prefix="trueppo")
