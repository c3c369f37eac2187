"""Checks of `trueppo report` and `trueppo experiment` that are too slow or large for the tests.

python -m benchmarks.study coverage size jobs
python -m benchmarks.study rliable          # needs rliable, with arch<8 and pandas<3
python -m benchmarks.study spr --table CSV  # SPR's Atari-100k runs, from eloialonso/iris
"""

import argparse
import collections
import itertools
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import trueppo
from benchmarks import results
from trueppo.analysis import intervals, statistics
from trueppo.envs.atari import games

COMMAND = [sys.executable, "-m", "trueppo"]


def rliable(_) -> dict:
    """The largest difference over five random tables; for intervals, as a share of their width."""
    from rliable import library, metrics

    def theirs(table):
        return np.array([getattr(metrics, f"aggregate_{k}")(table) for k in statistics.AGGREGATES])

    random, values, ends = np.random.default_rng(0), [], []
    for trials, envs in [(5, 56), (3, 5), (10, 26), (5, 3), (7, 11)]:
        table, other = random.lognormal(random.normal(-0.5, 1, envs), 0.5, (2, trials, envs))
        points, theirs_ends = library.get_interval_estimates({"a": table}, theirs, reps=4000)
        for i, statistic in enumerate(statistics.AGGREGATES.values()):
            found, (low, high) = (
                statistics.bootstrapped(statistic, list(table.T)),
                theirs_ends["a"][:, i],
            )
            values.append(abs(found["value"] - points["a"][i]))
            ends.append(max(abs(found["low"] - low), abs(found["high"] - high)) / (high - low))
        chance = statistics.improvement(list(table.T), list(other.T))
        values.append(abs(chance - metrics.probability_of_improvement(table, other)))
    return {"values": float(max(values)), "interval_ends": round(max(ends), 3)}


def spr(arguments) -> dict:
    (method,) = trueppo.report(arguments.table)["methods"].values()
    return {name: round(method[name]["value"], 4) for name in ("median", "mean", "iqm")}


SHAPES = {  # of an environment's normalised scores, given its usual one
    "normal": lambda random, usual, size: random.normal(usual, 0.15, size),
    "log-normal": lambda random, usual, size: random.lognormal(np.log(usual), 0.5, size),
    # Three seeds in ten fail.
    "two-peaked": lambda random, usual, size: random.normal(
        np.where(random.random(size) < 0.3, 0.1, usual + 0.2), 0.05
    ),
}


def coverage(_, studies: int = 1000) -> dict:
    """How often each interval holds the true value, and its mean width, in simulated studies."""
    random, table = np.random.default_rng(0), {}
    for (shape, draw), envs in itertools.product(SHAPES.items(), (1, 3, 26)):
        usual = random.uniform(0.4, 0.9, (envs, 1))
        ours, theirs = (draw(random, usual * factor, (envs, 100_000)) for factor in (1, 0.8))
        truths = {name: statistic(list(ours)) for name, statistic in statistics.AGGREGATES.items()}
        truths["improvement"] = np.mean(ours > theirs)
        for trials in (3, 5, 10):
            ends = collections.defaultdict(list)
            for _ in range(studies):
                x, y = (list(draw(random, usual * factor, (envs, trials))) for factor in (1, 0.8))
                for name, statistic in statistics.AGGREGATES.items():
                    ends[name].append(intervals.estimate(statistic, x))
                ends["improvement"].append(intervals.estimate(statistics.improvement, x, y))
                if envs == 1:  # the band of a curve that began where the failed seeds still are
                    truths["band"], (low, high) = truths["mean"], intervals.band(x[0], 0.1)
                    ends["band"].append({"low": low, "high": high})
            for name, rows in ends.items():
                low, high = (np.array([row[end] for row in rows]) for end in ("low", "high"))
                held = np.mean((low <= truths[name]) & (truths[name] <= high))
                case = f"{shape}, {envs} environments, {trials} trials"
                table.setdefault(name, {})[case] = f"{held:.1%} in {np.mean(high - low):.2f}"
    return table


def timed(words: list, cores: set[int] | None = None) -> tuple[float, float]:
    """Seconds, and peak megabytes."""
    started = time.monotonic()
    pin = (lambda: os.sched_setaffinity(0, cores)) if cores else None
    process = subprocess.Popen([*COMMAND, *words], stdout=subprocess.DEVNULL, preexec_fn=pin)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return round(time.monotonic() - started, 1), round(usage.ru_maxrss / 1024)


def size(_) -> dict:
    """4 methods x 56 games x 5 trials, with logs as wide as our own. Trials link to five files."""
    found, random = {}, np.random.default_rng(0)
    for rows in (1_000, 10_000):
        with tempfile.TemporaryDirectory() as scratch:
            header = ",".join(["global_step", "mean_reward", "elapsed_s", *map(str, range(17))])
            for trial in range(5):
                count = np.arange(1, rows + 1)
                walk = random.normal(0.1, 1, rows).cumsum()
                table = np.column_stack([count * 1000, walk, count, random.random((rows, 17))])
                np.savetxt(f"{scratch}/{trial}", table, "%.16g", ",", header=header, comments="")
                for method in "abcd":
                    for game in list(games.human_and_random())[:56]:
                        folder = Path(scratch, "study", method, game, str(trial))
                        folder.mkdir(parents=True)
                        (folder / "progress.csv").hardlink_to(f"{scratch}/{trial}")
            page = Path(scratch, "page.html")
            seconds, peak = timed(["report", f"{scratch}/study", "--html", page])
            page_mb = round(page.stat().st_size / 2**20, 2)
            found[f"{rows} rows"] = {"seconds": seconds, "peak_mb": peak, "page_mb": page_mb}
    return found


def jobs(_) -> dict:
    """One trial with one job on one core, against two with two jobs on two."""
    cores, seconds = sorted(os.sched_getaffinity(0)), {1: [], 2: []}
    for count in (1, 2, 2, 1):
        with tempfile.TemporaryDirectory() as out:
            words = ["experiment", "CartPole-v1", f"--trials={count}", f"--jobs={count}"]
            seconds[count].append(timed([*words, "--out", out], set(cores[:count]))[0])
    return {"seconds": seconds, "ratio": round(2 * sum(seconds[1]) / sum(seconds[2]), 2)}


if __name__ == "__main__":
    checks = {check.__name__: check for check in (rliable, spr, coverage, size, jobs)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="+", choices=list(checks))
    parser.add_argument("--table")
    arguments = parser.parse_args()
    for name in arguments.names:
        results.keep("study", name, checks[name](arguments))
