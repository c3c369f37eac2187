"""Steps a second on a GPU, beside Stable-Baselines3 and rsl_rl on the same one.

    make gpu

The sides take turns of a few seconds. `--device cpu` only shows that the benchmark itself runs.
"""

import argparse
import contextlib
import io
import statistics
import time

import torch
from rsl_rl.runners import OnPolicyRunner
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_atari_env
from stable_baselines3.common.vec_env import SubprocVecEnv, VecFrameStack
from tensordict import TensorDict

import trueppo
from benchmarks import results
from examples.batched_simulator import Pucks

ROLLOUT, LONG = 24, {"steps": 10**9, "seed": 1, "eval_episodes": 0}


class PucksForRslRl(Pucks):
    num_actions, cfg = 2, None

    def get_observations(self):
        return TensorDict({"policy": self.look()}, [self.num_envs])

    def step(self, actions):
        _, rewards, _, cut, _ = super().step(actions.clamp(-1, 1))
        return self.get_observations(), rewards, cut, {"time_outs": cut}


# Each side gives a function that makes one iteration, and that iteration's steps.
def ours(env, preset: str, device: str, scopes, **settings):
    config = trueppo.Config.from_preset(preset, device=device, **LONG, **settings)
    run = scopes.enter_context(trueppo.Run(env, config))
    return lambda: next(run), run.config.batch_size


def rsl_rl(copies: int, device: str):
    (simulator := PucksForRslRl(copies, device)).reset()
    network = {"class_name": "MLPModel"}
    settings = {
        "num_steps_per_env": ROLLOUT,
        "obs_groups": {"actor": ["policy"], "critic": ["policy"]},
        "algorithm": {"class_name": "PPO"},
        "actor": network | {"distribution_cfg": {"class_name": "GaussianDistribution"}},
        "critic": dict(network),
    }
    runner = OnPolicyRunner(simulator, settings, device=device)
    return lambda: runner.learn(1), copies * ROLLOUT


def sb3(device: str, scopes):
    games = make_atari_env("ale_py:PongNoFrameskip-v4", 8, seed=1, vec_env_cls=SubprocVecEnv)
    scopes.callback(games.close)
    settings = {"n_steps": 128, "n_epochs": 4, "batch_size": 256, "clip_range": 0.1}
    model = PPO("CnnPolicy", VecFrameStack(games, 4), ent_coef=0.01, device=device, **settings)
    return lambda: model.learn(1024, reset_num_timesteps=False), 1024


def race(sides: dict, rounds: int, seconds: float) -> dict:
    rates = {name: [] for name in sides}
    for number in range(rounds + 1):  # the first round warms up
        for name, (iterate, batch) in sides.items():
            started, steps = time.perf_counter(), 0
            while not steps or time.perf_counter() - started < seconds:
                iterate()
                steps += batch
                if torch.cuda.is_available():
                    torch.cuda.synchronize()
            rates[name] += [round(steps / (time.perf_counter() - started))] * bool(number)
    ratios = [round(a / b, 2) for a, b in zip(*rates.values(), strict=True)]
    return rates | {"ratios": ratios, "median_ratio": statistics.median(ratios)}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda:0")
    device = parser.parse_args().device
    if device != "cpu" and not torch.cuda.is_available():
        raise SystemExit("PyTorch sees no GPU. Install a CUDA build of it.")
    copies, length = (64, (1, 0)) if device == "cpu" else (4096, (5, 5))
    with contextlib.ExitStack() as scopes, contextlib.redirect_stdout(io.StringIO()):
        pucks = {"trueppo": ours(Pucks(copies, device), "robotics", device, scopes)}
        figures = {"pucks": race(pucks | {"rsl_rl": rsl_rl(copies, device)}, *length)}
        pong = {"trueppo": ours("Pong", "atari", device, scopes), "sb3": sb3(device, scopes)}
        figures["pong"] = race(pong, *length)
    if device == "cpu":
        print(figures)
    else:
        results.keep("gpu", torch.cuda.get_device_name(device), figures)
