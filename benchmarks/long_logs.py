"""The memory that it takes to resume a run of 10,000,000 episodes, beside a new run's.

python -m benchmarks.long_logs
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import trueppo
from trueppo.system import storage

MILLIONS, MOST_MB = 10, 100


def peak_mb(millions: int) -> float:
    with tempfile.TemporaryDirectory() as place:
        trueppo.train("CartPole-v1", out=place, seed=1, steps=4096, stop_at=2048, eval_episodes=0)
        with Path(place, "episodes.csv").open("a") as file:  # padded, to spare the CPU
            for _ in range(millions):
                file.write("2048,21.0,21,1\n" * 1_000_000)
        state, _ = storage.read_state(path := Path(place, "checkpoint.safetensors"), "checkpoint")
        state["logs"]["episodes"]["rows"] += millions * 1_000_000
        path.write_bytes(storage.encode_state("checkpoint", state))
        child = subprocess.Popen([sys.executable, "-m", "trueppo", "resume", place])
        _, status, usage = os.wait4(child.pid, 0)
        assert status == 0
        return usage.ru_maxrss / 1024


if __name__ == "__main__":
    peak_mb(0)  # compiles the kernels
    result = {"new_mb": peak_mb(0), "long_mb": peak_mb(MILLIONS)}
    (Path(__file__).parent / "results/long_logs.json").write_text(json.dumps(result) + "\n")
    print(result)
    sys.exit(result["long_mb"] - result["new_mb"] > MOST_MB)
