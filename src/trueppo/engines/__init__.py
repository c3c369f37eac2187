"""Two ways to act and to run an epoch on the same network. `torch` is the reference."""
