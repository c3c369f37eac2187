"""Other people's environments, changed in one stated way."""

import gymnasium as gym
import numpy as np
from gymnasium.wrappers import TransformObservation, TransformReward

# `atari-fast` with only those of its ingredients that any PPO has.
PLAIN_ATARI_FAST = {"optimizer": "adam", "policy_head_ratio": 1, "kl_goal": None, "habit_std": 0}
PLAIN_ATARI_FAST |= {"num_minibatches": 8, "value_coef": 0.5, "entropy_schedule": "constant"}
PLAIN_ATARI_FAST |= {"image_layer_norm": False}


def cartpole_without_velocity() -> gym.Env:
    space = gym.spaces.Box(-np.inf, np.inf, (2,), np.float32)
    return TransformObservation(gym.make("CartPole-v1"), lambda obs: obs[::2], space)


def in_other_units(
    name: str = "CartPole-v1", reward: float = 1.0, scale: float = 1.0, shift: float = 0.0
) -> gym.Env:
    env = TransformReward(gym.make(name), lambda value: value * reward)
    space = gym.spaces.Box(-np.inf, np.inf, env.observation_space.shape, np.float32)
    return TransformObservation(env, lambda obs: obs * scale + shift, space)


class NoisyBandit(gym.Env):
    """One choice of four, and a very noisy reward. `colour` changes nothing but the noise drawn."""

    observation_space, action_space = gym.spaces.Discrete(1), gym.spaces.Discrete(4)

    def __init__(self, colour: float = 0.0, bonus: float = 0.0):
        self.salt, self.bonus = abs(hash(colour)), bonus

    def reset(self, *, seed=None, options=None):
        self.random = np.random.default_rng([seed, self.salt])
        return 0, {}

    def step(self, action):
        if self.bonus > 9:
            raise OverflowError("the bonus is too large")
        return 0, self.bonus + action / 4 + self.random.normal(), True, False, {}
