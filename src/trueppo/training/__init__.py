"""The one training loop, and evaluation. Nothing here writes a file or prints."""
