"""Why an agent is not learning: findings from an environment, or from the logs of a run."""
