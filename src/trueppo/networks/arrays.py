"""NumPy arrays and tensors on a device, handled alike. Whoever made a tensor has imported torch."""

import sys
from typing import Any

import numpy as np


def library(array: Any) -> Any:
    """`numpy` or `torch`, which agree on most names."""
    return np if isinstance(array, np.ndarray) else sys.modules["torch"]


def on_host(value: Any) -> Any:
    """An array as it is, a tensor as an array, and so on through dicts and lists."""
    if isinstance(value, dict):
        return {key: on_host(child) for key, child in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map(on_host, value))
    return value if isinstance(value, np.ndarray) else value.cpu().numpy()


def beside(other: Any, array: np.ndarray) -> Any:
    """`array`, where `other` lies."""
    if isinstance(other, np.ndarray):
        return array
    return library(other).tensor(array, device=other.device)


def doubles(array: Any) -> Any:
    return array.astype(np.float64) if isinstance(array, np.ndarray) else array.double()
