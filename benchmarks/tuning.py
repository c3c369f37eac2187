"""`tune`: from a poor start, where nothing helps, and from the default beside plain Optuna.

    python -m benchmarks.tuning rescue null gain [--jobs N] [--task ID]

Searches are kept under `trials/tuning/`, so a benchmark that was stopped goes on.
"""

import argparse
import itertools
import statistics
import time
from pathlib import Path

import optuna

import trueppo
from benchmarks import results
from trueppo.experiments import search_space

FOLDER, BANDIT = Path("trials/tuning"), f"{Path(__file__).with_name('tasks.py')}:NoisyBandit"
STEPS = {"CartPole-v1": 15_000, "Pendulum-v1": 25_000, "InvertedDoublePendulum-v5": 20_000}
QUIET = {"critic": "state", "eval_episodes": 0, "live_diagnosis": False}
DEFAULT = trueppo.Config.from_preset("default")
POOR = {"learning_rate": DEFAULT.learning_rate / 30, "gamma": 0.5, "entropy_coef": 1.0}
RESCUE_MINUTES, GAIN_MINUTES, SEARCHES = 10, 3, 40


def score(task: str, seed: int, **settings) -> float:
    """As `tune` scores a run: the mean of its last 100 episodes."""
    config = DEFAULT.replace(steps=STEPS[task], seed=seed, threads=1, workers=0, **QUIET)
    with trueppo.Run(task, config.replace(**settings)) as run:
        scores = [episode.score for iteration in run for episode in iteration.episodes]
    return statistics.fmean(scores[-100:])


def tuned(task: str, part: str, minutes: float, jobs: int, **settings) -> dict:
    options = {"preset": "default", "steps": STEPS[task], "out": FOLDER / part / task, **QUIET}
    started = time.monotonic()
    found = trueppo.tune(task, minutes=minutes, jobs=jobs, **options, **settings)
    return found | {"jobs": jobs, "share_of_minutes": (time.monotonic() - started) / 60 / minutes}


def rescue(task: str, jobs: int) -> dict:
    found = tuned(task, "rescue", RESCUE_MINUTES, jobs, **POOR)
    default = statistics.fmean(score(task, seed) for seed in found["seeds"][:10])
    way = found["gain"]["value"] / (default - found["baseline"]["value"])
    return found | {"default": default, "share_of_the_way": way}


def gain(task: str, jobs: int) -> dict:
    """Optuna has the same space and core-minutes, and its winner runs on our confirming seeds."""
    found, space = tuned(task, "gain", GAIN_MINUTES, jobs), search_space.around(DEFAULT, False)
    proposed, seeds = [], itertools.count(1)

    def objective(trial) -> float:
        proposed.append({name: values.drawn(trial, name) for name, values in space.items()})
        return score(task, next(seeds), **proposed[-1])

    study = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=1))
    study.optimize(objective, timeout=60 * GAIN_MINUTES * jobs)
    best = proposed[study.best_trial.number]
    fresh = statistics.fmean(score(task, seed, **best) for seed in found["seeds"])
    plain = {"trials": len(proposed), "settings": best, "claimed": study.best_value, "fresh": fresh}
    return found | {"optuna": plain}


def null(jobs: int) -> dict:
    options = {"num_envs": 2, "rollout_steps": 16, "steps": 128, "epochs": 1, "hidden_sizes": [4]}
    options |= {"trials": 6, "jobs": jobs, "search": {"env.colour": (0.0, 1.0)}, **QUIET}
    found = [
        trueppo.tune(BANDIT, seed=10_000 * k, out=FOLDER / f"null/{k}", **options)
        for k in range(1, SEARCHES + 1)
    ]
    confirmed = sum(bool(search["seeds"]) for search in found)
    better = sum(search["better"] for search in found)
    return {"searches": SEARCHES, "with_a_winner_to_confirm": confirmed, "better": better}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="+", choices=["rescue", "null", "gain"])
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--task", choices=STEPS)
    arguments = parser.parse_args()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    for part in (part for part in (rescue, gain) if part.__name__ in arguments.names):
        for task in [arguments.task] if arguments.task else STEPS:
            results.keep("tuning", f"{part.__name__}, {task}", part(task, arguments.jobs))
    if "null" in arguments.names:
        results.keep("tuning", "null", null(arguments.jobs))
