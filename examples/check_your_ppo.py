"""Check one batch of your own PPO against `trueppo.maths`. Put your code in the two functions."""

import numpy as np
import torch

from trueppo import maths


def your_advantages(rewards, values, next_values, terminated, truncated):
    """This one has a common mistake: it treats a time limit as death."""
    advantages, carried = np.zeros_like(rewards), 0.0
    for t in reversed(range(len(rewards))):
        goes_on = ~(terminated[t] | truncated[t])
        delta = rewards[t] + 0.99 * next_values[t] * goes_on - values[t]
        advantages[t] = carried = delta + 0.99 * 0.95 * goes_on * carried
    return advantages


def your_policy_loss(logp, old_logp, advantages):
    ratio = (logp - old_logp).exp()
    return torch.max(-advantages * ratio, -advantages * ratio.clamp(0.8, 1.2)).mean()


def compare(name, yours, expected):
    gap = float(abs(yours - expected).max())
    print(f"{name}: " + ("agrees" if gap < 1e-5 else f"differs by up to {gap:.2f}"))


if __name__ == "__main__":
    random = np.random.default_rng(0)
    values = random.normal(size=(33, 4))
    rollout = {
        "rewards": random.normal(size=(32, 4)),
        "values": values[:-1],
        "next_values": values[1:],
        "terminated": random.random((32, 4)) < 0.1,
        "truncated": random.random((32, 4)) < 0.1,
    }
    expected = maths.gae(**rollout, gamma=0.99, gae_lambda=0.95)
    compare("advantages", your_advantages(**rollout), expected)

    batch = {k: torch.tensor(random.normal(size=64)) for k in ("logp", "old_logp", "advantages")}
    compare("policy loss", your_policy_loss(**batch), maths.policy_loss(**batch, clip=0.2))
