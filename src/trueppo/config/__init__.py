"""Every setting, typed, checked and documented once; and the files that hold settings."""

from trueppo.config.settings import Config

__all__ = ["Config"]
