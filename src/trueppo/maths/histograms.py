"""The Bellman target of a critic that predicts a histogram of the return."""

import numpy as np

from trueppo.maths.formulas import check_shapes
from trueppo.system.jit import Array, entry


def projected(*, chances: Array, shifts: Array, factors: Array, atoms: Array) -> Array:
    """The histograms [B, bins] of `shift + factor * Z`, where Z takes `atoms` with these `chances`.

    The atoms are evenly spaced. A value between two of them is shared between the two, so that the
    mean is kept. One past an end goes to that end.

    Source: Bellemare et al. 2017, arXiv:1707.06887, equation 7.
    """
    check_shapes("B", shifts=shifts, factors=factors, chances=chances[:, 0])
    check_shapes("bins", atoms=atoms, chances=chances[0])
    spacing = (float(atoms[-1]) - float(atoms[0])) / (len(atoms) - 1)
    firsts = (shifts + (factors - 1) * float(atoms[0])) / spacing
    out = np.zeros(chances.shape, np.float32)
    _share_out(chances, firsts, factors, out)
    return out


@entry
def _share_out(chances: Array, firsts: Array, factors: Array, out: Array) -> None:
    last = out.shape[1] - 1
    for i in range(last + 1):  # outermost, so that no sum waits for the one before it
        for b in range(len(out)):
            place = firsts[b] + factors[b] * i
            place = min(place, last) if place > 0 else 0.0
            below = min(int(place), last - 1)
            above = chances[b, i] * (place - below)
            out[b, below] += chances[b, i] - above
            out[b, below + 1] += above
