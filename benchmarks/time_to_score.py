"""How soon `atari-fast` reaches a score, against Stable-Baselines3 with the original recipe.

    python -m benchmarks.time_to_score pong games sticky ablations

`pong` and `games` time the whole command on every core, with nothing else running. The peer's
time is a number of steps over its steps a second, which are measured before and after. `pong`
also draws docs/time-to-score.png. Runs are kept under `trials/atari-fast`. A finished one is not
repeated, and `sticky` and `ablations`, which time nothing, go on where they were stopped.
"""

import argparse
import json
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import trueppo
from benchmarks import results, speed
from trueppo import published, tables

FOLDER, PLOT = Path("trials/atari-fast"), Path(__file__).parents[1] / "docs/time-to-score.png"
STEPS = 1_000_000
TARGET, PEER_STEPS_TO_TARGET = 18, 3_000_000  # by the published curve
SEEDS, STICKY_SEEDS = [1, 2, 3, 4, 5], 3
UNTOUCHED = ["BeamRider", "Enduro", "Seaquest", "SpaceInvaders"]
ABLATIONS = {
    "whole": {},
    "no-background": {"subtract_background": False},
    "standardised-advantages": {"normalize_advantages": "minibatch", "entropy_coef": 0.01},
    "original-horizon": {"gamma": 0.99, "gae_lambda": 0.95},
    "original-step": {"learning_rate": 2.5e-4, "clip": 0.1},
}
ABLATION_SEEDS, ABLATION_STEPS = 2, 300_000


def peer_speed(game: str) -> float:
    found = (speed.measure("atari", "peer", s, game=game) for s in speed.PEER_SETUPS["atari"])
    return max(each["steps_per_s"] for each in found)


def last_20(run: Path) -> tuple[np.ndarray, np.ndarray]:
    """The step at which each game ended, and the mean of the last 20 scores then."""
    steps, scores = tables.read_numbers(run / "episodes.csv", ["global_step", "score"]).values()
    return steps, np.array([scores[: end + 1][-20:].mean() for end in range(len(scores))])


def timed(game: str, seed: int, *options: str) -> dict:
    run = FOLDER / "timed" / game / str(seed)
    if not (kept := run / "timed.json").exists():
        shutil.rmtree(run, ignore_errors=True)  # a resumed run has no one time
        words = ["train", game, "--preset=atari-fast", f"--seed={seed}", f"--steps={STEPS}"]
        words += ["--eval-episodes=0", f"--out={run}", *options]
        started = time.monotonic()
        subprocess.run([sys.executable, "-m", "trueppo", *words], check=True)
        seconds = time.monotonic() - started
        last = json.loads((run / "info.json").read_text())["global_step"]
        steps, means = last_20(run)
        progress = tables.read_numbers(run / "progress.csv", ["global_step", "mean_reward"])
        figures = {"seconds": round(seconds), "steps": last, "last_20": round(means[-1], 2)}
        figures["last_100"] = round(progress["mean_reward"][-1], 2)
        kept.write_text(
            json.dumps(figures | {"curve": [list(steps / last * seconds), list(means)]})
        )
    return json.loads(kept.read_text())


def pong() -> dict:
    before = peer_speed("Pong")
    runs = {seed: timed("Pong", seed, f"--target-score={TARGET}") for seed in SEEDS}
    peer = statistics.fmean([before, peer_speed("Pong")])
    figure, axes = plt.subplots(figsize=(6.4, 3.2), layout="constrained")
    for index, run in enumerate(runs.values()):
        seconds, means = run.pop("curve")
        label = None if index else "trueppo, atari-fast: each seed's last 20 games"
        axes.plot(np.array(seconds) / 60, means, color="#0072b2", label=label)
    steps, scores = published.curve("Pong")
    shown = steps <= PEER_STEPS_TO_TARGET
    label = "the published curve, at Stable-Baselines3's speed"
    axes.plot(steps[shown] / peer / 60, scores[shown], "o--", color="grey", label=label)
    axes.set(xlabel="minutes", ylabel="Pong score", xscale="log", ylim=(-21, 21))
    axes.xaxis.set_major_formatter("{x:g}")
    figure.legend(frameon=False, loc="outside upper left")
    figure.savefig(PLOT, dpi=110)
    waits = [run["seconds"] if run["last_20"] >= TARGET else np.inf for run in runs.values()]
    sooner = PEER_STEPS_TO_TARGET / peer / statistics.median(waits)
    return {"seeds": runs, "peer_steps_per_s": round(peer), "times_sooner": round(sooner, 1)}


def games() -> dict:
    found = {}
    for game in UNTOUCHED:
        before, run = peer_speed(game), timed(game, SEEDS[0])
        peer = statistics.fmean([before, peer_speed(game)])
        del run["curve"]
        run["published"] = float(np.interp(STEPS, *published.curve(game)))
        found[game] = run | {"times_sooner": round(STEPS / peer / run["seconds"], 1)}
    return found


def trials(method: str, count: int, **settings) -> list[Path]:
    where = {"out": FOLDER / "untimed", "method": method, "seed": SEEDS[0], "eval_episodes": 0}
    found = trueppo.experiment(
        "Pong", preset="atari-fast", trials=count, steps=STEPS, **where, **settings
    )
    if failed := [trial.error for trial in found if trial.status == "failed"]:
        raise SystemExit(failed[0])
    return [trial.path for trial in found]


def sticky() -> dict:
    runs = trials("sticky", STICKY_SEEDS, sticky_actions=0.25)
    return {"last_20": [round(last_20(run)[1][-1], 2) for run in runs]}


def ablations() -> dict:
    steps = np.linspace(0, ABLATION_STEPS, 7)[1:]
    found = {"steps": steps.tolist()}
    for name, settings in ABLATIONS.items():
        runs = trials(name, ABLATION_SEEDS, stop_at=ABLATION_STEPS, **settings)
        found[name] = [np.interp(steps, *last_20(run)).round(1).tolist() for run in runs]
    return found


if __name__ == "__main__":
    parts = {part.__name__: part for part in (pong, games, sticky, ablations)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="+", choices=list(parts))
    for name in parser.parse_args().names:
        results.keep("time_to_score", name, parts[name]())
