"""Preset default beside SAC, and beside the state critic as the first release had it.

    python -m benchmarks.recipe control mujoco holds sooner minutes --inventory FILE --reach FILE

It needs `shimmy` and `dm_control`, and `minutes` needs `sbx-rl` too. Runs go side by side, each on
one core, but those of `minutes` take turns with the whole machine. Each run's result is kept in
`results/recipe-runs.json` as it ends, and is not made again. Delete that file after a change of the
recipe. The two files name tasks with a class `Inventory` or `Reach`, which are not in this
repository. Without them, those tasks are left out.
"""

import argparse
import concurrent.futures
import json
import multiprocessing
import statistics
import time
from pathlib import Path
from typing import NamedTuple

import gymnasium as gym
import numpy as np

import trueppo
from benchmarks import replicate, results, tasks

RUNS, SEEDS = results.FOLDER / "recipe-runs.json", (1, 2, 3)
# SAC's means at 500,000 steps, from dojeon-ai/SimbaV2, results/.
CONTROL = {"walker-run": 516, "reacher-hard": 967, "ball_in_cup-catch": 974}
CONTROL |= {"pendulum-swingup": 837, "fish-swim": 525, "quadruped-walk": 148}
MUJOCO = {"Ant-v4": 4971, "HalfCheetah-v4": 9839, "Hopper-v4": 2887, "Humanoid-v4": 3276}
MUJOCO |= {"Walker2d-v4": 3603}
TUNED_CONTROL = ("cheetah-run", "walker-walk", "finger-spin", "reacher-easy", "cartpole-swingup")
TUNED_CONTROL += ("cartpole-swingup_sparse",)
# The tuning tasks: the steps that the release is given, and those that we plan.
TUNING = dict.fromkeys(("Ant-v4", "HalfCheetah-v4", "Hopper-v4"), (1_000_000, 500_000))
TUNING |= {"inventory": (1_000_000, 200_000), "regulator": (500_000, 500_000)}
TUNING |= {"Pendulum-v1": (100_000, 30_000), "reach": (120_000, 120_000)}
TUNING |= dict.fromkeys(TUNED_CONTROL, (500_000, 250_000))
# With these, preset default trains the first release's agents.
RELEASE = {"critic": "state", "center_reward": False}
MINUTES, POINTS = 1.5, 25
ENVS = {"regulator": f"{replicate.TASKS_FILE}:Regulator"}


class Job(NamedTuple):
    task: str
    seed: int
    steps: int
    method: str = "default"  # or release, or a peer

    @property
    def key(self) -> str:
        return " ".join(map(str, self))

    def result(self) -> dict:
        return kept()[self.key]


def kept() -> dict[str, dict]:
    return json.loads(RUNS.read_text()) if RUNS.exists() else {}


def keep(job: Job, result: dict) -> None:
    lines = (f"{json.dumps(k)}: {json.dumps(v)}" for k, v in (kept() | {job.key: result}).items())
    RUNS.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    print(job.key, {name: value for name, value in result.items() if name != "curve"}, flush=True)


def rounded(number: float) -> float:
    return float(f"{number:.4g}")


def thinned(episodes: list[tuple[float, float]], window: int) -> list[list[float]]:
    """Seconds, and the mean of the latest scores by then."""
    seconds, scores = np.array(episodes).reshape(-1, 2).T
    ends = np.unique(np.linspace(0, len(scores), POINTS + 1).astype(int))[1:]
    means = (scores[max(0, end - window) : end].mean() for end in ends)
    return [[rounded(seconds[end - 1]), rounded(m)] for end, m in zip(ends, means, strict=True)]


def env_and_settings(job: Job, envs: dict[str, str]) -> tuple[str, dict]:
    settings = {"seed": job.seed, "steps": job.steps, "eval_episodes": 0}
    settings |= RELEASE if job.method == "release" else {}
    if job.task in (*CONTROL, *TUNED_CONTROL):
        repeat = 1 if job.method == "release" else 2  # which the release did not have
        return f"dm_control/{job.task}-v0", settings | {"action_repeat": repeat}
    env, _, more = (replicate.GROUPS["units"] | replicate.GROUPS["foreign"]).get(
        job.task, (envs.get(job.task, job.task), 0, {})
    )
    return env, more | settings


def train(job: Job, envs: dict[str, str], alone: bool = False, enough: float | None = None) -> dict:
    """Seconds are the process's own, unless it is `alone` on the machine."""
    env, settings = env_and_settings(job, envs)
    settings |= {} if alone else {"threads": 1, "workers": 0}
    config = trueppo.Config.from_preset("default", **settings)
    trueppo.train(env, preset="default", **settings | {"steps": 2048})  # compiles
    clock, episodes, biases = time.perf_counter if alone else time.process_time, [], []
    window = 16 if job.task in (*CONTROL, *TUNED_CONTROL, *MUJOCO, "Pendulum-v1") else 100
    with trueppo.Run(env, config) as run:
        began = clock()
        for iteration in run:
            episodes += [(clock() - began, episode.score) for episode in iteration.episodes]
            biases.append(iteration.metrics.get("value_bias", 0))
            latest = [score for _, score in episodes[-window:]]
            if enough is not None and len(latest) == window and statistics.fmean(latest) >= enough:
                break
        seconds = clock() - began
    result = {"seconds": rounded(seconds), "steps": run.global_step, "critic": run.config.critic}
    result |= {"value_bias": round(float(np.nan_to_num(biases[len(biases) // 2 :]).mean()), 3)}
    if enough is None and not alone:
        result |= evaluation(job, run.agent, env)
    return result | {"curve": thinned(episodes, window)}


def evaluation(job: Job, agent: trueppo.Agent, env: str) -> dict:
    """Small tasks get more episodes, since theirs differ more.

    Continuous actions are the likeliest ones. Choices are sampled, as in the release's figures.
    """
    count = 10 if job.task in (*CONTROL, *TUNED_CONTROL, *MUJOCO) else 200
    is_continuous = isinstance(agent.action_space, gym.spaces.Box)
    played = trueppo.evaluate(agent, env, count, seed=1000, deterministic=is_continuous)
    result = {"score": rounded(played.mean)}
    if job.task == "regulator":
        best = trueppo.evaluate(tasks.optimal_regulator, env, count, seed=1000)
        result["of_optimal_cost"] = rounded(played.mean / best.mean)
    return result | ({"success": played.info["is_success"]} if job.task == "reach" else {})


def train_peer(job: Job) -> dict:
    """With its own defaults. Its time starts after its first updates, which SBX compiles."""
    import sbx
    import stable_baselines3

    library = {"sb3-sac": stable_baselines3, "sbx-sac": sbx}[job.method]
    model = library.SAC("MlpPolicy", job.task, seed=job.seed, device="cpu").learn(200)
    episodes, began = [], time.perf_counter()

    def go_on(local: dict, _: dict) -> bool:
        seconds = time.perf_counter() - began
        episodes.extend((seconds, i["episode"]["r"]) for i in local["infos"] if "episode" in i)
        return seconds < 60 * MINUTES

    model.learn(10**9, go_on, reset_num_timesteps=False)
    result = {"seconds": rounded(time.perf_counter() - began), "steps": model.num_timesteps - 200}
    return result | {"curve": thinned(episodes, 1)}


class Runner:
    def __init__(self, jobs: int | None, envs: dict[str, str], seeds: list[int]) -> None:
        self.jobs, self.envs, self.seeds = jobs, envs, seeds

    def has(self, task: str) -> bool:
        return task in self.envs or task not in ("inventory", "reach")

    def of(self, task: str, steps: int, method: str = "default") -> list[Job]:
        return [Job(task, seed, steps, method) for seed in self.seeds]

    def run(self, groups: dict[str, list[Job]], enough: dict[str, float] | None = None) -> dict:
        """The results of each group. First seeds go first."""
        jobs = sorted({job for group in groups.values() for job in group}, key=lambda j: j[1::-1])
        fresh = multiprocessing.get_context("spawn")
        with concurrent.futures.ProcessPoolExecutor(self.jobs, fresh) as pool:
            futures = {
                pool.submit(train, job, self.envs, enough=(enough or {}).get(job.task)): job
                for job in jobs
                if job.key not in kept()
            }
            for future in concurrent.futures.as_completed(futures):
                keep(futures[future], future.result())
        return {name: [job.result() for job in group] for name, group in groups.items()}


def column(runs: dict[str, list[dict]], name: str) -> dict[str, list[float]]:
    return {task: [result[name] for result in group] for task, group in runs.items()}


def control(runner: Runner) -> dict:
    scores = column(runner.run({task: runner.of(task, 250_000) for task in CONTROL}), "score")
    return scores | {"mean": rounded(np.mean(list(scores.values())))}


def mujoco(runner: Runner) -> dict:
    scores = column(runner.run({task: runner.of(task, 500_000) for task in MUJOCO}), "score")
    ratios = {task: rounded(statistics.fmean(scores[task]) / MUJOCO[task]) for task in MUJOCO}
    mean = rounded(statistics.geometric_mean(ratios.values()))
    return scores | {"ratios": ratios, "geometric_mean": mean}


def holds(runner: Runner) -> dict:
    """Tasks that the release had already solved."""
    lengths = [("inventory", 200_000), ("inventory", 1_000_000), ("reach", 120_000)]
    lengths += [("regulator", 500_000), ("Pendulum-v1", 30_000), ("CartPole-v1", 100_000)]
    lengths += [("Acrobot-v1", 300_000), ("Taxi", 200_000), ("DoorKey", 40_000)]
    lengths += [(name, 100_000) for name in replicate.UNITS if name != "unchanged"]
    groups = {f"{t} at {n:,}": runner.of(t, n) for t, n in lengths if runner.has(t)}
    names = ("of_optimal_cost", "success", "score")
    return {
        name: [next(result[key] for key in names if key in result) for result in group]
        for name, group in runner.run(groups).items()
    }


def sooner(runner: Runner) -> dict:
    """Our seconds until training episodes score as the release's last did, over its seconds.

    The release has seed 1 alone, which takes it half an hour.
    """
    chosen = {task: steps for task, steps in TUNING.items() if runner.has(task)}
    theirs = runner.run({task: [Job(task, 1, n, "release")] for task, (n, _) in chosen.items()})
    finals = {task: np.mean([r["curve"][-1][1] for r in runs]) for task, runs in theirs.items()}
    to_stop = {task: finals[task] for task in TUNED_CONTROL}  # no other part needs these whole
    ours = runner.run({task: runner.of(task, n) for task, (_, n) in chosen.items()}, to_stop)

    figures, ratios = {}, []
    for task, runs in ours.items():
        reached = [
            next((seconds for seconds, score in r["curve"] if score >= rounded(finals[task])), None)
            for r in runs
        ]
        # A run that never gets there counts as twice its length.
        seconds = [at or 2 * r["seconds"] for at, r in zip(reached, runs, strict=True)]
        release_s = statistics.fmean(r["seconds"] for r in theirs[task])
        ratios.append(statistics.fmean(seconds) / release_s)
        figures[task] = {"release_score": rounded(finals[task]), "release_s": rounded(release_s)}
        figures[task] |= {"our_s": reached, "ratio": rounded(ratios[-1])}
    return figures | {"geometric_mean": rounded(statistics.geometric_mean(ratios))}


def minutes(runner: Runner) -> dict:
    from matplotlib.figure import Figure

    names = {"default": "trueppo", "release": "trueppo's state critic"}
    names |= {"sb3-sac": "Stable-Baselines3's SAC", "sbx-sac": "SBX's SAC"}
    lengths = {"default": 400_000, "release": 1_000_000}
    figure, speeds = Figure((7, 3.4), layout="constrained"), {}
    axes = figure.subplots()
    for method, label in names.items():
        job = Job("HalfCheetah-v4", 1, lengths.get(method, 0), method)
        stored = job._replace(method=f"{method} alone")
        if stored.key not in kept():
            keep(stored, train(job, {}, alone=True) if method in lengths else train_peer(job))
        seconds, scores = np.array((result := stored.result())["curve"]).T
        speeds[method] = round(result["steps"] / result["seconds"])
        axes.plot(seconds / 60, scores, label=f"{label}, {speeds[method]:,} steps a second")
    axes.set(title="HalfCheetah-v4", xlabel="minutes on two cores", ylabel="training episodes")
    axes.legend(frameon=False)
    figure.savefig(Path(__file__).parents[1] / "docs/images/score-against-minutes.png", dpi=110)
    ratio = speeds["default"] / max(speeds["sb3-sac"], speeds["sbx-sac"])
    return {"steps_a_second": speeds, "of_the_faster_sac": rounded(ratio)}


PARTS = {part.__name__: part for part in (control, mujoco, holds, sooner, minutes)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="+", choices=PARTS)
    parser.add_argument("--jobs", type=int)
    parser.add_argument("--seeds", type=int, nargs="+", default=SEEDS)
    for task in ("inventory", "reach"):
        parser.add_argument(f"--{task}", type=Path)
    arguments = parser.parse_args()
    files = {task: getattr(arguments, task) for task in ("inventory", "reach")}
    given = {task: f"{path.resolve()}:{task.title()}" for task, path in files.items() if path}
    runner = Runner(arguments.jobs, ENVS | given, list(arguments.seeds))
    for name in arguments.names:
        seeds = {} if name == "minutes" else {"seeds": runner.seeds}
        results.keep("recipe", name, PARTS[name](runner) | seeds)
