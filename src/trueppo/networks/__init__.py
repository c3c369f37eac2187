"""Normalisers, encoders, memory, action heads, and the actor-critic that joins them."""
