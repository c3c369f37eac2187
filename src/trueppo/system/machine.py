"""What this machine has: cores, CPU features and package versions."""

import atexit
import contextlib
import ctypes
import functools
import gc
import math
import os
import platform
from importlib import metadata
from pathlib import Path

import loky
from llvmlite import binding as llvm

from trueppo.errors import ConfigError

_PACKAGES = ("trueppo", "torch", "numpy", "numba", "scipy", "gymnasium", "ale-py", "mujoco")
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_CORES = "TRUEPPO_CORES"
# The instruction sets that decide which kernels run, as LLVM and as our files call them.
_FEATURES = {
    "amx-bf16": "amx_bf16",
    "avx2": "avx2",
    "avx512bf16": "avx512_bf16",
    "avx512f": "avx512f",
}
_start_up = contextlib.ExitStack()  # what `end_start_up` has to do


def cores() -> int:
    """Cores that this process may use, within its affinity, its quota and its share."""
    count: int = loky.cpu_count()
    if (ranks := os.environ.get("LOCAL_WORLD_SIZE", "")).isdecimal():  # torchrun's, on this machine
        count = max(1, count // max(1, int(ranks)))
    share = os.environ.get(_CORES, "")
    return max(1, min(count, int(share))) if share.isdecimal() else count


def memory_bytes() -> float:
    """The most that this process may have: the machine's, its cgroup's, or its own limit."""
    limits = [math.inf]
    if os.name == "posix":
        import resource

        limits += [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
        limits += [resource.getrlimit(resource.RLIMIT_AS)[0]]
    with contextlib.suppress(OSError, ValueError):  # no cgroup, or its limit is "max"
        limits += [int(Path("/sys/fs/cgroup/memory.max").read_text())]
    return min(limit for limit in limits if limit > 0)


def require_memory(size: float, what: str, settings: str) -> None:
    """Refuse what cannot fit before any of it is made."""
    if size > (most := memory_bytes()):
        raise ConfigError(
            f"{what} needs over {size / 1e9:,.0f} GB, and this machine allows {most / 1e9:,.0f}. "
            f"Lower {settings}."
        )


def share(count: int) -> dict[str, str]:
    """Environment variables that keep a process, and its libraries, to so many cores."""
    names = (_CORES, "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "OPENCV_FOR_THREADS_NUM")
    return dict.fromkeys(names, str(count))


@functools.cache  # once: a second start-up would freeze the objects of an earlier trial
def tune_process() -> None:
    """Settings that last as long as the process, so only a command may make them."""
    # Keep freed tensors' pages. Asking the system for them again costs up to a tenth of a run.
    with contextlib.suppress(OSError, AttributeError, TypeError):
        for option, size in ((_M_TRIM_THRESHOLD, 1 << 28), (_M_MMAP_THRESHOLD, 1 << 25)):
            ctypes.CDLL(None).mallopt(option, size)
    # Idle threads spin between operations, but not for so long that they starve the workers.
    os.environ.setdefault("GOMP_SPINCOUNT", "10000")
    # Importing torch and numba makes a million objects that never die. Looking for garbage among
    # them, as they come and again at the exit, is a fifth of a short run.
    begin_start_up()
    atexit.register(gc.freeze)


def begin_start_up() -> None:
    """Seldom collect garbage until `end_start_up`, and never among the objects alive then."""
    _start_up.callback(gc.set_threshold, *gc.get_threshold())
    _start_up.callback(gc.freeze)
    gc.set_threshold(200_000)


def end_start_up() -> None:
    """Collect garbage as often as Python would again, since an environment's may be large."""
    _start_up.close()


def cpu_name() -> str:
    """Its design, such as znver3, which a cloud's own name for it often hides."""
    return str(llvm.get_host_cpu_name())


@functools.cache
def cpu_features() -> list[str]:
    """The instruction sets that decide the last bits of a result."""
    present = llvm.get_host_cpu_features()
    return [ours for name, ours in _FEATURES.items() if present.get(name)]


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
    by_package = {"python": platform.python_version()}
    for package in _PACKAGES:
        with contextlib.suppress(metadata.PackageNotFoundError):
            by_package[package] = metadata.version(package)
    return by_package
