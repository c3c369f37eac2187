"""The seconds that `trueppo train CartPole-v1` takes from a warm cache, imports included.

python -m benchmarks.first_run
"""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks import results

SEEDS = [1, 2, 3, 4, 5]


def timed(seed: int) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as out:
        words = ["train", "CartPole-v1", f"--seed={seed}", f"--out={out}"]
        started = time.monotonic()
        subprocess.run([sys.executable, "-m", "trueppo", *words], capture_output=True, check=True)
        seconds = round(time.monotonic() - started, 1)
        return seconds, json.loads(Path(out, "info.json").read_text())["eval_mean_reward"]


if __name__ == "__main__":
    timed(0)  # fills the cache
    seconds, scores = zip(*map(timed, SEEDS), strict=True)
    figures = {"seeds": SEEDS, "seconds": seconds, "evaluation": scores}
    results.keep("speed", "first-run", figures | {"median_s": statistics.median(seconds)})
