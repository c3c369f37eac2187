"""A curiosity bonus finds a reward that chance, and so plain PPO, never does.

Random network distillation (Burda et al. 2018, arXiv:1810.12894): a student network learns to
copy a fixed, random teacher, and its error is large where the agent has rarely been.
"""

import gymnasium as gym
import torch
from torch import nn

import trueppo


class Lock(gym.Env):
    """Twelve right keys in a row open it. A wrong one sends the agent back to the start."""

    observation_space, action_space = gym.spaces.Discrete(13), gym.spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.depth = 0
        return self.depth, {}

    def step(self, action):
        is_right = action == (2, 0, 3, 1, 1, 3, 0, 2, 3, 0, 1, 2)[self.depth]
        self.depth = self.depth + 1 if is_right else 0
        return self.depth, float(self.depth == 12), self.depth == 12, False, {}


class Curiosity:
    def __init__(self):
        self.teacher = nn.Sequential(nn.Linear(13, 64), nn.Tanh(), nn.Linear(64, 16))
        self.student = nn.Sequential(nn.Linear(13, 64), nn.ReLU(), nn.Linear(64, 16))
        self.optimizer = torch.optim.Adam(self.student.parameters(), lr=1e-3)

    def __call__(self, rollout):
        obs = torch.tensor(rollout.obs["vector"])
        for _ in range(8):
            errors = (self.student(obs) - self.teacher(obs).detach()).square().mean(dim=2)
            self.optimizer.zero_grad()
            errors.mean().backward()
            self.optimizer.step()
        novelty = (errors / errors.mean()).detach().numpy()
        return rollout.raw_rewards + 0.01 * (novelty - 1)  # less its mean, or it pays to dawdle

    def state_dict(self):
        return {name: member.state_dict() for name, member in vars(self).items()}

    def load_state_dict(self, state):
        for name, member in vars(self).items():
            member.load_state_dict(state[name])


ENV = Lock
SETTINGS = {"shape_rewards": Curiosity, "steps": 100_000, "max_episode_steps": 30}

if __name__ == "__main__":
    print(f"{trueppo.train(ENV, seed=1, **SETTINGS).evaluation.mean:.0%} of the episodes open it")
