"""Many trials, on local cores or on Ray."""
