"""Real processes, really killed."""

import json
import random
import signal
import subprocess
import time

import psutil
import pytest

import trueppo
from tests.probes import Chain
from tests.support import COMMAND, assert_same_run

SETTINGS = {"steps": 3200, "num_envs": 2, "rollout_steps": 16, "epochs": 1, "seed": 1}
SETTINGS |= {"checkpoint_every": 96, "eval_episodes": 1}
OPTIONS = [f"--{name}={value}" for name, value in SETTINGS.items()]


def saved_step(path):
    return (
        json.loads((path / "info.json").read_text())["global_step"]
        if (path / "info.json").exists()
        else 0
    )


def wait_for(condition, process):
    deadline = time.monotonic() + 200
    while not condition():
        assert process.poll() is None and time.monotonic() < deadline
        time.sleep(0.01)


def test_kills_and_signals_leave_the_run_of_one_left_alone(tmp_path):
    whole, path = (
        trueppo.train("CartPole-v1", out=tmp_path / "whole", **SETTINGS).path,
        tmp_path / "my run",
    )
    words, moments = ["train", "CartPole-v1", "--out", path, *OPTIONS], random.Random(0)
    for number, workers in [
        (signal.SIGKILL, 2),
        (signal.SIGKILL, 0),
        (signal.SIGINT, 0),
        (signal.SIGTERM, 1),
    ]:
        before = saved_step(path)
        with psutil.Popen(
            [*COMMAND, *words, f"--workers={workers}"], stderr=subprocess.PIPE, text=True
        ) as process:
            wait_for(lambda step=before: saved_step(path) > step + 200, process)
            children = process.children()
            time.sleep(moments.uniform(0, 0.03))
            process.send_signal(number)
            said = process.communicate(timeout=60)[1]
        assert len(children) == workers
        for child in psutil.wait_procs(children, timeout=2)[1]:
            assert child.status() == psutil.STATUS_ZOMBIE  # it has ended; no one has reaped it
        if number != signal.SIGKILL:
            assert process.returncode == 130
            assert said.endswith(f"Go on with: trueppo resume '{path}'\n")
        words = ["resume", path]
    trueppo.resume(path)
    assert_same_run(whole, path)


def test_a_second_ctrl_c_leaves_at_once_and_handlers_are_put_back(tmp_path):
    class Impatient(Chain):
        def step(self, action):
            signal.raise_signal(signal.SIGINT)
            return super().step(action)

    before = signal.getsignal(signal.SIGINT), signal.getsignal(signal.SIGTERM)
    with pytest.raises(KeyboardInterrupt, match="Left at once"):
        trueppo.train(Impatient, out=tmp_path)
    assert (signal.getsignal(signal.SIGINT), signal.getsignal(signal.SIGTERM)) == before
    assert saved_step(tmp_path) == 0
