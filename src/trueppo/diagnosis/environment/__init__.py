"""Findings from playing an environment at random. Nothing here needs torch."""
