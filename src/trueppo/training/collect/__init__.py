"""Stepping the environments to make a rollout."""
