"""Atari games: their names, the emulator's loop and its screen."""
