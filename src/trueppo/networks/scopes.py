"""PyTorch's settings are the whole process's, so each of ours is put back when we are done."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch


@contextlib.contextmanager
def torch_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@contextlib.contextmanager
def cuda_arithmetic(allow_tf32: bool) -> Iterator[None]:
    """Convolutions that repeat. Left alone, PyTorch picks them by a race, and uses TF32 in them."""
    backends: Any = torch.backends
    cudnn = backends.cudnn
    wanted: list[tuple[Any, str, Any]] = [
        (cudnn, "deterministic", True),
        (cudnn, "benchmark", False),
    ]
    if hasattr(cudnn, "conv"):  # from PyTorch 2.9
        kinds = backends.cuda.matmul, cudnn.conv, cudnn.rnn
        wanted += [(kind, "fp32_precision", "tf32" if allow_tf32 else "ieee") for kind in kinds]
        wanted.append((backends.mkldnn.matmul, "fp32_precision", "ieee"))

    with contextlib.ExitStack() as undo:
        for owner, name, _ in wanted:
            undo.callback(setattr, owner, name, getattr(owner, name))
        # The older switches must agree with the newer. Where they do not, they cannot be read.
        with contextlib.suppress(RuntimeError):
            undo.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
            torch.set_float32_matmul_precision("high" if allow_tf32 else "highest")
        with contextlib.suppress(RuntimeError):
            undo.callback(setattr, cudnn, "allow_tf32", cudnn.allow_tf32)
            cudnn.allow_tf32 = allow_tf32
        for owner, name, value in wanted:
            setattr(owner, name, value)
        yield


@contextlib.contextmanager
def torch_seed(seed: int) -> Iterator[None]:
    """The CPU's generator, and those of the GPUs, from which tensors there draw."""
    generators: list[Any] = [torch.default_generator]
    if torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
        generators += torch.cuda.default_generators
    with contextlib.ExitStack() as undo:
        for generator in generators:
            undo.callback(generator.set_state, generator.get_state())
            generator.manual_seed(seed)
        yield
