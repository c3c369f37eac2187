"""A curiosity bonus solves MountainCar, whose goal plain PPO does not find in time.

Random network distillation (Burda et al. 2018, arXiv:1810.12894): a student network learns to
copy a fixed, random teacher, and its error is large where the agent has rarely been.
"""

import torch
from torch import nn

import trueppo


class Curiosity:
    def __init__(self):
        self.teacher = nn.Sequential(nn.Linear(2, 64), nn.Tanh(), nn.Linear(64, 16))
        self.student = nn.Sequential(nn.Linear(2, 64), nn.ReLU(), nn.Linear(64, 16))
        self.optimizer = torch.optim.Adam(self.student.parameters(), lr=1e-3)

    def __call__(self, rollout):
        obs = torch.tensor(rollout.obs["vector"])
        for _ in range(8):
            errors = (self.student(obs) - self.teacher(obs).detach()).square().mean(dim=2)
            self.optimizer.zero_grad()
            errors.mean().backward()
            self.optimizer.step()
        novelty = (errors / errors.mean()).detach().numpy()
        # Each step costs 1. Less its mean, the bonus gives no reason to put off the goal.
        return rollout.raw_rewards + 0.5 * (novelty - 1)

    def state_dict(self):
        return {name: member.state_dict() for name, member in vars(self).items()}

    def load_state_dict(self, state):
        for name, member in vars(self).items():
            member.load_state_dict(state[name])


ENV = "MountainCar-v0"
SETTINGS = {"shape_rewards": Curiosity, "steps": 100_000}

if __name__ == "__main__":
    run = trueppo.train(ENV, seed=1, **SETTINGS)
    print(f"the goal is reached in {-run.evaluation.mean:.0f} steps; the limit is 200")
