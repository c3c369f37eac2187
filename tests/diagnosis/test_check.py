import json
import os
import signal
import time

import gymnasium as gym
import numpy as np
import psutil
import pytest
from gymnasium import spaces

import trueppo
from benchmarks import faults
from tests.probes import Anything, Chain, Cue, Faulty, Recall
from trueppo.cli import main
from trueppo.diagnosis.check import probe
from trueppo.diagnosis.environment import random_play
from trueppo.diagnosis.findings import ranked
from trueppo.envs.source import resolve
from trueppo.planning.given import Given


@pytest.fixture(autouse=True)
def counted_not_timed(monkeypatch):
    monkeypatch.setattr(random_play, "_MOST_STEPS", 1200)
    monkeypatch.setattr(random_play, "_MOST_SECONDS", 600)
    monkeypatch.setattr("trueppo.diagnosis.environment.repeatability._SECONDS", 600)


def probed(env, **settings):
    """The probe in this process, which spares a start for each case."""
    messages = []
    probe(resolve(env), Given(options=settings), 5, lambda *said: messages.append(said), None)
    return ranked(value for kind, value in messages if kind == "finding")


class Walk(gym.Env):
    """A sound environment, but for `mistake`."""

    observation_space = spaces.Box(-np.inf, np.inf, (2,))
    action_space = spaces.Discrete(2)

    def __init__(self, mistake=None):
        self.mistake, self.t, self.own = mistake, 0, np.random.default_rng(0)
        self.door_is_open = False

    def _noise(self):
        generators = {"global": np.random, "own generator": self.own}
        return generators.get(self.mistake, self.np_random).normal()

    def _seen(self):
        info = {"action_mask": np.array([1, 1], np.int8)} if self.mistake == "two masks" else {}
        return np.array([self.x, self.t if self.mistake == "clock" else self._noise()]), info

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = self._noise() + self.door_is_open
        self.t = self.t if self.mistake == "counter" else 0
        if self.mistake == "two masks":
            self.action_masks = lambda: [True, False]
        return self._seen()

    def step(self, action):
        self.x, self.t = self.x + action - 0.5, self.t + 1
        self.door_is_open = self.mistake == "door"
        obs, info = self._seen()
        late, dies = self.t >= 70, self.mistake in ("dies of age", "clock")
        flag = None if self.mistake == "flag" else late and dies
        reward = 1.0 if self.mistake == "flat" else -abs(self.x)
        return obs, reward, flag, late and not dies, info


def fault(name, kind, factor=1.0):
    return lambda: faults.make(name, kind, factor)


@pytest.mark.parametrize(
    ("env", "expected"),
    [
        (lambda: Faulty("old_api"), "error api"),
        (lambda: Walk("flag"), "error api"),
        (lambda: Faulty("raises"), "error raises"),
        (lambda: Faulty("nan_obs"), "error not-finite"),
        (lambda: Faulty("inf_reward"), "error not-finite"),
        (lambda: Faulty("shape"), "error outside-space"),
        (lambda: Cue(spaces.Discrete(1), lambda cue: cue), "error outside-space"),
        (lambda: Cue(spaces.OneOf([spaces.Discrete(2)])), "error bad-space"),
        (fault("CartPole-v1", "tight-space"), "error outside-space"),
        (fault("CartPole-v1", "short-mask"), "error bad-mask"),
        (lambda: Walk("two masks"), "error bad-mask"),
        (fault("CartPole-v1", "shared"), "error shared-state"),
        (fault("CartPole-v1", "deaf"), "error actions-ignored"),
        (fault("CartPole-v1", "unseeded"), "warning seed-ignored"),
        (lambda: Walk("global"), "warning seed-ignored"),
        (lambda: Walk("own generator"), "warning seed-ignored"),
        (fault("CartPole-v1", "leak"), "warning state-leak"),
        (lambda: Walk("counter"), "warning state-leak"),
        (lambda: Walk("door"), "warning state-leak"),
        (fault("CartPole-v1", "buffer"), "warning reused-buffer"),
        (fault("CartPole-v1", "blind"), "warning observation-constant"),
        (fault("CartPole-v1", "observations", 1e5), "warning observation-scale"),
        (fault("CartPole-v1", "observations", 1e-5), "warning observation-scale"),
        (fault("CartPole-v1", "rewards", 1e3), "warning reward-scale"),
        (fault("CartPole-v1", "rewards", 0), "warning no-reward"),
        (lambda: Walk("flat"), "warning reward-constant"),
        (lambda: Walk("dies of age"), "warning time-limit-as-termination"),
        (fault("Pendulum-v1", "endless"), "warning never-ends"),
    ],
)
def test_each_fault_gets_its_finding_and_no_other(env, expected):
    found = [f"{each.severity} {each.code}" for each in probed(env) if each.severity != "note"]
    assert found == [expected]


def test_a_physics_engine_that_warms_up_is_only_a_note():
    pytest.importorskip("Box2D")
    assert {each.severity for each in probed("BipedalWalker-v3")} <= {"note"}


@pytest.mark.parametrize(
    ("kind", "expected"),
    [("twice", "atari-wrapped-twice"), ("clipped", "score-clipped"), ("lives", "score-split")],
)
def test_wrappers_that_change_a_games_score_are_errors(kind, expected, monkeypatch):
    monkeypatch.setattr(random_play, "_MOST_STEPS", 10)
    monkeypatch.setattr("trueppo.diagnosis.environment.repeatability._STEPS", 10)
    found = probed(lambda: faults.game("Breakout", kind), num_envs=1)
    assert [each.code for each in found if each.severity == "error"] == [expected]


NESTED = spaces.Dict(a=spaces.MultiDiscrete([2, 3]), b=spaces.Box(-1, 1, (2,)))


@pytest.mark.parametrize(
    "env", [Walk, lambda: Walk("clock"), Cue, Recall, "Taxi", "Pendulum-v1", "Blackjack-v1"]
)
def test_a_sound_environment_gets_no_finding(env):
    assert probed(env) == []


def test_actions_keep_to_nested_spaces_and_masks():
    found = probed(lambda: Anything(NESTED, NESTED, options=5))  # whose step asserts that
    assert [each.code for each in found] == ["actions-ignored"]


def test_one_environment_is_never_opened_twice():
    made = []
    probed(lambda: made.append(1) or Walk(), num_envs=1)
    assert len(made) == 1


def test_the_command_prints_json_and_fails_on_an_error(tmp_path, capfd):
    (tmp_path / "noisy.py").write_text(
        "from tests.probes import Chain\nprint('loading')\n"
        "def make():\n    print('building')\n    return Chain((1, 2, 4))\n"
    )
    assert main(["check", f"{tmp_path}/noisy.py:make", "--json"]) == 1
    result = json.loads(capfd.readouterr().out)
    assert (result["random_score"], result["random_score_std"]) == (7, 0)
    assert result["steps_per_s"] > 0
    assert [each["code"] for each in result["findings"]] == ["actions-ignored"]


def test_a_sound_environment_gets_no_finding_and_bad_arguments_a_message(capsys):
    assert main(["check", "CartPole-v1"]) == 0
    facts, tested, *_ = capsys.readouterr().out.splitlines()
    assert facts.startswith("A random policy scores 2") and "Tested, with no warning" in tested
    assert main(["check", "CartPole-v1", "--env-kwargs", "colour=red"]) == 2
    assert "takes no argument 'colour'" in capsys.readouterr().err


def test_a_hang_is_a_finding_and_leaves_no_process(tmp_path):
    class Stuck(Chain):
        def step(self, action):
            (tmp_path / "pid").write_text(str(os.getpid()))
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
            time.sleep(1000)

    (finding,) = trueppo.check(Stuck, worker_timeout_s=2)["findings"]
    assert finding["code"] == "hangs" and "step gave no answer in 2 s" in finding["message"]
    assert not psutil.pid_exists(int((tmp_path / "pid").read_text()))


def test_a_crash_is_a_finding():
    (finding,) = trueppo.check(lambda: Faulty("dies"))["findings"]
    assert finding["message"] == "Its step ended the process with signal 9."
