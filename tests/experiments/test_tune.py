import contextlib
import itertools
import json
import os
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import optuna
import pytest
from scipy import stats

import trueppo
from tests.support import COMMAND, assert_same_run
from trueppo import Config
from trueppo.cli import main
from trueppo.experiments import search_space, tuning, verdict
from trueppo.planning.given import Given

BANDIT = f"{Path(__file__).parents[2]}/benchmarks/tasks.py:NoisyBandit"
TINY = {"num_envs": 2, "rollout_steps": 16, "steps": 320, "hidden_sizes": "4", "epochs": 1}
TINY |= {"eval_episodes": 0, "live_diagnosis": False}
WORDS = [f"--{name}={value}" for name, value in TINY.items()]


def finished(path):
    infos = {file: json.loads(file.read_text()) for file in path.glob("*/*/*/*/info.json")}
    return {
        file: (info["id"], file.stat().st_mtime_ns)
        for file, info in infos.items()
        if info["status"] == "done"
    }


def test_a_killed_search_goes_on_and_its_winner_repeats_from_best_toml(tmp_path, capsys):
    out = tmp_path / "search"
    words = ["tune", BANDIT, "--trials=12", "--jobs=2", "--json", "--out", str(out), *WORDS]
    words += ["--search", "env.bonus=0:10.0", "--search", "activation=tanh,relu"]
    with subprocess.Popen([*COMMAND, *words], stderr=subprocess.DEVNULL) as process:
        while len(finished(out)) < 3:
            assert process.poll() is None
            time.sleep(0.02)
        os.kill(process.pid, signal.SIGKILL)
    time.sleep(1)  # its trials notice within a quarter of a second
    before = finished(out)
    assert main(words) == 0
    assert before.items() <= finished(out).items()
    result = json.loads(capsys.readouterr().out)
    assert result["better"] and result["seeds"] == list(range(1001, 1011))
    assert result["gain"]["low"] < result["settings"]["env.bonus"] + 0.1
    assert result["gain"]["high"] > result["settings"]["env.bonus"] - 0.1 > 5

    search = trueppo.report(out, html=tmp_path / "page.html")["search"]
    assert [row["candidate"] for row in search["history"]] == list(range(12))
    assert search["history"][0]["settings"] == {}
    for row in search["history"][1:]:
        assert (row["status"] == "failed") == (row["settings"]["env.bonus"] > 9)
    assert sum(row["status"] == "failed" for row in search["history"]) < 6
    assert "Which settings mattered" in (tmp_path / "page.html").read_text()

    again = ["train", BANDIT, "--config", str(out / "best.toml"), "--seed=1003"]
    assert main([*again, "--out", str(tmp_path / "again")]) == 0
    assert_same_run(tmp_path / "again", out / "confirm/winner/NoisyBandit/1003")
    with pytest.raises(trueppo.Error, match="a search with other settings"):
        trueppo.tune(BANDIT, trials=12, out=out)


def test_a_search_runs_on_ray_and_its_winner_repeats_here(tmp_path):
    search = {"env.bonus": (4.0, 8.0)}
    found = trueppo.tune(BANDIT, trials=4, search=search, ray="local", out=tmp_path / "ray", **TINY)
    assert found["better"] and len(found["seeds"]) == 10
    again = ["train", BANDIT, "--config", str(tmp_path / "ray/best.toml"), "--seed=1001"]
    assert main([*again, "--out", str(tmp_path / "again")]) == 0
    assert_same_run(tmp_path / "again", tmp_path / "ray/confirm/winner/NoisyBandit/1001")


def test_about_half_of_equal_candidates_are_run_to_their_end(tmp_path):
    search = tuning.prepare(BANDIT, None, 200, {"env.colour": (0, 1.0)}, 1, tmp_path, Given())
    search.state |= {"candidates": {"0": {}}, "run_s": 1}
    # A lucky start, which must not set the bar for all that follow.
    scores = itertools.chain([3.0] * 8, np.random.default_rng(0).normal(size=200))
    search._outcome = lambda trial: next(scores)
    with contextlib.ExitStack() as held:
        search._open_study(held)
        for _ in range(40):
            assert not list(search._advance(search._study.ask()))
        assert 12 <= len(search._study.get_trials(states=[optuna.trial.TrialState.COMPLETE])) <= 28


def test_a_budget_that_is_too_small_is_refused_with_one_that_would_do(tmp_path, capsys):
    words = [
        "tune",
        BANDIT,
        "--jobs=1",
        "--search=env.colour=0:1.0",
        "--out",
        str(tmp_path),
        *WORDS,
    ]
    assert main([*words, "--minutes=0.5", "--steps=10M", "--out", str(tmp_path / "long")]) == 2
    assert "Give --minutes " in capsys.readouterr().err


def test_the_baseline_stands_unless_the_whole_interval_is_above_zero():
    lucky = {1: [0, 1], 2: [0, -0.5], 3: [1, 1.2], 4: [1, 3]}
    result = verdict.judged(lucky)
    expected = stats.ttest_rel([1, -0.5, 1.2, 3], [0, 0, 1, 1]).confidence_interval(0.97)
    assert (result["gain"]["low"], result["gain"]["high"]) == pytest.approx(expected)
    assert result["gain"]["value"] > 0 and not result["better"]
    sure = {seed: [0, 1 + seed / 100] for seed in range(30)}
    assert verdict.judged(sure)["better"] and not verdict.judged({})["better"]
    assert not verdict.judged(sure | {99: [0, float("nan")]})["better"]


def test_ranges_have_the_scale_that_fits_them():
    given = {
        "learning-rate": "1e-5:1e-2",
        "gamma": (0.9, 0.999),
        "epochs": "2:8",
        "clip": "0.1:0.3",
    }
    space = search_space.parsed(given | {"hidden_sizes": "[8,8],[16]", "env.size": "3:5"})
    trial = optuna.create_study().ask()
    config = search_space.applied(Config(), {n: s.drawn(trial, n) for n, s in space.items()})
    logs = {name: getattr(kind, "log", None) for name, kind in trial.distributions.items()}
    assert [name for name in logs if logs[name]] == ["learning_rate", "gamma"]
    assert 0.9 <= config.gamma <= 0.999 and config.env_kwargs["size"] in (3, 4, 5)
    assert config.hidden_sizes in ((8, 8), (16,))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"search": {"gamma": "0.9:0.5"}}, "the lower first"),
        ({"search": {"gamma": "0.9"}}, "Give LOW:HIGH"),
        ({"search": {"gamma": "0.5:2"}}, "from 0 to 1"),
        ({"search": {"seed": "1,2"}}, "no part of a recipe"),
        ({"search": {"ent_coef": "0:1"}}, "Ours is entropy_coef"),
        ({"trials": 2}, "Give from 4"),
        ({"trials": 5, "minutes": 5}, "Keep one"),
    ],
)
def test_bad_searches_are_refused_before_anything_is_written(tmp_path, options, words):
    with pytest.raises(trueppo.Error, match=words):
        trueppo.tune(BANDIT, out=tmp_path / "search", **options)
    assert not (tmp_path / "search").exists()
