"""All that an agent is: spaces, normalisers and network. Training changes one in place."""

import contextlib
from collections.abc import Iterator

import numpy as np
import torch

from trueppo.config import Config
from trueppo.envs.spaces.actions import ActionLayout
from trueppo.envs.spaces.observations import MASK, VECTOR, Arrays, ObservationLayout
from trueppo.networks.actor_critic import ActorCritic, Forward
from trueppo.networks.heads import draw_noise
from trueppo.networks.normalizers import ObservationNormalizer, RewardNormalizer
from trueppo.networks.pixels import SMALLEST_NATURE, Pixels
from trueppo.system.storage import State

_MODE_DEPENDENT = ("Dropout", "BatchNorm")


@contextlib.contextmanager
def torch_threads(count: int) -> Iterator[None]:
    """The thread count is the whole process's, so it is put back."""
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


class Model:
    def __init__(
        self,
        observations: ObservationLayout,
        actions: ActionLayout,
        config: Config,
        masked: bool,
        seed: int = 0,
    ) -> None:
        self.observations, self.actions = observations, actions
        self.config, self.masked = config, masked
        self.obs_normalizer = ObservationNormalizer(observations, config)
        self.reward_normalizer = RewardNormalizer(config)
        with torch.random.fork_rng(devices=[]), torch_threads(1):
            torch.default_generator.manual_seed(seed)
            self.network = ActorCritic(observations, actions, config)

    def notes(self) -> list[str]:
        kinds = {type(module).__name__ for module in self.network.modules()}
        found = sorted(kind for kind in kinds if any(word in kind for word in _MODE_DEPENDENT))
        note = (
            f"The encoder's {' and '.join(found)} layers always run in evaluation mode. In "
            "training mode they would move the probability ratio from 1 before any update."
        )
        notes = [*self.observations.notes, *([note] if found else [])]
        if self.config.subtract_background and not any(p.subtracts for _, p in self._pixels()):
            notes.append(
                f"subtract_background does nothing here: it needs a uint8 image of at least "
                f"{SMALLEST_NATURE} by {SMALLEST_NATURE}."
            )
        return notes

    def _pixels(self) -> list[tuple[str, Pixels]]:
        return [each for t in self.network.towers() for each in t.encoder.pixels().items()]

    def measure_images(self, obs: Arrays) -> None:
        for key, pixels in self._pixels():
            pixels.measure(obs[key])

    def settle_backgrounds(self, obs: Arrays) -> None:
        """`obs` are a rollout's, [T, N, ...]."""
        for key, pixels in self._pixels():
            pixels.settle(obs[key].reshape(-1, *obs[key].shape[2:]))

    def normalized(self, obs: Arrays) -> Arrays:
        """What the network reads, without adding to the statistics."""
        return {**obs, VECTOR: self.obs_normalizer.apply(obs[VECTOR])}

    def blank_memory(self, rows: int) -> np.ndarray:
        return np.zeros((rows, self.network.memory_width), np.float32)

    def forward(self, obs: Arrays, memory: np.ndarray) -> Forward:
        """The network's answer to flat, raw observations."""
        inputs = {key: self._tensor(array) for key, array in self.normalized(obs).items()}
        if not self.actions.options:  # a mask of no flags
            inputs.pop(MASK, None)
        with torch.no_grad():
            forward: Forward = self.network(inputs, self._tensor(memory))
        return forward

    def decide(
        self, obs: Arrays, memory: np.ndarray, random: np.random.Generator | None
    ) -> tuple[Arrays, np.ndarray]:
        """Flat actions, sampled if there is a generator; and the next memory."""
        forward = self.forward(obs, memory)
        noise = None if random is None else draw_noise(random, self.actions, len(memory))
        with torch.no_grad():
            actions = forward.policy.sample(None if noise is None else self._tensor(noise))
        return {k: v.cpu().numpy() for k, v in actions.items()}, forward.memory.cpu().numpy()

    def _tensor(self, array: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(array).to(self.network.flat.device)

    def state_dict(self) -> State:
        weights = self.network.state_dict()
        return {
            "network": {name: tensor.cpu().numpy().copy() for name, tensor in weights.items()},
            "obs_normalizer": self.obs_normalizer.state_dict(),
            "reward_normalizer": self.reward_normalizer.state_dict(),
        }

    def load_state_dict(self, state: State) -> None:
        """Raises ValueError, and changes nothing, where the weights are another network's."""
        ours = {name: tuple(tensor.shape) for name, tensor in self.network.state_dict().items()}
        theirs = {name: array.shape for name, array in state["network"].items()}
        for name in sorted(ours.keys() | theirs.keys()):
            if ours.get(name) != theirs.get(name):
                raise ValueError(
                    f"{name} is {theirs.get(name, 'absent')} in the file and "
                    f"{ours.get(name, 'absent')} here"
                )
        self.network.load_state_dict({k: torch.tensor(v) for k, v in state["network"].items()})
        self.obs_normalizer.load_state_dict(state["obs_normalizer"])
        self.reward_normalizer.load_state_dict(state["reward_normalizer"])
