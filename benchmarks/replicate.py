"""Scores on fixed seeds, every one reported, beside the published or required figure.

    python -m benchmarks.replicate mujoco classic spinningup units foreign [--jobs N]

A task's name, such as Hopper-v4, runs that task alone. Trials are kept under `trials/`, so a run
that was stopped goes on.
"""

import argparse
import json
import statistics
from pathlib import Path

from scipy import stats

import trueppo
from benchmarks import results
from trueppo.diagnosis import published

TASKS_FILE = Path(__file__).parent / "tasks.py"
UNITS = {
    "unchanged": {},
    "rewards-x1000": {"reward": 1000},
    "rewards-x0.001": {"reward": 0.001},
    "observations-x1000": {"scale": 1000, "shift": 1000},
}
CLASSIC = {"CartPole-v1": 1e5, "Acrobot-v1": 3e5, "Pendulum-v1": 3e5, "LunarLander-v3": 1e6}
SHORT_UPDATE = {"epochs": 4, "num_minibatches": 4}
# group, then task: the environment, the number of seeds (from 1), and the settings
GROUPS = {
    "mujoco": {
        env: (env, 5, {"preset": "mujoco"})
        for env in ("HalfCheetah-v4", "Hopper-v4", "Walker2d-v4")
    },
    "classic": {
        env: (env, 5, {"preset": "classic", "steps": steps}) for env, steps in CLASSIC.items()
    },
    "spinningup": {"spinningup": ("CartPole-v1", 3, {"preset": "spinningup"})},
    "units": {
        name: (f"{TASKS_FILE}:in_other_units", 3, {"steps": 100_000, "env_kwargs": kwargs})
        for name, kwargs in UNITS.items()
    },
    "foreign": {
        "Taxi": ("Taxi", 3, {"steps": 200_000}),
        "DoorKey": ("MiniGrid-DoorKey-5x5-v0", 3, {"steps": 40_000, **SHORT_UPDATE}),
        "no-velocity": (
            f"{TASKS_FILE}:cartpole_without_velocity",
            3,
            {"steps": 150_000, "memory": "lstm", "shared_encoder": True, "hidden_sizes": [64]}
            | {"learning_rate": 3e-3, "sequence_length": 8, **SHORT_UPDATE},
        ),
    },
}


def against_cleanrl(env: str, scores: list[float]) -> dict:
    (row,) = (row for row in published.final_scores(env, 1e6) if row["source"] == "cleanrl")
    ours = statistics.fmean(scores), statistics.stdev(scores), len(scores)
    theirs = float(row["mean"]), float(row["std"]), int(row["runs"])
    welch = stats.ttest_ind_from_stats(*ours, *theirs, equal_var=False, alternative="less")
    return {"cleanrl": theirs, "ratio": round(ours[0] / theirs[0], 3), "p_below": welch.pvalue}


def run(group: str, task: str, jobs: int | None) -> None:
    env, seeds, settings = GROUPS[group][task]
    where = {"out": f"trials/{group}", "method": task if group == "units" else "ppo"}
    trials = trueppo.experiment(env, trials=seeds, jobs=jobs, eval_episodes=20, **where, **settings)
    if failed := [trial.error for trial in trials if trial.status != "done"]:
        raise SystemExit(failed[0])
    infos = [json.loads((trial.path / "info.json").read_text()) for trial in trials]
    figures = {
        "seeds": [trial.seed for trial in trials],
        "settings": settings,
        "last_100_episodes": [float(f"{trial.mean_reward:.5g}") for trial in trials],
        "evaluation": [float(f"{info['eval_mean_reward']:.5g}") for info in infos],
    }
    if group == "mujoco":
        figures |= against_cleanrl(env, [trial.mean_reward for trial in trials])
    results.keep("scores", f"{group}/{task}", figures)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "names", nargs="+", choices=[*GROUPS, *(t for g in GROUPS.values() for t in g)]
    )
    parser.add_argument("--jobs", type=int)
    arguments = parser.parse_args()
    for name in arguments.names:
        for group, tasks in GROUPS.items():
            for task in tasks:
                if name in (group, task):
                    run(group, task, arguments.jobs)
