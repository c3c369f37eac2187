"""Teaching a new agent to act as a function does, or as demonstrations show."""
