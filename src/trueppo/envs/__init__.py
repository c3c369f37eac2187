"""A name or factory becomes one vector interface. Nothing here imports torch."""
