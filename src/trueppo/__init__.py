"""Proximal Policy Optimization that you can trust.

Names load on first use, so that `trueppo --help` and worker processes never import torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from trueppo import maths as maths
    from trueppo.analysis.report import report
    from trueppo.api import evaluate, experiment, load, resume, train
    from trueppo.config import Config
    from trueppo.diagnosis.check import check
    from trueppo.diagnosis.diagnose import diagnose
    from trueppo.diagnosis.training.live import Run
    from trueppo.errors import Error
    from trueppo.training.agent import Agent
    from trueppo.training.progress import Iteration

__version__ = "0.1.0"
__all__ = [
    "Agent",
    "Config",
    "Error",
    "Iteration",
    "Run",
    "check",
    "diagnose",
    "evaluate",
    "experiment",
    "load",
    "report",
    "resume",
    "train",
]

_HOMES = {
    "Agent": "training.agent",
    "Config": "config",
    "Error": "errors",
    "Iteration": "training.progress",
    "Run": "diagnosis.training.live",
    "check": "diagnosis.check",
    "diagnose": "diagnosis.diagnose",
    "report": "analysis.report",
}


def __getattr__(name: str) -> Any:
    if name == "maths":
        return import_module("trueppo.maths")
    if name not in __all__:
        raise AttributeError(f"module 'trueppo' has no attribute {name!r}")
    return getattr(import_module(f"trueppo.{_HOMES.get(name, 'api')}"), name)


def __dir__() -> list[str]:
    return [*__all__, "maths", "__version__"]
