"""Preset default: beside published PPO and Stable-Baselines3, and by ingredient.

    python -m benchmarks.recipe mujoco control inventory holds memory peers ingredients

It needs `shimmy` and `dm_control`. `--jobs` runs go side by side, each on one core. They
are kept under `trials/recipe/`, so a benchmark that was stopped goes on. `--inventory FILE` names
another inventory task, with a class `Inventory` and a function `base_stock`. Empty that folder
when you change it.
"""

import argparse
import concurrent.futures
import json
import multiprocessing
import re
import statistics
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np

import trueppo
from benchmarks import replicate, results
from trueppo.system import usercode

FOLDER, SEEDS = Path("trials/recipe"), (1, 2, 3)
INVENTORY = Path(__file__).parents[1] / "examples/inventory.py"
# PPO's published means, and then those of SAC or D4PG. Sources are in docs/results.md.
MUJOCO = {"Humanoid": (787, 5488), "Ant": (3258, 5850), "Walker2d": (3589, 5007)}
MUJOCO |= {"Hopper": (2609, 3542), "HalfCheetah": (5784, 12139)}
CONTROL = {"walker-run": (31, 611), "finger-spin": (17, 823), "reacher-hard": (257, 942)}
CONTROL |= {"ball_in_cup-catch": (635, 967), "pendulum-swingup": (1, 756)}
TUNING = dict.fromkeys(("Ant-v4", "Walker2d-v4", "HalfCheetah-v4", "inventory"), 1e6)
TUNING |= {f"dm_control/{t}-v0": 5e5 for t in ("cheetah-run", "cartpole-swingup", "reacher-easy")}
TUNING |= {"Pendulum-v1": 1e5}
TIMED_STEPS = 60_000
PEER_SECONDS = {"HalfCheetah-v4": 60, "Pendulum-v1": 15}
SHORT = {"inventory": 6e4, "Pendulum-v1": 4e4, "Ant-v4": 1.5e5}
ON_ANT = ("nothing", "Muon", "steering by the KL")  # these are meant for many actions
LONG = [("steering by the KL", "Ant-v4"), ("layer normalisation", "HalfCheetah-v4")]
WITHOUT = {
    "nothing": {},
    "Muon": {"optimizer": "adam"},
    "layer normalisation": {"layer_norm": False},
    "wide ReLU networks": {"hidden_sizes": [64, 64], "activation": "tanh"},
    "steering by the KL": {"kl_goal": None},
    "a narrow first Gaussian": {"log_std_init": 0.0},
    "a quicker std": {"std_ratio": 1},
    "a low gae_lambda": {"gae_lambda": 0.95},
    "a reward scale that forgets": {"reward_window": 1},
    "counts on a log scale": {"count_scale": "linear"},
}


class Job(NamedTuple):
    task: str
    seed: int
    steps: float  # or for a peer, seconds
    method: str = "default"  # a preset, or sb3-ppo or sb3-sac
    changes: str = "{}"  # of settings, as JSON

    @property
    def path(self) -> Path:
        return FOLDER / (
            re.sub(r"[^\w.-]+", "_", str(tuple(self)).replace(str(Path.cwd()), "")) + ".json"
        )

    def result(self) -> dict:
        return json.loads(self.path.read_text())


def started(job: Job) -> trueppo.Run:
    env = f"{INVENTORY}:Inventory" if job.task == "inventory" else job.task
    settings = {"seed": job.seed, "steps": job.steps, "threads": 1, "workers": 0}
    settings |= {"eval_episodes": 0, **json.loads(job.changes)}
    trueppo.train(env, preset=job.method, **settings | {"steps": 1, "eval_episodes": 0})  # compiles
    return trueppo.Run(env, trueppo.Config.from_preset(job.method, **settings))


def _ours(job: Job, note) -> dict:
    with started(job) as run:
        note(None, [])
        for iteration in run:
            note(iteration.global_step, [episode.score for episode in iteration.episodes])
    if job.task == "inventory":
        return {"evaluation": trueppo.evaluate(run.agent, episodes=200, seed=1000).mean}
    return {"evaluation": run.evaluation and run.evaluation.mean}


def _peer(job: Job, note) -> dict:
    import stable_baselines3 as sb3
    import torch

    def go_on(local, _) -> bool:
        scores = [info["episode"]["r"] for info in local["infos"] if "episode" in info]
        return note(model.num_timesteps, scores) < job.steps

    torch.set_num_threads(1)
    model = getattr(sb3, job.method[4:].upper())("MlpPolicy", job.task, seed=job.seed, device="cpu")
    note(None, [])
    model.learn(10**9, go_on)
    return {}


def run(job: Job) -> None:
    episodes, began = [], [0.0]  # each episode's step, second and score

    def note(step: int | None, scores: list[float]) -> float:
        began[0] = time.process_time() if step is None else began[0]
        seconds = time.process_time() - began[0]
        episodes.extend((step, round(seconds, 2), score) for score in scores)
        return seconds

    if not job.path.exists():
        more = (_peer if job.method.startswith("sb3-") else _ours)(job, note)
        FOLDER.mkdir(parents=True, exist_ok=True)
        job.path.write_text(json.dumps({"episodes": episodes, "seconds": note(0, []), **more}))


def curve(job: Job, window: int | None = None, in_steps: bool = False) -> tuple[np.ndarray, ...]:
    """Seconds, and the mean of the last 100 scores; or on DeepMind Control, of the last 20."""
    steps, seconds, scores = np.array(job.result()["episodes"]).T
    sums, ends = np.cumsum([0, *scores]), np.arange(1, len(scores) + 1)
    starts = np.maximum(ends - (window or (20 if "dm_control" in job.task else 100)), 0)
    return steps if in_steps else seconds, (sums[ends] - sums[starts]) / (ends - starts)


def final(jobs: list[Job], window: int | None = None) -> list[float]:
    return [float(f"{curve(job, window)[1][-1]:.4g}") for job in jobs]


def seeds(task: str, *arguments, **options) -> list[Job]:
    return [Job(task, seed, *arguments, **options) for seed in SEEDS]


# Each part yields its runs, and when they have been made, its figures.
def mujoco():
    jobs = {task: seeds(f"{task}-v4", 1e6) for task in MUJOCO}
    yield jobs.values()
    scores = {task: final(runs) for task, runs in jobs.items()}
    ratios = {task: round(statistics.fmean(scores[task]) / MUJOCO[task][0], 2) for task in jobs}
    yield {**scores, "ratios": ratios, "geometric_mean": statistics.geometric_mean(ratios.values())}


def control():
    jobs = {task: seeds(f"dm_control/{task}-v0", 5e5) for task in CONTROL}
    yield jobs.values()
    scores = {task: final(runs) for task, runs in jobs.items()}
    yield {**scores, "mean": float(np.mean(list(scores.values())))}


def inventory():
    kinds = [(2e5, "default"), (1e6, "default")]
    jobs = {
        f"{preset} at {steps:,.0f}": seeds("inventory", steps, preset) for steps, preset in kinds
    }
    yield jobs.values()
    rule = usercode.import_object(f"{INVENTORY}:base_stock")
    costs = {
        name: [-round(job.result()["evaluation"]) for job in runs] for name, runs in jobs.items()
    }
    yield costs | {
        "base_stock": -round(trueppo.evaluate(rule, f"{INVENTORY}:Inventory", 200, seed=1000).mean)
    }


def holds():
    """The tasks of `replicate`, all with preset default."""
    jobs = {}
    for group in ("classic", "units", "foreign"):
        for name, (env, _, settings) in replicate.GROUPS[group].items():
            changes = {k: v for k, v in settings.items() if k != "steps"} | {"eval_episodes": 20}
            jobs[name] = seeds(env, settings["steps"], changes=json.dumps(changes))
    yield jobs.values()
    yield {
        name: [float(f"{job.result()['evaluation']:.4g}") for job in runs]
        for name, runs in jobs.items()
    }


def memory():
    """The memory task ends badly now and then, so three seeds say little."""
    env, _, settings = replicate.GROUPS["foreign"]["no-velocity"]
    changes = json.dumps(
        {k: v for k, v in settings.items() if k != "steps"} | {"eval_episodes": 20}
    )
    jobs = [Job(env, seed, settings["steps"], "default", changes) for seed in range(101, 113)]
    yield [jobs]
    yield {"default": [round(job.result()["evaluation"]) for job in jobs]}


def mean_curve(jobs: list[Job], *how, **options) -> tuple[np.ndarray, np.ndarray]:
    curves = [curve(job, *how, **options) for job in jobs]
    grid = np.linspace(max(x[0] for x, _ in curves), max(x[-1] for x, _ in curves), 500)
    return grid, np.mean([np.interp(grid, x, y) for x, y in curves], axis=0)


def peers():
    def jobs(task: str) -> dict[str, list[Job]]:
        return {"default": seeds(task, TUNING[task])} | {
            name: seeds(task, PEER_SECONDS[task], name) for name in ("sb3-ppo", "sb3-sac")
        }

    yield [runs for task in PEER_SECONDS for runs in jobs(task).values()]
    from matplotlib.figure import Figure

    figure = Figure((8, 3), layout="constrained")
    for axes, task in zip(figure.subplots(1, 2), PEER_SECONDS, strict=True):
        for number, (name, runs) in enumerate(jobs(task).items()):
            for seconds, scores in (curve(job, 16) for job in runs):
                axes.plot(seconds / 60, scores, f"C{number}", linewidth=0.5, alpha=0.4)
            seconds, scores = mean_curve(runs, 16)
            axes.plot(seconds / 60, scores, f"C{number}", label=name)
        axes.set(title=task, xlabel="minutes on one core", ylabel="mean of the last 16 scores")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right center", frameon=False)
    figure.savefig(Path(__file__).parents[1] / "docs/score-against-minutes.png", dpi=110)
    yield {
        task: {name: final(runs, 16) for name, runs in jobs(task).items()} for task in PEER_SECONDS
    }


def ingredients():
    jobs = {
        (name, task): seeds(task, steps, changes=json.dumps(changes))
        for name, changes in WITHOUT.items()
        for task, steps in SHORT.items()
        if {"Ant-v4": name in ON_ANT, "Pendulum-v1": "count_scale" not in changes}.get(task, True)
    }
    long = {
        (name, task): seeds(task, 1e6, changes=json.dumps(WITHOUT[name])) for name, task in LONG
    }
    yield [*jobs.values(), *long.values()]
    figures = {f"without {name}, {task}": final(runs, 16) for (name, task), runs in jobs.items()}
    yield figures | {
        f"without {n}, {task} in full": final(runs) for (n, task), runs in long.items()
    }


PARTS = {
    part.__name__: part for part in (mujoco, control, inventory, holds, memory, peers, ingredients)
}


def use_inventory(path: Path) -> None:
    global INVENTORY
    INVENTORY = path


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="+", choices=PARTS)
    parser.add_argument("--jobs", type=int)
    parser.add_argument("--inventory", type=Path, default=INVENTORY)
    arguments = parser.parse_args()
    use_inventory(arguments.inventory)
    fresh = multiprocessing.get_context("spawn")
    with concurrent.futures.ProcessPoolExecutor(
        arguments.jobs, fresh, use_inventory, [INVENTORY]
    ) as pool:
        for name in arguments.names:
            part = PARTS[name]()
            list(
                pool.map(run, [job for runs in next(part) for job in runs if not job.path.exists()])
            )
            results.keep("recipe", name, next(part))
