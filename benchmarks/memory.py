"""Memory with no option but `--memory` and `--steps`, beside plain settings.

    pip install popgym
    python -m benchmarks.memory asked more plain

A score is the mean of 200 sampled episodes. Each run has one core, is kept in `results/memory.json`
as it ends, and is not made again. `plain` lacks the recipe for memory, and `center_reward`.
"""

import argparse
import time

import popgym  # noqa: F401, which registers its tasks

import trueppo
from benchmarks import memory_tasks, results

STEPS, SEEDS = 1_000_000, (1, 2, 3)
POPGYM = ("RepeatPreviousEasy", "RepeatFirstEasy", "PositionOnlyCartPoleEasy")
ASKED = {name: f"popgym-{name}-v0" for name in POPGYM} | {"cue": memory_tasks.Cue}
MORE = {name: f"popgym-{name}-v0" for name in ("RepeatPreviousMedium", "CountRecallEasy")}
MORE["MemoryS7"] = "MiniGrid-MemoryS7-v0"
PLAIN = {"rollout_steps": 64, "sequence_length": 16, "memory_horizon": None}
PLAIN |= {"observe_action": False, "gae_lambda": "auto", "num_minibatches": 4}
PLAIN |= {"learning_rate": 1e-3, "hidden_sizes": (128, 128), "shared_encoder": False}
PLAIN |= {"center_reward": False, "kl_goal": 0.02, "entropy_coef": 0.005}
PARTS = {
    "asked": (ASKED, {"memory": "gru"}),
    "more": (MORE, {"memory": "gru"}),
    "plain": (MORE, {"memory": "gru", **PLAIN}),
}


def run(key: str, env, **settings) -> None:
    if results.has("memory", key):
        return
    began = time.process_time()
    agent = trueppo.train(env, steps=STEPS, threads=1, workers=0, eval_episodes=0, **settings).agent
    seconds = round(time.process_time() - began)
    score = round(trueppo.evaluate(agent, env, 200, seed=1000).mean, 3)
    results.keep("memory", key, {"score": score, "seconds": seconds})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="+", choices=PARTS)
    parser.add_argument("--seeds", type=int, nargs="+", default=SEEDS)
    parser.add_argument("--tasks", nargs="+")
    arguments = parser.parse_args()
    for seed in arguments.seeds:
        for part in arguments.names:
            tasks, settings = PARTS[part]
            for name in (name for name in tasks if name in (arguments.tasks or tasks)):
                run(f"{part} {name} {seed}", tasks[name], seed=seed, **settings)
