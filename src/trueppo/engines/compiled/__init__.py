"""PPO for MLPs as Numba kernels, in place on the network's flat buffer.

Activations are [units, B], so that the innermost loop runs over samples.
"""
