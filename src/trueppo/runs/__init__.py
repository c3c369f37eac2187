"""The run folder: its logs and checkpoints, and the `Run` that writes them."""
