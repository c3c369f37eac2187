"""What the machine settings become here, and why."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import torch

from trueppo.config import Config
from trueppo.engines.compiled.engine import CompiledEngine, useful_threads
from trueppo.engines.protocol import Engine
from trueppo.engines.torch.engine import TorchEngine
from trueppo.errors import ConfigError
from trueppo.networks.model import Model
from trueppo.system import machine
from trueppo.training.specs import obstacle_in

# Multiplications in a minibatch's forward pass. Above this, torch's threads repay their overhead.
_WORTH_THREADS = 50_000_000


@dataclasses.dataclass(frozen=True)
class Choice:
    device: str
    engine: str
    engine_reason: str
    precision: str
    threads: int

    def notes(self, model: Model, config: Config) -> list[str]:
        if self.engine == config.engine or self.engine == "compiled" or self.device != "cpu":
            return []
        if model.observations.images or self.engine_reason == "as before":
            return []
        return [
            f"This run is on the torch engine, which is several times slower for an MLP, because "
            f"{self.engine_reason}."
        ]


def choose(model: Model, config: Config, earlier: Mapping[str, Any]) -> Choice:
    """`earlier` holds what `auto` became before a resume."""
    config = config.replace(**earlier)
    is_heavy = _is_heavy(model, config)
    device = _device(config, is_heavy)
    obstacle = _compiled_obstacle(model, config, device)
    if config.engine == "compiled" and obstacle:
        raise ConfigError(f"The compiled engine cannot serve: {obstacle}. Set engine to auto.")
    if config.engine != "auto":
        engine, reason = config.engine, "as before" if "engine" in earlier else "as set"
    elif obstacle:
        engine, reason = "torch", obstacle
    else:
        engine, reason = "compiled", "an MLP on a CPU"

    precision = config.precision
    if precision == "auto":
        pays = bool(model.observations.images) and is_heavy and device == "cpu"
        precision = "bf16" if pays and machine.has_native_bf16() else "fp32"
    threads = config.threads
    if threads == "auto" and engine == "compiled":
        threads = min(machine.cores(), useful_threads(model, _minibatch(config)))
    elif threads == "auto":
        threads = machine.cores() if is_heavy else 1
    return Choice(device, engine, reason, precision, threads)


def build_engine(choice: Choice, model: Model, num_envs: int) -> Engine:
    if choice.engine == "torch":
        return TorchEngine(model, choice.threads, choice.precision == "bf16")
    return CompiledEngine(model, choice.threads, num_envs)


def _minibatch(config: Config) -> int:
    return config.minibatch_size or config.batch_size // (config.num_minibatches or 4)


def _is_heavy(model: Model, config: Config) -> bool:
    work = _minibatch(config) * len(model.network.flat)
    return bool(model.observations.images) or work > _WORTH_THREADS


def _device(config: Config, is_heavy: bool) -> str:
    if config.device == "auto":  # a small network is faster on the CPU that it would wait for
        wanted = is_heavy and config.engine != "compiled"
        return "cuda:0" if wanted and torch.cuda.is_available() else "cpu"
    if config.device.startswith("cuda"):
        count = torch.cuda.device_count()
        if int(config.device.partition(":")[2] or 0) >= count:
            raise ConfigError(
                f"device is {config.device}, but PyTorch sees {count} CUDA devices. Set device to "
                "auto, or install a CUDA build of PyTorch."
            )
    if config.device == "mps" and not torch.backends.mps.is_available():
        raise ConfigError("device is mps, but PyTorch sees no Apple GPU. Set device to auto.")
    return config.device


def _compiled_obstacle(model: Model, config: Config, device: str) -> str | None:
    has_shape = model.actions.continuous and config.distribution != "gaussian"
    of_settings = obstacle_in(config)
    obstacles = {
        "the observation has an image": model.observations.images,
        of_settings: of_settings,
        f"distribution is {config.distribution}": has_shape,
        f"device is {device}": device != "cpu",
    }
    return next((reason for reason, holds in obstacles.items() if holds), None)
