"""Sets, graphs, pointers and limits, on seeds 1 to 3, with no settings but those that they need.

    python -m benchmarks.sets dispatch energy salesman independent_set sizes --dispatch FILE

The file has a class `Dispatch`, its `LARGE` sizes, its rule and its `score`. It is not in this
repository. Each run's result is kept in `results/sets.json` as it ends, and is not made again, so
delete that file after a change of the recipe. Run `dispatch` and `sizes` with nothing beside them.
"""

import argparse
import resource
import runpy
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium import spaces

import trueppo
from benchmarks import results, set_tasks
from benchmarks.processes import in_a_new_process

SEEDS, SIZES = (1, 2, 3), (10, 100, 1000)
POINTERS = {"job": "jobs", "machine": "machines"}
TOURS, GRAPHS = 100, 300


def trained(env, **settings) -> tuple[trueppo.Agent, dict]:
    began = time.perf_counter()
    run = trueppo.train(env, **settings)
    figures = {"steps": settings["steps"], "seconds": round(time.perf_counter() - began)}
    return run.agent, figures | ({"keeps_limits": run.keeps_limits} if "limits" in settings else {})


def policies_of(agent: trueppo.Agent) -> dict:
    return {
        "sampled": lambda obs, mask=None: agent.act(obs, mask=mask, deterministic=False),
        "likeliest": lambda obs, mask=None: agent.act(obs, mask=mask, deterministic=True),
    }


def dispatch_scores(agent: trueppo.Agent, task: dict, **sizes) -> dict:
    """Tardiness and energy on the task's 300 instances. It raises at an illegal pair."""
    policies = policies_of(agent)
    return {name: task["score"](act, task["Dispatch"](**sizes)) for name, act in policies.items()}


def dispatch(seed: int, file: Path) -> dict:
    agent, figures = trained(f"{file}:Dispatch", seed=seed, steps=300_000, pointers=POINTERS)
    task = runpy.run_path(str(file))
    large = dispatch_scores(agent, task, **task["LARGE"])
    return figures | {"small": dispatch_scores(agent, task), "large": large}


def energy(seed: int, file: Path) -> dict:
    settings = {"seed": seed, "steps": 300_000, "pointers": POINTERS, "limits": {"energy": 1.10}}
    agent, figures = trained(f"{file}:Dispatch", **settings)
    return figures | dispatch_scores(agent, runpy.run_path(str(file)))


def salesman(seed: int, _: Path | None) -> dict:
    """The share by which tours are longer than the shortest."""
    env = set_tasks.Salesman
    agent, figures = trained(env, seed=seed, steps=1_000_000, pointers={"action": "cities"})
    policies = policies_of(agent) | {"nearest neighbour": set_tasks.nearest_neighbour}
    shortest, task = 0.0, env()
    for instance in range(TOURS):
        task.reset(seed=instance)
        shortest += set_tasks.shortest_tour(task.places) / TOURS
    gaps = {name: -mean_score(act, task, TOURS) / shortest - 1 for name, act in policies.items()}
    return figures | {"shortest": round(shortest, 3)} | {k: round(v, 4) for k, v in gaps.items()}


def independent_set(seed: int, _: Path | None) -> dict:
    env = set_tasks.IndependentSet
    agent, figures = trained(env, seed=seed, steps=100_000, pointers={"action": "nodes"})
    policies = policies_of(agent) | {"greedy": set_tasks.greedy}
    for nodes in (20, 60):
        scores = {name: mean_score(act, env(nodes), GRAPHS) for name, act in policies.items()}
        figures[f"{nodes} nodes"] = {name: round(score, 3) for name, score in scores.items()}
    return figures


def mean_score(policy, env: gym.Env, instances: int) -> float:
    total = 0.0
    for instance in range(instances):
        (obs, _), is_over = env.reset(seed=instance), False
        while not is_over:
            obs, reward, is_over, _, _ = env.step(policy(obs))
            total += reward
    return float(total / instances)


class Pick(gym.Env):
    """It costs almost nothing to step. Its bound is the same, whatever the elements present."""

    observation_space = spaces.Sequence(spaces.Box(0, 1, (4,)), stack=True)
    action_space = spaces.Discrete(max(SIZES))

    def __init__(self, elements):
        self.shape = elements, 4

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.rows = self.np_random.random(self.shape, np.float32)
        return self.rows, {}

    def step(self, action):
        reward, self.rows = self.rows[action, 0], self.np_random.random(self.shape, np.float32)
        return self.rows, float(reward), False, False, {}


def of_size(elements: int) -> dict:
    """In a process of its own, whose peak of memory is then this run's."""
    settings = {"pointers": {"action": "obs"}, "max_episode_steps": 20, "eval_episodes": 0}
    settings |= {"env_kwargs": {"elements": elements}, "seed": 1}
    trueppo.train(Pick, **settings | {"steps": 1, "env_kwargs": {"elements": 2}})  # compiles
    with trueppo.Run(Pick, trueppo.Config.from_preset("default", **settings)) as run:
        began = time.perf_counter()
        while time.perf_counter() < began + 15:
            next(run)
        steps, seconds = run.global_step, time.perf_counter() - began
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return {"steps_a_second": round(steps / seconds), "peak_mb": round(peak / 1024)}


PARTS = {part.__name__: part for part in (dispatch, energy, salesman, independent_set)}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="+", choices=[*PARTS, "sizes"])
    parser.add_argument("--seeds", type=int, nargs="+", default=SEEDS)
    parser.add_argument("--dispatch", type=Path)
    arguments = parser.parse_args()
    for name in arguments.names:
        if name == "sizes":
            results.keep("sets", name, {str(n): in_a_new_process(of_size, n) for n in SIZES})
            continue
        for seed in arguments.seeds:
            if not results.has("sets", key := f"{name} {seed}"):
                figures = in_a_new_process(PARTS[name], seed, arguments.dispatch)
                results.keep("sets", key, figures)
