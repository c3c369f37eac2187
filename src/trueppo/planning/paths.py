"""The engine, device, collector and workers: the fastest that serve all that a run needs."""

import dataclasses
import os
from typing import Self

import torch

from trueppo.config import Config
from trueppo.engines.compiled.engine import useful_threads
from trueppo.engines.compiled.portable import convolutional_towers
from trueppo.engines.features import COMPILED, Feature, Needs, needs_of, obstacle
from trueppo.envs.description import Description
from trueppo.envs.spaces.layouts import Layouts
from trueppo.errors import ConfigError
from trueppo.networks.model import Model
from trueppo.planning.given import Compute
from trueppo.system import machine as this_machine

# Multiplications in a minibatch's forward pass. Above this, torch's threads repay their overhead.
_WORTH_THREADS = 50_000_000
_MOST_IMAGES = 128  # Past so many in a step, torch's threads may well beat a worker's one.
_OF_THE_UPDATE: set[Feature] = {"own_loss", "own_optimizer", "low_precision", "exact_kl", "ranks"}
# What each fast collector serves. The general one is `stepwise`.
_ON_DEVICE: set[Feature] = _OF_THE_UPDATE | {
    *("gpu", "images", "grids", "own_encoder", "memory", "own_memory", "direct_std", "squashed"),
    "statistics_each_step",
}
_WHOLE_ROLLOUTS: set[Feature] = _OF_THE_UPDATE | {
    *("images", "measured_images", "frame_stack", "masks", "next_step_reset", "action_critic"),
    *("limits", "memory", "grids", "squashed", "beta"),
}


@dataclasses.dataclass(frozen=True)
class Machine:
    cores: int
    has_native_bf16: bool = False
    gpus: int = 0
    has_mps: bool = False
    processes: int = 1  # that torchrun has started
    local_rank: int = 0  # this one's number on its machine, and so its GPU
    processes_here: int = 1  # those on this machine

    @classmethod
    def here(cls, processes: int = 1) -> Self:
        return cls(
            this_machine.cores(),
            this_machine.has_native_bf16(),
            torch.cuda.device_count(),
            torch.backends.mps.is_available(),
            processes,
            int(os.environ.get("LOCAL_RANK", 0)),
            int(os.environ.get("LOCAL_WORLD_SIZE", 1)) if processes > 1 else 1,
        )


def needs_in(
    env: Description, config: Config, layouts: Layouts, device: str, processes: int
) -> Needs:
    """At any point of the run's schedules."""
    needs: dict[Feature, str] = {}
    for in_force in config.along_the_run():
        needs |= needs_of(in_force, layouts)
    images = layouts.observations.images
    is_running = config.normalize_obs and config.unit_free
    is_measured = any(config.subtract_background if f.is_photograph else is_running for f in images)
    more: dict[Feature, tuple[bool, str]] = {
        "gpu": (device != "cpu", f"device is {device}"),
        "ranks": (processes > 1, "several processes share the run"),
        "masks": (env.masked, "it has action masks"),
        "next_step_reset": (not env.resets_in_step, "it does not reset in the same step"),
        "measured_images": (is_measured, "the scale or background of an image is measured"),
    }
    return needs | {feature: why for feature, (holds, why) in more.items() if holds}


def choose_compute(
    env: Description, config: Config, model: Model, machine: Machine, earlier: Compute | None
) -> tuple[Compute, dict[str, str]]:
    """Also the reason for each field. On a resume, `auto` stays as it was, wherever it can."""
    minibatch = config.steps_a_minibatch
    has_images = "images" in needs_of(config, model.layouts)
    is_heavy = has_images or bool(model.observations.sets)
    is_heavy = is_heavy or minibatch * len(model.network.flat) > _WORTH_THREADS
    device, of_device = _device(env, config, machine, is_heavy, earlier)

    needs = needs_in(env, config, model.layouts, device, machine.processes)
    unserved = obstacle(needs, COMPILED)
    if config.engine == "compiled" and unserved:
        raise ConfigError(f"The compiled engine cannot serve: {unserved}. Set engine to auto.")
    if config.engine != "auto":
        engine, of_engine = config.engine, "as set"
    elif unserved:
        engine, of_engine = "torch", unserved
    elif earlier and earlier.engine == "torch":
        engine, of_engine = "torch", "as before"
    else:
        engine, of_engine = "compiled", "a small network on a CPU"

    if engine == "torch" and model.observations.images:
        has_images = is_heavy = True

    if config.precision == "tf32" and not device.startswith("cuda"):
        raise ConfigError(f"precision tf32 needs CUDA, and device is {device}. Set it to auto.")
    if config.precision != "auto":
        precision, of_precision = config.precision, "as set"
    elif earlier and earlier.precision == "fp32":
        precision, of_precision = "fp32", "as before"
    elif has_images and device == "cpu" and machine.has_native_bf16:
        precision, of_precision = "bf16", "images, on a CPU that has bf16 natively"
    else:
        precision, of_precision = "fp32", "bf16 pays only for images, on a CPU that has it natively"

    if config.threads != "auto":
        threads, of_threads = config.threads, "as set"
    elif earlier and earlier.engine == engine == "torch" and earlier.threads <= machine.cores:
        threads, of_threads = earlier.threads, "as before"
    else:
        useful = useful_threads(model, minibatch) if engine == "compiled" else None
        cores = max(1, machine.cores - (env.kind == "called"))  # which needs one for its calls
        threads = min(cores, useful or (machine.cores if is_heavy else 1))
        of_threads = "as many as a minibatch can keep busy"

    reasons = {"engine": of_engine, "device": of_device, "precision": of_precision}
    return Compute(engine, device, precision, threads), reasons | {"threads": of_threads}


def _device(
    env: Description, config: Config, machine: Machine, is_heavy: bool, earlier: Compute | None
) -> tuple[str, str]:
    if config.device == "auto" and earlier and earlier.device == "cpu":
        return "cpu", "as before"
    wanted = (
        env.device if config.device in ("auto", "cuda") and config.engine != "compiled" else None
    )
    is_crowded = machine.processes_here > max(machine.gpus, 1)
    if not (is_crowded and config.device == "auto"):
        _require_own_gpu(wanted or config.device, machine)
    if wanted and not is_crowded:
        return wanted, "the simulator's tensors lie there"
    if config.device == "cuda" and machine.local_rank:
        return require_device(f"cuda:{machine.local_rank}", machine), "as set, one for each process"
    if config.device != "auto":
        return require_device(config.device, machine), "as set"
    if not machine.gpus:
        return "cpu", "PyTorch sees no CUDA device"
    if is_crowded:
        return "cpu", "there are fewer GPUs than processes"
    if not is_heavy or config.engine == "compiled":
        return "cpu", "a small network is faster there than waiting for a GPU"
    return f"cuda:{machine.local_rank % machine.gpus}", "the network is large"


def _require_own_gpu(device: str, machine: Machine) -> None:
    """NCCL refuses two processes on one GPU."""
    if machine.processes_here == 1 or not device.startswith("cuda"):
        return
    if machine.processes_here > machine.gpus or device not in (
        "cuda",
        f"cuda:{machine.local_rank}",
    ):
        raise ConfigError(
            f"{machine.processes_here} processes cannot share {device}. Start one for each GPU, "
            "set device to cuda, and build any simulator on the GPU that LOCAL_RANK names."
        )


def require_device(device: str, machine: Machine) -> str:
    if device.startswith("cuda") and int(device.partition(":")[2] or 0) >= machine.gpus:
        raise ConfigError(
            f"device is {device}, but PyTorch sees {machine.gpus} CUDA devices. Set device to "
            "auto, or install a CUDA build of PyTorch."
        )
    if device == "mps" and not machine.has_mps:
        raise ConfigError("device is mps, but PyTorch sees no Apple GPU. Set device to auto.")
    return device


def choose_collector(
    env: Description, config: Config, model: Model, compute: Compute, machine: Machine
) -> tuple[str, str]:
    if env.kind == "called":
        return "called", "the simulator calls in"
    if env.kind == "game":
        return "game", "each player decides in its own turns"
    needs = needs_in(env, config, model.layouts, compute.device, machine.processes)
    if env.device is not None:
        elsewhere = f"device is {compute.device}" if compute.device != env.device else None
        if why := elsewhere or obstacle(needs, _ON_DEVICE):
            return "stepwise", why
        return "on_device", "the simulator and the network share a GPU"

    has_few = config.num_envs // machine.processes <= _MOST_IMAGES
    has_kernels = compute.engine == "compiled" or (has_few and convolutional_towers(model))
    if why := obstacle(needs, _WHOLE_ROLLOUTS):
        return "stepwise", why
    if not has_kernels:
        return "stepwise", "the network acts through torch"
    return "whole_rollouts", "the policy acts without torch, and its statistics hold still"
