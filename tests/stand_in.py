"""A stand-in for a GPU: CPU tensors that claim to lie on cuda:0, and are held to its rules.

As on a real one, an operation on tensors of both devices raises. Whatever would make the host wait
for the device is noted in `waits`, with the count of numbers that it moves.
"""

import contextlib

import numpy as np
import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

DEVICE = torch.device("cuda:0")
_READS = {"item", "tolist", "__bool__", "__int__", "__float__", "__index__", "__format__"}
_SIZED_BY_VALUES = {"nonzero", "masked_select", "unique", "argwhere"}
_TAKE_BOTH = {"__set__", "_has_compatible_shallow_copy_type", "_parse_to"}
_ANSWERS = {"device": DEVICE, "is_cpu": False, "is_cuda": True}


def is_there(tensor):
    with torch._C.DisableTorchFunction():
        return getattr(tensor.untyped_storage(), "is_there", False)


def _put_there(result):
    for tensor in _tensors(result):
        tensor.untyped_storage().is_there = True
    return result


def _tensors(nested):
    return [leaf for leaf in tree_leaves(nested) if isinstance(leaf, torch.Tensor)]


class StandIn(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.waits = []

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = function.__name__, dict(kwargs or {})
        if name in _TAKE_BOTH:
            return function(*args, **kwargs)
        if name == "__deepcopy__":  # PyTorch's own would ask for storage on the device
            return (_put_there if is_there(args[0]) else lambda copy: copy)(function(*args))
        if name in ("to", "cpu"):
            return self._move(args[0], *(args[1:] if name == "to" else ["cpu"]), **kwargs)
        if torch.device(kwargs.get("device") or "cpu").type == "cuda":
            if name in ("tensor", "as_tensor"):
                self.waits.append(("upload", np.size(args[0])))
            return _put_there(function(*args, **kwargs | {"device": "cpu"}).clone())
        tensors = _tensors((args, kwargs))
        if not any(map(is_there, tensors)):
            return function(*args, **kwargs)
        if name == "__get__" and function.__self__.__name__ in _ANSWERS:
            return _ANSWERS[function.__self__.__name__]
        if name in ("numpy", "__array__"):
            raise TypeError("can't convert cuda:0 device type tensor to numpy")
        if name == "copy_":
            if is_there(args[0]) != is_there(args[1]):
                self.waits.append((name, args[0].numel()))
            return function(*args, **kwargs)
        if name in ("__getitem__", "__setitem__"):
            self._note_index(args, name)
            tensors = _tensors((args[0], args[2:], [t for t in _tensors(args[1]) if is_there(t)]))
        if any(t.ndim and not is_there(t) for t in tensors) or self._has_array(name, args):
            raise RuntimeError(f"{name} found at least two devices, cuda:0 and cpu")
        if name in _READS | _SIZED_BY_VALUES:
            self.waits.append((name, args[0].numel() if name in _READS else 1))
        return _put_there(function(*args, **kwargs))

    @staticmethod
    def _has_array(name, args):
        operands = args[2:] if name in ("__getitem__", "__setitem__") else args
        return any(isinstance(leaf, np.ndarray) for leaf in tree_leaves(operands))

    def _note_index(self, args, name):
        fills = name == "__setitem__" and not isinstance(args[2], torch.Tensor)
        for index in tree_leaves(args[1]):
            is_tensor = isinstance(index, torch.Tensor)
            if isinstance(index, np.ndarray) or (is_tensor and not is_there(index)):
                self.waits.append(("upload", len(index)))
            elif is_tensor and index.dtype == torch.bool and not fills:
                self.waits.append(("mask", 1))

    def _move(self, tensor, *args, copy=False, **kwargs):
        if args and isinstance(like := args[0], torch.Tensor):
            args = DEVICE if is_there(like) else "cpu", like.dtype
        device, dtype, *_ = torch._C._nn._parse_to(*args, **kwargs)
        goes_there = is_there(tensor) if device is None else device.type == "cuda"
        moves = goes_there != is_there(tensor)
        if moves:
            self.waits.append(("upload" if goes_there else "download", tensor.numel()))
        moved = tensor.to(dtype or tensor.dtype, copy=copy or moves)
        return _put_there(moved) if goes_there else moved


@contextlib.contextmanager
def stand_in_gpu():
    answers = {"device_count": 1, "get_device_name": "Stand-in", "get_rng_state": None}
    with pytest.MonkeyPatch.context() as patch, StandIn() as mode:
        for name, answer in (answers | {"set_rng_state": None}).items():
            patch.setattr(torch.cuda, name, lambda *_, answer=answer: answer)
        yield mode
