"""The lower bounds of pyproject.toml: as pins, and in use. `make oldest` runs both steps."""

import re
import subprocess
import sys
import tempfile
import tomllib
from importlib import metadata
from pathlib import Path

SHORT = "--steps 256 --num-envs 2 --rollout-steps 32 --epochs 1 --eval-episodes 1 --seed 1"
RUNS = {
    "compiled": "CartPole-v1",
    "two-optimizers": "Hopper-v5 --engine torch --value-learning-rate 1e-3 --workers 2",
    "memory": "Pendulum-v1 --memory lstm --preset default --histograms-every 64",
    "atari": "Breakout --preset atari-fast --max-episode-frames 600",
}


def pins() -> list[str]:
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
    groups = [project["dependencies"], *project["optional-dependencies"].values()]
    bounded = (line for group in groups for line in group if ">=" in line)
    # pip refuses a constraint with an extra, such as minari[hdf5].
    return sorted({re.sub(r"(\[.*\])?>=", "==", line) for line in bounded})


def run() -> None:
    names = (pin.partition("==")[0] for pin in pins())
    print(*(f"{name} {metadata.version(name)}" for name in names), sep=", ")
    lines = []
    for out, options in RUNS.items():
        lines += [f"train {options} {SHORT} --stop-at 128 --out {out}", f"resume {out}"]
        lines += [f"export {out} --onnx {out}.onnx"]
    lines += ["eval atari --episodes 1 --video game.mp4", "check CartPole-v1", "diagnose compiled"]
    lines += [
        f"experiment CartPole-v1 {SHORT} --trials 1 --ray local",
        "report trials --html r.html",
    ]
    with tempfile.TemporaryDirectory() as folder:
        for line in lines:
            print("trueppo", line, flush=True)
            command = [sys.executable, "-m", "trueppo", *line.split()]
            done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
            if done.returncode or "not exact" in done.stderr or "checks fail" in done.stderr:
                sys.exit(done.stderr or "It failed.")


if __name__ == "__main__":
    print(*pins(), sep="\n") if sys.argv[1] == "pins" else run()
