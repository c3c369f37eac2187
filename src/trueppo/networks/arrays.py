"""NumPy arrays and tensors on a device, handled alike. Whoever made a tensor has imported torch."""

import sys
from typing import Any

import numpy as np
import optree


def library(array: Any) -> Any:
    """`numpy` or `torch`, which agree on most names."""
    return np if isinstance(array, np.ndarray) else sys.modules["torch"]


def on_host(value: Any) -> Any:
    """An array as it is, a tensor as an array, and so on through dicts and lists."""
    return optree.tree_map(lambda a: a if isinstance(a, np.ndarray) else a.cpu().numpy(), value)


def beside(other: Any, array: np.ndarray) -> Any:
    """`array`, where `other` lies."""
    if isinstance(other, np.ndarray):
        return array
    return library(other).tensor(array, device=other.device)


def doubles(array: Any) -> Any:
    return array.astype(np.float64) if isinstance(array, np.ndarray) else array.double()
