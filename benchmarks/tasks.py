"""Other people's environments, changed in one stated way."""

import gymnasium as gym
import numpy as np
from gymnasium.wrappers import TransformObservation, TransformReward


def cartpole_without_velocity() -> gym.Env:
    space = gym.spaces.Box(-np.inf, np.inf, (2,), np.float32)
    return TransformObservation(gym.make("CartPole-v1"), lambda obs: obs[::2], space)


def in_other_units(
    name: str = "CartPole-v1", reward: float = 1.0, scale: float = 1.0, shift: float = 0.0
) -> gym.Env:
    env = TransformReward(gym.make(name), lambda value: value * reward)
    space = gym.spaces.Box(-np.inf, np.inf, env.observation_space.shape, np.float32)
    return TransformObservation(env, lambda obs: obs * scale + shift, space)
