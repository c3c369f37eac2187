"""Simple Policy Optimization (Xie et al. 2024, arXiv:2401.16025) in place of the clipped loss.

A clipped sample has no gradient, so nothing pulls its ratio back. SPO's penalty does.
"""

import trueppo

EPSILON = 0.2


def spo(minibatch, outputs):
    ratio, advantages = (outputs.logp - minibatch.old_logp).exp(), minibatch.advantages
    return -(ratio * advantages - advantages.abs() * (ratio - 1).square() / (2 * EPSILON)).mean()


ENV = "CartPole-v1"
SETTINGS = {"policy_loss": spo, "steps": 40_000, "num_minibatches": 4}

if __name__ == "__main__":
    print(f"score {trueppo.train(ENV, preset='classic', seed=1, **SETTINGS).evaluation.mean:.0f}")
