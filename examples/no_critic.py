"""Advantages with no critic: each step's discounted return, less the rollout's mean."""

import numpy as np

import trueppo


def returns_less_their_mean(rollout):
    rewards = rollout.rewards
    # Where the rollout or a time limit cuts an episode, the mean reward is taken to go on.
    beyond = np.full(rewards.shape, rewards.mean() / (1 - GAMMA))
    returns = trueppo.maths.rewards_to_go(
        rewards=rewards,
        next_values=beyond,
        terminated=rollout.terminated,
        truncated=rollout.truncated,
        gamma=GAMMA,
    )
    return returns - returns.mean(), returns


GAMMA = 0.98
ENV = "CartPole-v1"
SETTINGS = {"estimate_advantages": returns_less_their_mean, "value_coef": 0, "steps": 100_000}

if __name__ == "__main__":
    print(f"score {trueppo.train(ENV, preset='classic', seed=1, **SETTINGS).evaluation.mean:.0f}")
