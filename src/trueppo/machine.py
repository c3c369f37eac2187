"""What this machine has: cores, CPU features and package versions."""

import contextlib
import functools
import math
import os
import platform
from importlib import metadata
from pathlib import Path

_PACKAGES = ("trueppo", "torch", "numpy", "numba", "scipy", "gymnasium", "ale-py", "mujoco")


def cores() -> int:
    """Cores that this process may use, within its affinity and its container's quota."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    count = count or 1
    with contextlib.suppress(OSError, ValueError):  # no cgroup, or its quota is "max"
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        count = min(count, math.ceil(int(quota) / int(period)))
    return count


@functools.cache
def _cpu_field(name: str) -> str:
    with contextlib.suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            key, _, value = line.partition(":")
            if key.strip() == name:
                return value.strip()
    return ""


def cpu_name() -> str:
    return _cpu_field("model name") or platform.processor() or platform.machine()


def cpu_features() -> list[str]:
    """The instruction sets that decide which kernels run, and so the last bits of a result."""
    return sorted({"avx2", "avx512f", "avx512_bf16", "amx_bf16"} & set(_cpu_field("flags").split()))


def has_native_bf16() -> bool:
    # PyTorch's own check is also true where bf16 is emulated, three times slower than fp32.
    return any(feature.endswith("bf16") for feature in cpu_features())


def hardware() -> dict[str, object]:
    return {
        "cpu": cpu_name(),
        "cpu_features": cpu_features(),
        "cores": cores(),
        "system": f"{platform.system()} {platform.machine()}",
    }


@functools.cache
def versions() -> dict[str, str]:
    found = {"python": platform.python_version()}
    for package in _PACKAGES:
        with contextlib.suppress(metadata.PackageNotFoundError):
            found[package] = metadata.version(package)
    return found
