"""A Lagrange multiplier keeps a cost from `info` under its limit.

The reward pays for speed, and speed makes heat. The price of heat rises while there is too much of
it, and falls otherwise. A term in the present excess damps the swings.
"""

import gymnasium as gym
import numpy as np

import trueppo

LIMIT = 0.25  # of the mean heat a step. Full speed makes nearly 1.


class Motor(gym.Env):
    observation_space = gym.spaces.Box(-1, 1, (1,))
    action_space = gym.spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.speed = 0.0
        return np.float32([self.speed]), {}

    def step(self, action):
        self.speed += 0.2 * (float(action[0]) - self.speed)
        return np.float32([self.speed]), self.speed, False, False, {"heat": self.speed**2}


class PricedHeat:
    def __init__(self):
        self.multiplier = 0.0

    def __call__(self, rollout):
        heat = rollout.info["heat"]
        excess = float(heat.mean()) - 0.9 * LIMIT  # the margin is for the noise around the mean
        self.multiplier = max(0.0, self.multiplier + 0.5 * excess)
        return rollout.raw_rewards - max(0.0, self.multiplier + 2 * excess) * heat

    def state_dict(self):
        return {"multiplier": self.multiplier}

    def load_state_dict(self, state):
        self.multiplier = state["multiplier"]


ENV = Motor
SETTINGS = {"shape_rewards": PricedHeat, "rollout_info_keys": ["heat"]}
SETTINGS |= {"steps": 60_000, "max_episode_steps": 100}

if __name__ == "__main__":
    with trueppo.Run(ENV, trueppo.Config.from_preset("default", seed=1, **SETTINGS)) as run:
        for iteration in run:
            run.log(heat=iteration.rollout.info["heat"].mean())
    print(f"heat {iteration.metrics['heat']:.2f}, of at most {LIMIT}")
