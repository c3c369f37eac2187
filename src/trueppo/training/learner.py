"""A learner: a network, its optimiser, its engine, and the algorithm that drives them."""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from trueppo.config import Config
from trueppo.engines.optimizer import Optimizer, OptimizerSpec
from trueppo.envs.contract import VectorEnv
from trueppo.errors import ConfigError, RunError
from trueppo.networks.layers import NetworkSpec
from trueppo.networks.model import Model
from trueppo.ppo.algorithm import Algorithm
from trueppo.ppo.objective import Objective
from trueppo.ppo.parts import Part, Parts
from trueppo.ppo.rollout import UpdateSpec
from trueppo.system.storage import State
from trueppo.training.choice import build_engine, choose
from trueppo.training.specs import Streams, imported_parts, select


class Learner:
    def __init__(
        self, envs: VectorEnv, config: Config, streams: Streams, earlier_choice: Mapping[str, Any]
    ) -> None:
        code, seed = imported_parts(config), int(streams.weights.generate_state(1)[0])
        self.model = model = Model(envs.layouts, select(NetworkSpec, config, **code), seed)
        model.measure_images(envs.latest.obs)
        seeds = zip(vars(Parts()), streams.parts.generate_state(4).tolist(), strict=True)
        parts = Parts(**{k: Part(k, code[k], seed) for k, seed in seeds if code[k] is not None})
        self.parts = parts.given()

        self.choice = choose(model, config, earlier_choice)
        losses = parts.trained_modules().to(device := torch.device(self.choice.device))
        if any(map(torch.nn.parameter.is_lazy, losses.parameters())):
            raise ConfigError("A loss cannot have lazy layers. Give the sizes of their inputs.")
        model.network.place(device, [p for p in losses.parameters() if p.requires_grad])
        self.engine = build_engine(self.choice, model, envs.num_envs)
        self.optimizer = Optimizer(model.network, select(OptimizerSpec, config, **code))

        has_memory, has_two_optimizers = config.memory != "none", len(self.optimizer.spans) > 1
        spec = select(
            UpdateSpec,
            config,
            sequence_length=min(config.sequence_length, config.rollout_steps) if has_memory else 1,
            value_epochs=(config.value_epochs or config.epochs) if has_two_optimizers else None,
        )
        self.objective = Objective(spec, parts)
        run_epoch = functools.partial(
            self.engine.update, objective=self.objective, optimizer=self.optimizer
        )
        shuffler, returns = np.random.default_rng(streams.minibatches), np.zeros(envs.num_envs)
        self.algorithm = Algorithm(
            spec, parts, model.reward_normalizer, returns, shuffler, self.engine.values, run_epoch
        )

    def check_weights(self, global_step: int) -> None:
        """After an update. It also spares the next one Adam's slowest numbers."""
        self.optimizer.drop_negligible()
        flat = self.model.network.flat
        if not (np.isfinite(flat.numpy()).all() if flat.is_cpu else flat.isfinite().all()):
            suspects = [*self.parts, *(["optimizer"] if self.optimizer.own else [])]
            yours = f" Check your {' and '.join(suspects)}, gradients too." if suspects else ""
            raise RunError(
                f"The weights became NaN or infinite at step {global_step:,}. Lower learning_rate, "
                f"or turn on normalize_obs and normalize_reward.{yours}"
            )

    def state_dict(self) -> State:
        model = self.model
        return {
            "shuffler": self.algorithm.shuffler.bit_generator.state,
            "returns": self.algorithm.returns.copy(),
            "model": self.model.state_dict(),
            "statistics": [
                model.obs_normalizer.holds_still,
                model.is_inherited,
                model.reward_normalizer.is_inherited,
            ],
            "adam": self.optimizer.state_dict(),
            "parts": {setting: part.state_dict() for setting, part in self.parts.items()},
        }

    def load_state_dict(self, state: State) -> None:
        self.algorithm.shuffler.bit_generator.state = state["shuffler"]
        self.algorithm.returns[...] = state["returns"]
        (model := self.model).load_state_dict(state["model"])
        flags = state.get("statistics", [False] * 3)
        (
            model.obs_normalizer.holds_still,
            model.is_inherited,
            model.reward_normalizer.is_inherited,
        ) = flags
        self.optimizer.load_state_dict(state["adam"])
        for setting in self.parts.keys() & state["parts"].keys():
            self.parts[setting].load_state_dict(state["parts"][setting])
