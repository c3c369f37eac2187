"""Experiments on a task. Each fault is planted by hand, beside the same task without it."""

import functools
import json
import time

import numpy as np
import pytest
from gymnasium import spaces

import trueppo
from tests.diagnosis.tasks import (
    Battery,
    Cart,
    Copies,
    Corridor,
    Dial,
    Falling,
    Market,
    Queue,
    Recall,
    Reseeding,
    Sorting,
)
from trueppo.cli import main
from trueppo.diagnosis import check
from trueppo.diagnosis.diagnose import _together
from trueppo.diagnosis.findings import report
from trueppo.diagnosis.task import probes
from trueppo.envs.source import resolve
from trueppo.planning.given import Given
from trueppo.runs.reading.history import History

TRAINING = {"seed": 1, "steps": 12_000, "critic": "state", "eval_episodes": 0}


def concluded(env, **settings):
    """In this process and with time enough, so that a busy machine changes nothing."""
    heard = []
    check.probe(resolve(env), Given(options=settings), 300, lambda *said: heard.append(said), None)
    (task,) = (value for kind, value in heard if kind == "task")
    task.findings.extend(value for kind, value in heard if kind == "finding")
    return task


def alarms(findings):
    return {finding.code for finding in findings if finding.severity != "note"}


def noisy_sensor(cart):
    return cart.state() + cart.np_random.normal(0, 0.2, 3)


@pytest.mark.parametrize(
    "env",
    [
        Corridor,
        Market,
        Battery,
        Dial,
        Queue,
        Sorting,
        Copies,
        Falling,
        functools.partial(Cart, noise=0.5),
        functools.partial(Cart, noisy_sensor),
    ],
)
def test_a_sound_task_gets_no_warning_whatever_its_noise(env):
    task = concluded(env)
    assert not alarms(task.findings) and not task.unchecked


@pytest.mark.parametrize(
    ("task", "fault", "codes", "evidence"),
    [
        (Corridor, {"step_reward": 0.1}, "lingering-pays", "the goal pays 1.1,"),
        (Corridor, {"step_reward": 0.1, "logs": False}, "lingering-pays", "the goal pays 1.1,"),
        (Corridor, {"coin_returns": True}, "reward-loop", "lead back to the same observation"),
        (Corridor, {"shows_coin": False}, "hidden-state", "the reward is"),
        (Corridor, {"seed": 3}, "same-episode", "one fixed seed"),
        (Corridor, {"moves": (-1, 1, 1)}, "action-entry-ignored", "Options 1 and 2 of the action"),
        (Cart, {"shows": lambda c: c.state()[:2]}, "hidden-state", "the reward is"),
        (Cart, {"shows": lambda c: c.state()[::2]}, "hidden-state", "change of entry 0 of"),
        (Cart, {"shows": lambda c: c.before}, "observation-lags hidden-state", "1 step(s) later"),
        (Cart, {"shows": lambda c: c.state() // 1}, "observation-coarse hidden-state", "entry 0"),
        (Cart, {"force": lambda a: a[0]}, "action-entry-ignored", "entry 1 of the action"),
        (Cart, {"force": lambda a: a[0] + a[1] / 500}, "action-entry-ignored", "Holding entry 1"),
        (Cart, {"force": lambda a: a[0] + abs(a[1])}, "action-range-unused", "two halves"),
        (
            Cart,
            {"force": lambda a: np.clip(5 * a[0], -1, 1) + a[1]},
            "action-range-unused",
            "between -0.2 and 0.2. Over the other 80%",
        ),
        (Market, {"ahead": 1}, "observation-foresees", "entry 1 of the observation is drawn"),
        (Battery, {"ahead": 1}, "observation-foresees", "has moved to entry 0"),
        (
            Cart,
            {"shows": lambda c: np.r_[c.before[0], c.state()[1:]]},
            "observation-lags",
            "entry 0",
        ),
        (Dial, {"shows_code": False}, "hidden-state", "reward is"),
        (Dial, {"is_late": True}, "observation-lags hidden-state", "one step after a large reward"),
        (Recall, {}, "hidden-state", "the reward is"),
        (
            Corridor,
            {"moves": (1,)},
            "action-entry-ignored actions-ignored reward-constant",
            "only one value",
        ),
        (Sorting, {"first": 1}, "action-entry-ignored", "Option 0 of the action changes no"),
        (Sorting, {"dtype": np.uint8}, "observation-coarse", "bytes near 0 and near 255"),
        (Reseeding, {}, "same-episode", "resets without a seed"),
        (
            Cart,
            {"shows": lambda c: np.r_[c.before[0] - c.target, c.speed]},
            "observation-lags",
            "follows the value that entry 0",
        ),
        (Market, {"is_recorded": True}, "same-episode", "the very same episode"),
        (Copies, {"shares_reward": True}, "shared-reward", "All 4 copies"),
        (Falling, {"truncates": True}, "failure-as-truncation", "that is no time limit"),
    ],
)
def test_a_fault_is_named_with_its_evidence(task, fault, codes, evidence):
    findings = concluded(functools.partial(task, **fault)).findings
    assert (
        codes.split()[0]
        in alarms(findings)
        <= {*codes.split(), *["hidden-state"] * (task is Copies)}
    )
    assert any(evidence in finding.message for finding in findings)


class Zones(Cart):
    """It shows which of four zones the cart is in, and not its place."""

    def __init__(self):
        super().__init__()
        self.observation_space = spaces.Tuple([spaces.Discrete(4), spaces.Box(-9, 9, (2,))])

    def zoned(self, obs, *rest):
        return (int(np.digitize(obs[0], [-1, 0, 1])), obs[1:]), *rest

    def reset(self, **arguments):
        started = super().reset(**arguments)
        return self.zoned(*started) if hasattr(self, "observation_space") else started

    def step(self, action):
        return self.zoned(*super().step(action))


def test_a_discrete_space_is_not_blamed_on_a_cast():
    assert alarms(concluded(Zones).findings) == {"hidden-state"}


def test_seconds_gives_the_experiments_their_time(monkeypatch, capsys):
    command = ["check", "tests.diagnosis.tasks:Corridor", "--json", "--seconds"]
    monkeypatch.setattr(check, "_CHECK_S", 0)
    main([*command, "300"])
    assert json.loads(capsys.readouterr().out)["unchecked"] == []

    monkeypatch.setattr(check, "_LEAST_S", 0)
    simulator = Copies()  # which is checked in this process, where that patch holds
    assert "allow more with --seconds" in trueppo.check(simulator, seconds=1e-9)["unchecked"][0]
    assert trueppo.check(simulator, seconds=300)["unchecked"] == []
    assert main([*command, "nan"]) == 2 and "above 0" in capsys.readouterr().err


def test_memory_may_make_up_for_a_hidden_velocity():
    task = concluded(functools.partial(Cart, lambda c: c.state()[::2]), memory="gru")
    assert not alarms(task.findings) and "memory or a frame stack" in task.unchecked[0]


def test_what_may_be_hardware_is_not_experimented_on(monkeypatch):
    monkeypatch.setattr(probes.Probes, "conclusion", lambda self: pytest.fail("it was"))
    assert "may be hardware" in concluded(Corridor, num_envs=1).unchecked[0]


class Unseeded(Cart):
    def reset(self, *, seed=None, options=None):
        return super().reset(seed=time.monotonic_ns())


def test_it_says_when_episodes_cannot_be_replayed():
    task = concluded(Unseeded)
    assert f"{probes.ACTIONS}: the same seed and actions do not replay an episode" in task.unchecked
    assert probes.ACTIONS not in task.checked and alarms(task.findings) == {"seed-ignored"}


def test_a_packages_task_is_taken_as_meant():
    findings = concluded("LunarLanderContinuous-v3").findings
    assert "action-range-unused" in {finding.code for finding in findings} - alarms(findings)


@pytest.mark.parametrize(
    ("env", "code", "behaviour"),
    [
        (functools.partial(Corridor, step_reward=-1), "quitting-pays", "succeeded in 0%"),
        (functools.partial(Falling, step_reward=-1), "quitting-pays", "100% were terminated"),
        (functools.partial(Cart, sign=-1), "reward-against-goal", "at a bound"),
        (Corridor, None, "from its last step"),
    ],
)
def test_diagnose_watches_the_agent(env, code, behaviour, tmp_path):
    trueppo.train(env, out=tmp_path, **TRAINING)
    result = trueppo.diagnose(tmp_path, env=env)
    codes = [finding["code"] for finding in result["findings"] if finding["severity"] != "note"]
    assert codes[:1] == [code] * bool(code)
    assert behaviour in " ".join(result["behaviour"])


def test_another_environment_than_the_runs_is_refused(tmp_path):
    trueppo.train(Corridor, out=tmp_path, **TRAINING | {"steps": 1})
    with pytest.raises(trueppo.Error, match="Name the environment that it was trained on"):
        trueppo.diagnose(tmp_path, env=Market)


def test_logs_alone_show_that_success_falls_as_the_score_rises(tmp_path, notes):
    trueppo.train(functools.partial(Cart, sign=-1), out=tmp_path, **TRAINING | {"steps": 40_000})
    result = trueppo.diagnose(tmp_path)
    assert result["findings"][0]["code"] == "reward-against-goal" and "is_success fell" in notes()
    assert "named with --env" in result["unchecked"][0]


@pytest.mark.parametrize("live", [True, False])
def test_a_task_that_shows_its_clock_may_terminate_by_it(live, tmp_path, notes):
    trueppo.train(Queue, out=tmp_path, live_diagnosis=live, **TRAINING)
    findings = trueppo.diagnose(tmp_path, env=None if live else Queue)["findings"]
    assert "time-limit" not in str(findings) + notes()


def test_a_collapse_is_not_blamed_on_the_rate_where_the_task_has_a_fault():
    collapse = report("collapse", {"learning_rate": 1e-4}, start=0, peak=1, peak_step=9, end=0)
    for of_task, settings in (([], {"learning_rate": 1e-4}), ([report("state-leak", step=1)], {})):
        examined = check.Examination(of_task, {}, probes.untested(""), False)
        *others, last = _together(History("", {}), [collapse], examined)
        assert last.settings == settings and others == of_task


def test_the_command_says_what_was_tested_and_what_was_not(tmp_path, capsys):
    trueppo.train("CartPole-v1", out=tmp_path, **TRAINING)
    assert main(["diagnose", str(tmp_path), "--env", "CartPole-v1"]) == 0
    out = capsys.readouterr().out
    assert "Tested, with no warning: the scores" in out and "the best fixed action" in out
    assert "as no test can tell: whether the reward is what you want" in out
