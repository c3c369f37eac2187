"""An environment with nested observations, a mask and a success flag, trained with no wrapper.

python examples/own_environment.py
trueppo train examples/own_environment.py:Corridor --steps 10k --env-kwargs length=6
"""

import gymnasium as gym
import numpy as np

import trueppo


class Corridor(gym.Env):
    """Walk to the end that the sign points at. Stepping into a wall is illegal."""

    def __init__(self, length=6):
        self.length = length
        self.observation_space = gym.spaces.Dict(
            position=gym.spaces.Box(0, length, (1,), np.int64), sign=gym.spaces.Discrete(2)
        )
        self.action_space = gym.spaces.Discrete(3, start=-1)  # left, wait, right

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)  # all randomness comes from np_random, so that resume is exact
        self.position, self.sign = self.length // 2, int(self.np_random.integers(2))
        return self.observe(), {}

    def step(self, action):
        self.position += int(action)
        arrived = self.position == self.sign * self.length
        return self.observe(), 1.0 if arrived else -0.1, arrived, False, {"is_success": arrived}

    def observe(self):
        return {"position": np.array([self.position]), "sign": self.sign}

    def action_masks(self):
        return [self.position > 0, True, self.position < self.length]


if __name__ == "__main__":
    run = trueppo.train(Corridor, steps=10_000, max_episode_steps=30, seed=1)
    result = trueppo.evaluate(run.agent, episodes=20, deterministic=True, seed=0)
    print(f"success rate {result.success_rate:.0%}")

    env = Corridor()
    observation, _ = env.reset(seed=0)
    print("first action:", run.agent.act(observation, deterministic=True, mask=env.action_masks()))
