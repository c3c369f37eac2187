"""A kernel's result must not depend on where its arrays lie in memory."""

import os
import subprocess
import sys

import numba
import numpy as np

from trueppo.engines.compiled import losses, policy
from trueppo.system import machine


@numba.njit
def on_heap(values):
    """A copy from the allocator that the kernels use, so that their own arrays come to lie near."""
    return values.copy()


def sums(a, b, c, errors):
    of_log_std, samples = np.empty(1), np.arange(len(a))
    policy.gaussian_errors(a[None], np.zeros(1), b[:, None], samples, c, 0.0, errors, of_log_std)
    return {
        "policy_loss": losses.policy_loss(a, b, 0.2, np.inf)[0],
        "value_loss": losses.value_loss(a, b, c, 0.2, True, 0.5)[0],
        "gaussian_errors": of_log_std[0],
    }


def unsteady_kernels():
    rng, unsteady = np.random.default_rng(0), set()
    for size in range(4, 33):
        values, seen, heap = rng.normal(size=(4, size)), {}, []
        for _ in range(40):
            *inputs, errors = arrays = [on_heap(row) for row in values]
            heap.append(arrays)
            for name, total in sums(*inputs, errors[None]).items():
                if seen.setdefault(name, total) != total:
                    unsteady.add(name)
            if rng.random() < 0.5:
                heap.pop(rng.integers(len(heap)))
    return sorted(unsteady)


def test_sums_are_the_same_wherever_the_arrays_lie():
    # Code for Zen 4 has the widest loops, so it falls back to scalar ones at the widest distance.
    target = {"NUMBA_CPU_NAME": "znver4"} if "avx512f" in machine.cpu_features() else {}
    done = subprocess.run(
        [sys.executable, __file__], env=os.environ | target, capture_output=True, text=True
    )
    assert done.stdout == "[]\n", done.stderr


if __name__ == "__main__":
    print(unsteady_kernels())
