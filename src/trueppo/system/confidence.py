"""The interval of a mean of a few trials or episodes."""

import math

import numpy as np
from scipy import special

# Normal scores would need 0.975 for 95%. The rest allows for the long bootstraps of real ones.
QUANTILE = 0.985


def t_margin(trials: np.ndarray) -> np.ndarray:
    """Half the width of the interval of a mean, along the first axis. It needs two trials."""
    error = trials.std(axis=0, ddof=1) / math.sqrt(len(trials))
    return np.asarray(special.stdtrit(len(trials) - 1, QUANTILE) * error)
