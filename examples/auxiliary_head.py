"""An auxiliary head learns to tell, from the policy's features, where the pendulum will be next.

The loss is a module, so its parameters are trained too. Its name becomes a column of the log.
"""

import gymnasium as gym
from torch import nn

import trueppo

FEATURES = 64


class TellsHeight(gym.Wrapper):
    def __init__(self):
        super().__init__(gym.make("Pendulum-v1"))

    def step(self, action):
        obs, reward, terminated, truncated, info = self.env.step(action)
        return obs, reward, terminated, truncated, {**info, "height": obs[0]}


class HeightHead(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(FEATURES, 1)

    def forward(self, minibatch, outputs):
        height = self.linear(outputs.features).squeeze(1)
        return {"height_error": (height - minibatch.info["height"]).square().mean()}


ENV = TellsHeight
SETTINGS = {"extra_loss": HeightHead, "rollout_info_keys": ["height"], "steps": 16_000}
SETTINGS["hidden_sizes"] = (FEATURES, FEATURES)

if __name__ == "__main__":
    with trueppo.Run(ENV, trueppo.Config.from_preset("default", seed=1, **SETTINGS)) as run:
        errors = [iteration.metrics["height_error"] for iteration in run]
    print(f"the head's error fell {errors[0] / errors[-1]:.0f} times")
