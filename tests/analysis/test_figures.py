import csv
import json

import numpy as np
import pytest
from scipy import stats

import trueppo
from trueppo.analysis import intervals, statistics
from trueppo.cli import main

ODD = r"=cost_$5 & 100%"


def test_a_mean_has_welchs_interval_and_room_for_an_unseen_outcome():
    first, second = np.array([0.2, 0.5, 0.9]), np.array([0.4, 0.45, 0.5, 0.7])
    # Half the sum of two means is as uncertain as half their difference.
    welch = stats.ttest_ind(first, -second, equal_var=False).confidence_interval(0.97)
    margin = np.hypot((welch.high - welch.low) / 4, 1.6 / 7)
    estimate = intervals.estimate(statistics.mean, [first, second])
    assert estimate["high"] - estimate["value"] == pytest.approx(margin)
    assert estimate["value"] - estimate["low"] == pytest.approx(margin)


def test_three_seeds_cannot_prove_that_a_method_never_wins():
    estimate = intervals.estimate(statistics.improvement, [np.arange(3)], [np.arange(3) + 9])
    wilson = stats.binomtest(0, 3).proportion_ci(method="wilson")
    assert (estimate["low"], estimate["high"]) == pytest.approx(wilson, abs=1e-4)


@pytest.mark.parametrize("statistic", statistics.AGGREGATES.values())
def test_intervals_of_three_skewed_trials_hold_where_the_bootstrap_does_not(statistic):
    random = np.random.default_rng(0)
    truth = statistic(list(random.lognormal([[-1], [-0.5], [0]], 0.5, (3, 100_000))))
    studies = random.lognormal([[-1], [-0.5], [0]], 0.5, (200, 3, 3))
    shares = {
        name: np.mean(
            [e["low"] <= truth <= e["high"] for e in (method(statistic, list(s)) for s in studies)]
        )
        for name, method in intervals.METHODS.items()
    }
    assert shares["robust"] >= 0.92 > shares["bootstrap"]


def test_figures_and_tables_keep_names_as_text(tmp_path):
    out = tmp_path / "paper"
    for method, level in ((ODD, 1000), ("plain", 2000)):
        for trial in range(3):
            (folder := tmp_path / "trials" / method / "Toy" / str(trial)).mkdir(parents=True)
            (folder / "progress.csv").write_text(
                f"global_step,mean_reward\n1,0\n9,{level + 100 * trial}\n"
            )
    assert main(["report", str(tmp_path / "trials"), "--figures", str(out)]) == 0
    for name in ("curves", "aggregates", "profiles"):
        assert (out / f"{name}.png").read_bytes().startswith(b"\x89PNG")
        pdf = (out / f"{name}.pdf").read_bytes()
        assert b"/Type3" not in pdf and b"/Font" in pdf
    row = next(csv.DictReader((out / "scores.csv").read_text().splitlines()))
    assert (row["method"], float(row["mean"]), float(row["sd"])) == (f"'{ODD}", 1100, 100)
    latex = (out / "scores.tex").read_text()
    assert r"=cost\_\$5 \& 100\%" in latex and r"$1{,}100 \pm 100$" in latex
    assert len((out / "aggregates.csv").read_text().splitlines()) == 3
    with pytest.raises(trueppo.Error, match="has no evaluation"):
        trueppo.report(tmp_path / "trials", scores="evaluation")


def test_scores_can_be_those_of_evaluations(tmp_path):
    options = {"steps": 128, "num_envs": 2, "rollout_steps": 32, "eval_every": 64, "seed": 1}
    trueppo.train("CartPole-v1", out=tmp_path / "run", **options)
    summary = trueppo.report(tmp_path / "run", scores="evaluation", figures=tmp_path / "paper")
    final = json.loads((tmp_path / "run/info.json").read_text())["eval_mean_reward"]
    assert summary["methods"]["ppo"]["scores"] == {"CartPole-v1": [final]}
    assert (tmp_path / "paper/curves.pdf").exists()
