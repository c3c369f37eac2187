"""A memory of your own: one gate decides how much of each new input to let in.

The task shows a cue, waits, and then asks for it. With no memory, half of the answers are right.
"""

import gymnasium as gym
import numpy as np
import torch
from torch import nn

import trueppo


class Recall(gym.Env):
    observation_space = gym.spaces.Box(-1, 1, (1,))
    action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.steps_left = int(self.np_random.integers(2)), 6
        return np.float32([2 * self.cue - 1]), {}

    def step(self, action):
        self.steps_left -= 1
        is_asked = self.steps_left == 0
        return np.float32([0]), float(is_asked and action == self.cue), is_asked, False, {}


class GatedAverage(nn.Module):
    def __init__(self, features, state_size):
        super().__init__()
        self.linear = nn.Linear(features, 2 * state_size)

    def forward(self, features, state):
        gate, candidate = self.linear(features).chunk(2, dim=1)
        state = torch.lerp(state, candidate, (gate - 2).sigmoid())  # at first it keeps most
        return state, state


ENV = Recall
SETTINGS = {"memory": GatedAverage, "memory_size": 16, "steps": 16_000}
SETTINGS |= {"eval_episodes": 100, "eval_deterministic": True}

if __name__ == "__main__":
    print(f"{trueppo.train(ENV, seed=1, **SETTINGS).evaluation.mean:.0%} of the answers are right")
