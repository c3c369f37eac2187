"""The algorithm: a rollout, and the stages that turn it into a loss."""
