"""The numbers that describe an iteration. None of them feeds back into training."""

import math

import numpy as np
import torch

from trueppo import maths
from trueppo.config import Config
from trueppo.engines.protocol import STATISTICS, Rollout
from trueppo.envs.spaces.actions import CONTINUOUS, DISCRETE
from trueppo.envs.spaces.observations import Arrays
from trueppo.networks.model import Model


def of_update(policy: np.ndarray, value: np.ndarray, config: Config) -> dict[str, float]:
    """Means over the minibatches of the policy's optimiser, and of the critic's."""
    if not len(policy):  # the rollout held only fillers
        policy = value = np.full((1, len(STATISTICS)), math.nan)
    row = dict(zip(STATISTICS, policy.mean(axis=0).tolist(), strict=True))
    row["value_loss"] = float(value[:, STATISTICS.index("value_loss")].mean())
    # Before the first step nothing has changed, so anything but 0 here is rounding, or a bug.
    del row["ratio_error"]
    row["first_ratio_error"] = float(policy[0, STATISTICS.index("ratio_error")])
    row["loss"] = (
        row["policy_loss"]
        + config.value_coef * row["value_loss"]
        - config.entropy_coef * row["entropy"]
        + row["extra_loss"]
    )
    if config.extra_loss is None:
        del row["extra_loss"]
    return row


def of_rollout(rollout: Rollout, model: Model) -> dict[str, float]:
    valid = rollout.valid
    values, targets = (a[valid].astype(np.float64) for a in (rollout.values, rollout.targets))
    row = {
        "explained_variance": maths.explained_variance(values=values, targets=targets),
        "mean_value": _mean(values),
        "mean_rewards_to_go": _mean(_rewards_to_go(rollout, model.config)[valid]),
        "mean_step_reward": _mean(rollout.raw_rewards[valid]),
        "rewarded_fraction": _mean(rollout.raw_rewards[valid] != 0),
    }
    if (log_std := model.network.policy.log_std) is not None:
        row["action_std"] = _mean(np.exp(log_std.detach().cpu().numpy()))
    return row


def distributions(rollout: Rollout, model: Model, clip: float) -> Arrays:
    """Samples for histograms. Ratios and the objective are those after the update."""
    valid = rollout.valid
    logp, old_logp = torch.from_numpy(_logp_now(rollout, model)[valid]), rollout.logp[valid]
    objective = maths.clipped_objective(
        logp=logp,
        old_logp=torch.from_numpy(old_logp),
        advantages=torch.from_numpy(rollout.advantages[valid]),
        clip=clip,
        dual_clip=model.config.dual_clip,
    )
    found = {
        "values": rollout.values[valid],
        "advantages": rollout.advantages[valid],
        "rewards_to_go": _rewards_to_go(rollout, model.config)[valid],
        "ratios": np.exp(logp.numpy() - old_logp),
        "objective": objective.numpy(),
    }
    columns = [*rollout.actions[DISCRETE][valid].T, *rollout.actions[CONTINUOUS][valid].T]
    found |= {f"action_{i}": column for i, column in enumerate(columns)}
    if (log_std := model.network.policy.log_std) is not None:
        found["action_std"] = np.exp(log_std.detach().cpu().numpy())
    return found


def _logp_now(rollout: Rollout, model: Model) -> np.ndarray:
    device, logp = model.network.flat.device, np.empty_like(rollout.logp)
    steps = max(1, 256 // logp.shape[1])
    for start in range(0, len(logp), steps):
        span = slice(start, start + steps)
        obs, actions, rest = (
            {k: torch.tensor(v[span]).flatten(0, 1).to(device) for k, v in arrays.items()}
            for arrays in (rollout.obs, rollout.actions, {"memory": rollout.memory})
        )
        with torch.no_grad():
            found = model.network(obs, rest["memory"]).policy.logp(actions)
        logp[span] = found.cpu().numpy().reshape(-1, logp.shape[1])
    return logp


def _rewards_to_go(rollout: Rollout, config: Config) -> np.ndarray:
    return maths.rewards_to_go(
        rewards=rollout.rewards,
        next_values=rollout.next_values,
        terminated=rollout.deaths(config.bootstrap_time_limit),
        truncated=rollout.truncated,
        gamma=config.gamma,
    )


def _mean(values: np.ndarray) -> float:
    return float(values.sum(dtype=np.float64)) / len(values) if len(values) else math.nan
