"""Environments side by side: in a list, in workers, or in the user's own vector."""
