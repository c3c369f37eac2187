"""4,096 pucks, stepped together as tensors, learn to slide onto their targets and stay there.

The class is all that trueppo needs. With a GPU, the whole rollout stays on it. The command
`trueppo train examples/batched_simulator.py:Pucks` takes it too.
"""

import gymnasium as gym
import torch

import trueppo

STEPS, FORCE, FRICTION, NEAR = 48, 0.02, 0.1, 0.1


class Pucks:
    single_action_space = gym.spaces.Box(-1, 1, (2,))

    def __init__(self, num_envs=4096, device=None):
        self.num_envs = num_envs
        self.device = device or ("cuda" if torch.cuda.is_available() else "cpu")
        self.random = torch.Generator(self.device)

    def draw(self, *shape):
        return torch.rand(self.num_envs, *shape, generator=self.random, device=self.device) * 2 - 1

    def reset(self, *, seed=None, options=None):
        self.random.manual_seed(seed or 0)
        self.offset, self.speed, self.time = self.draw(2), 0 * self.draw(2), 0 * self.draw()
        return self.look(), {}

    def look(self):
        return torch.cat([self.offset, self.speed], 1)

    def step(self, actions):
        self.speed += FORCE * actions - FRICTION * self.speed
        self.offset += self.speed
        self.time += 1
        distance, cut = self.offset.norm(dim=1), self.time == STEPS
        info = {"final_obs": self.look(), "final_info": {"is_success": distance < NEAR}}
        self.offset = torch.where(cut[:, None], self.draw(2), self.offset)
        self.speed *= ~cut[:, None]
        self.time *= ~cut
        return self.look(), -distance, torch.zeros_like(cut), cut, info


if __name__ == "__main__":
    run = trueppo.train(Pucks(), steps=1_000_000, hidden_sizes=(64, 64), seed=1, eval_episodes=0)
    result = trueppo.evaluate(run.agent, Pucks(1000), episodes=1000, deterministic=True, seed=2)
    print(f"After {run.global_step:,} steps, {result.success_rate:.0%} of the pucks end on target.")
