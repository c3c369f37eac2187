"""Trained agents, and playing whole episodes with them."""
