"""From the same weights, rollout and minibatch order, preset `sb3` ends where SB3 does."""

import numpy as np
import pytest
import torch
from gymnasium import spaces
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.logger import Logger

from tests.probes import Anything
from trueppo import Config, Run

STEPS, ENVS = 40, 2  # a rollout of 80 leaves a last minibatch of 16
VECTOR, IMAGE = spaces.Box(-2, 2, (5,)), spaces.Box(0, 255, (44, 44, 3), np.uint8)
CHOICE, NUMBERS = spaces.Discrete(3), spaces.Box(-1, 1, (2,))


def in_our_layout(policy, pixels):
    """SB3's parameters in our order. Its flattened features are channels-first, ours -last."""
    head = [policy.action_net.weight, policy.action_net.bias]
    head = [policy.log_std, *head] if hasattr(policy, "log_std") else head
    if pixels:
        *convolutions, dense, bias = policy.features_extractor.parameters()
        dense = dense.view(512, 64, -1).transpose(1, 2).flatten(1)
        return [*convolutions, dense, bias, *head, *policy.value_net.parameters()]
    towers = policy.mlp_extractor
    return [
        *(*towers.policy_net.parameters(), *head),
        *(*towers.value_net.parameters(), *policy.value_net.parameters()),
    ]


class Orders:
    """One shuffle for both libraries. SB3 numbers its samples environment by environment."""

    def __init__(self, transposed):
        self.random, self.transposed = np.random.default_rng(0), transposed

    def permutation(self, count):
        order = self.random.permutation(count)
        return order % ENVS * STEPS + order // ENVS if self.transposed else order


class Replayed(Anything):
    """Its episodes depend on its number alone, so both libraries meet the same ones."""

    def __init__(self, number, *spaces):
        super().__init__(*spaces)
        self.np_random = np.random.default_rng(number)

    def reset(self, *, seed=None, options=None):
        return super().reset()

    def _seen(self):
        if self.observation_space != IMAGE:
            return super()._seen()
        # Few pictures. Among many, some ReLU lies within rounding of its kink, where the two
        # libraries may take different sides; Adam then turns that into a whole step.
        pictures = np.random.default_rng(self.np_random.integers(3))
        return pictures.integers(0, 256, IMAGE.shape, np.uint8), {}


@pytest.mark.parametrize(
    ("observed", "acted", "engine"),
    [
        *(
            (VECTOR, acted, engine)
            for acted in (CHOICE, NUMBERS)
            for engine in ("torch", "compiled")
        ),
        (IMAGE, CHOICE, "torch"),
    ],
)
@pytest.mark.filterwarnings("ignore:You have specified a mini-batch size")
def test_one_update_gives_sb3s_advantages_and_weights(observed, acted, engine, monkeypatch):
    def factory():
        numbers = iter(range(ENVS))
        return lambda: Replayed(next(numbers), observed, acted)

    pixels = observed is IMAGE
    peer = PPO(
        "CnnPolicy" if pixels else "MlpPolicy",
        make_vec_env(factory(), ENVS),
        n_steps=STEPS,
        seed=0,
        device="cpu",
    )
    config = Config.from_preset("sb3", num_envs=ENVS, rollout_steps=STEPS, engine=engine, seed=0)
    with Run(
        factory(), config.replace(shared_encoder=pixels, precision="fp32", device="cpu")
    ) as run:
        ours = run._trainer.learners[0].model.network.trainable()
        for our, their in zip(ours, in_our_layout(peer.policy, pixels), strict=True):
            our.data.copy_(their)
        before = [our.detach().clone() for our in ours]
        run._trainer.learners[0].algorithm.shuffler = Orders(transposed=False)
        rollout = next(run).rollout
    assert rollout.truncated.any() and rollout.terminated.any()

    # SB3 takes our actions. Values, log-probabilities and everything after them are its own.
    actions = iter(torch.tensor(rollout.actions["discrete" if acted is CHOICE else "continuous"]))
    kind = type(peer.policy.action_dist)
    monkeypatch.setattr(kind, "sample", lambda self: next(actions).squeeze(1))
    monkeypatch.setattr(np.random, "permutation", Orders(transposed=True).permutation)
    peer.set_logger(Logger(None, []))
    peer.learn(STEPS * ENVS)

    np.testing.assert_allclose(
        rollout.advantages.T.ravel(), peer.rollout_buffer.advantages.ravel(), atol=1e-5
    )
    assert max((our - old).abs().max() for our, old in zip(ours, before, strict=True)) > 1e-3
    for our, their in zip(ours, in_our_layout(peer.policy, pixels), strict=True):
        torch.testing.assert_close(our, their, atol=1e-5, rtol=0)
