"""Findings from what a run has logged."""
