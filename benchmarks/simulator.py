"""mjlab, unwrapped: our scores and seconds beside rsl_rl's, at equal steps and on one thread.

    python -m benchmarks.simulator [--device cuda:0]

mjlab pins an older MuJoCo, so install it with trueppo in an environment of its own. rsl_rl trains
with mjlab's own recipe for the task. Each side's final policy then plays whole episodes with its
likeliest actions, in the same simulator, from the same seed. On a CPU, seconds are the core's.
"""

import argparse
import contextlib
import dataclasses
import io
import time

import mjlab.tasks  # noqa: F401  (which registers them)
import torch
from mjlab.envs import ManagerBasedRlEnv
from mjlab.rl import MjlabOnPolicyRunner, RslRlVecEnvWrapper
from mjlab.tasks.registry import load_env_cfg, load_rl_cfg

import trueppo
from benchmarks import results

TASK, SEEDS, COPIES, ITERATIONS, EPISODE_S = "Mjlab-Cartpole-Swingup", (1, 2, 3), 128, 40, 10.0
RECIPE = load_rl_cfg(TASK)
STEPS = ITERATIONS * COPIES * RECIPE.num_steps_per_env


def ours(simulator, seed: int, **settings):
    options = {"steps": STEPS, "seed": seed, "eval_episodes": 0, "threads": 1}
    agent = trueppo.train(simulator, **options, **settings).agent
    return lambda obs: torch.as_tensor(agent.act({"actor": obs["actor"]}, deterministic=True))


def rsl_rl(simulator, seed: int):
    torch.manual_seed(seed)
    wrapped = RslRlVecEnvWrapper(simulator, RECIPE.clip_actions)
    runner = MjlabOnPolicyRunner(wrapped, dataclasses.asdict(RECIPE), device=simulator.device)
    runner.learn(ITERATIONS, init_at_random_ep_len=True)
    return runner.get_inference_policy()


def robotics(simulator, seed: int):
    recipe = {"hidden_sizes": RECIPE.actor.hidden_dims, "rollout_steps": RECIPE.num_steps_per_env}
    return ours(simulator, seed, preset="robotics", **recipe)


def score(policy, simulator) -> float:
    obs, total = simulator.reset(seed=1000)[0], 0.0
    for _ in range(simulator.max_episode_length):
        obs, rewards, *_ = simulator.step(policy(obs))
        total += float(rewards.mean())
    return total


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    torch.set_num_threads(1)
    settings = load_env_cfg(TASK)
    settings.scene.num_envs, settings.episode_length_s = COPIES, EPISODE_S
    figures = {"task": TASK, "seeds": SEEDS, "copies": COPIES, "steps": STEPS}
    with contextlib.redirect_stdout(io.StringIO()):
        simulator = ManagerBasedRlEnv(settings, parser.parse_args().device)
        trueppo.train(simulator, steps=1, eval_episodes=0)  # both compile their kernels
        clock = time.process_time if simulator.device == "cpu" else time.perf_counter
        for seed in SEEDS:
            for name, train in {"default": ours, "robotics": robotics, "rsl_rl": rsl_rl}.items():
                simulator.seed(seed)
                started = clock()
                policy = train(simulator, seed)
                seconds = clock() - started
                with torch.no_grad():
                    row = figures.setdefault(name, {"scores": [], "seconds": []})
                    row["scores"].append(round(score(policy, simulator), 3))
                    row["seconds"].append(round(seconds, 1))
    results.keep("simulator", simulator.device, figures)
