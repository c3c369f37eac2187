"""Other libraries' batched simulators, as Gymnasium vector environments."""
