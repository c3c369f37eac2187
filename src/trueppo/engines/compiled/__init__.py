"""PPO for MLPs as Numba kernels, in place on the network's flat buffer.

Each sample has a lane of the CPU's vectors, and its arithmetic never depends on its neighbours. So
a result is the same however the samples are shared out between workers or threads. Only `engine`
needs torch.
"""
