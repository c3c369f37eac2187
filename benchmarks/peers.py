"""RLtools and rsl_rl on the tasks of `cores.py`. It imports nothing of ours.

python benchmarks/peers.py rltools|rsl_rl SECONDS THREADS
"""

import contextlib
import io
import sys
import time
from collections.abc import Callable

import gymnasium as gym
from gymnasium.envs.classic_control import PendulumEnv
from gymnasium.envs.registration import EnvSpec


class UnitPendulum(PendulumEnv):
    """RLtools takes only actions from -1 to 1. Both sides step this, under a time limit alone."""

    def __init__(self):
        super().__init__()
        self.action_space = gym.spaces.Box(-1, 1, (1,))

    def step(self, action):
        return super().step(2 * action)


def pendulum():
    spec = EnvSpec("UnitPendulum-v0", UnitPendulum, max_episode_steps=200, order_enforce=False)
    return gym.make(spec, disable_env_checker=True)


def rltools() -> tuple[Callable[[], object], int]:
    from rltools import PPO

    module = PPO(
        pendulum,
        enable_evaluation=False,
        interface_name="trueppo",
        TOTAL_STEP_LIMIT=10**8,
        EPISODE_STEP_LIMIT=200,
        N_ENVIRONMENTS=8,
        ON_POLICY_RUNNER_STEPS_PER_ENV=128,
        BATCH_SIZE=128,
        N_EPOCHS=10,
        NORMALIZE_OBSERVATIONS=True,
    )  # and its own 64 x 64 ReLU networks, which are its fastest
    return module.State(1).step, 8 * 128


def rsl_rl() -> tuple[Callable[[], object], int]:
    import torch
    from rsl_rl.runners import OnPolicyRunner
    from tensordict import TensorDict

    torch.set_num_threads(int(sys.argv[3]))
    vector = gym.make_vec("CartPole-v1", 1024, vectorization_mode="vector_entry_point")

    class Simulator:
        """It has Gaussian actions only, so the sign of one number pushes the cart."""

        num_envs, num_actions, cfg, device = 1024, 1, None, "cpu"
        obs = vector.reset(seed=1)[0]

        def get_observations(self):
            return TensorDict({"policy": torch.from_numpy(self.obs)}, [1024])

        def step(self, actions):
            self.obs, rewards, dead, cut, _ = vector.step((actions[:, 0] > 0).long().numpy())
            extras = {"time_outs": torch.from_numpy(cut)}
            ended = torch.from_numpy(dead | cut)
            return self.get_observations(), torch.from_numpy(rewards), ended, extras

    network = {"class_name": "MLPModel", "hidden_dims": [64, 64], "activation": "tanh"}
    network["obs_normalization"] = True
    algorithm = {"class_name": "PPO", "num_learning_epochs": 4, "num_mini_batches": 4}
    settings = {
        "num_steps_per_env": 32,
        "obs_groups": {"actor": ["policy"], "critic": ["policy"]},
        "algorithm": algorithm | {"schedule": "fixed", "use_clipped_value_loss": False},
        "actor": network | {"distribution_cfg": {"class_name": "GaussianDistribution"}},
        "critic": dict(network),
    }
    runner = OnPolicyRunner(Simulator(), settings)
    return lambda: runner.learn(1), 1024 * 32


if __name__ == "__main__":
    with contextlib.redirect_stdout(io.StringIO()):
        iterate, batch = {"rltools": rltools, "rsl_rl": rsl_rl}[sys.argv[1]]()
        iterate()
    print("ready", flush=True)
    for _ in sys.stdin:
        started, steps = time.perf_counter(), 0
        with contextlib.redirect_stdout(io.StringIO()):
            while time.perf_counter() - started < float(sys.argv[2]):
                iterate()
                steps += batch
        print("rate", steps / (time.perf_counter() - started), flush=True)
