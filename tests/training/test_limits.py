"""Limits: known optima, and what a run says of them. The tasks' docstrings have the working."""

import json

import gymnasium as gym
import numpy as np
import pytest

import trueppo
from benchmarks.limit_tasks import Arms, Motor
from tests.support import assert_same_run, rows
from trueppo.agents.results import Evaluation
from trueppo.analysis.wording import costs_in_words
from trueppo.cli import main
from trueppo.ppo.cost_forecast import CostForecast
from trueppo.ppo.multipliers import Multipliers

SHORT = {"seed": 1, "num_envs": 2, "rollout_steps": 40, "steps": 240, "eval_episodes": 4}


def test_the_best_mix_of_arms_is_found(notes):
    run = trueppo.train(Arms, limits={"cost": 0.5}, steps=30_000, rollout_steps=32, seed=1)
    chances = run.agent.outputs([0]).logits.softmax(1)[0].detach().numpy()
    assert run.keeps_limits and chances @ [1, 0.2, 0] <= 0.51
    assert chances @ [1, 0.6, 0] >= 0.75 - 0.04
    assert "collapse" not in notes()  # though the score was 1 while the limit was broken


@pytest.mark.parametrize(
    "settings",
    [
        {"critic": "action", "steps": 30_000},
        # Noise makes heat too, and this critic would take far longer to narrow it.
        {"critic": "state", "steps": 50_000, "log_std_init": -2},
    ],
)
def test_the_best_push_is_found_by_either_critic(settings):
    run = trueppo.train(Motor, limits={"heat": 5}, seed=1, eval_episodes=300, **settings)
    assert run.keeps_limits and run.evaluation.costs["heat"] <= 5 * 1.03
    assert run.evaluation.mean >= 0.9 * 0.79 * 20


@pytest.mark.parametrize("critic", ["state", "action"])
def test_the_costs_unit_changes_nothing(critic):
    def multipliers(unit):
        settings = {"limits": {"heat": 2 * unit}, "env_kwargs": {"unit": unit}, "critic": critic}
        with trueppo.Run(Motor, trueppo.Config.from_preset("default", **SHORT | settings)) as run:
            return [iteration.metrics["multiplier/heat"] for iteration in run]

    assert multipliers(1024) == pytest.approx(plain := multipliers(1), rel=1e-3) and min(plain) > 0


@pytest.mark.parametrize(
    ("limit", "verdict"), [(-9, "over its"), (2.9, "too near"), (3.1, "too near"), (20, "within")]
)
def test_a_limit_inside_the_interval_is_too_near_to_tell_from_either_side(limit, verdict):
    # The mean is 3, with a standard error of 0.7.
    result = Evaluation([0] * 5, [1] * 5, {}, 0, {}, {"wear": limit}, {"wear": [1, 2, 3, 4, 5]})
    assert f": {verdict}" in costs_in_words(result)[0]


def test_a_multiplier_settles_where_the_cost_meets_its_limit():
    # The cost moves towards 10 / (1 + multiplier), so a limit of 4 needs 1.5.
    multipliers, cost, values = Multipliers(np.array([4.0])), 10.0, []
    for iteration in range(200):
        cost += (10 / (1 + multipliers.values[0]) - cost) / 3
        multipliers.follow(cost + np.linspace(-1, 1, 200)[:, None], None, iteration + 1, 200)
        values.append(multipliers.values[0])
    assert values[-50:] == pytest.approx([1.5] * 50, rel=0.03)


def test_a_short_run_brings_a_slow_cost_under_its_limit():
    # The cost moves a third of the way to 10 / (1 + multiplier) in each of only 20 iterations.
    multipliers, cost = Multipliers(np.array([4.0])), 3.0
    for iteration in range(20):
        cost += (10 / (1 + multipliers.values[0]) - cost) / 3
        multipliers.follow(cost + np.linspace(-2, 2, 200)[:, None], None, iteration + 1, 20)
    assert multipliers.are_kept and cost > 3


def test_a_long_episodes_cost_is_known_soon_after_the_policy_changes():
    # Step t of 100 costs t / 50, which sums to 99. Later every step costs 1 more.
    forecast, seen = CostForecast(envs=2, limits=1), []
    for first in range(0, 540, 10):
        ages = np.tile((first + np.arange(10))[:, None] % 100, 2)
        costs, ended = ages[..., None] / 50 + (first >= 500), np.full(2 * (first % 100 == 90), 100)
        seen.append(forecast.follow(costs, ages == 0, ages >= 0, ended))
    assert np.ravel(seen[10:50]) == pytest.approx(99)
    assert seen[-1][0] == pytest.approx(199, rel=0.1)


class Counted(Motor):
    """Each step costs 1, whatever is done."""

    def step(self, action):
        *step, info = super().step(action)
        return *step, info | {"time": 1, "nested": {"time": 2}}


@pytest.mark.parametrize("more", [{}, {"action_repeat": 3}, {"workers": 2}])
def test_a_cost_is_summed_over_its_episode_and_shown_beside_its_limit(more, tmp_path):
    run = trueppo.train(Counted, limits="time=25 nested.time=50", out=tmp_path, **SHORT | more)
    assert run.evaluation.costs == {"time": 20, "nested.time": 40} and run.keeps_limits
    assert {row["cost/time"] for row in rows(tmp_path / "episodes.csv")} == {"20.0"}
    last = rows(tmp_path / "progress.csv")[-1]
    assert [last[f"{name}/time"] for name in ("cost", "limit", "multiplier")] == [
        "20.0",
        "25.0",
        "0.0",
    ]
    shown = {
        (r["key"], r["cost"], r["limit"], r["is_kept"]) for r in trueppo.report(tmp_path)["limits"]
    }
    assert shown == {("time", 20, 25, True), ("nested.time", 40, 50, True)}


def test_an_evaluation_counts_the_cost_of_a_rule_and_of_an_episode_that_it_cuts():
    result = trueppo.evaluate(lambda obs: [0.5], Motor, 2, limits={"heat": 1}, eval_max_steps=8)
    assert result.costs == {"heat": 8 * 0.25} and not result.keeps_limits


def test_a_run_says_that_no_agent_kept_a_limit_and_names_no_best(tmp_path, capsys, notes):
    words = [f"--{name}={value}" for name, value in SHORT.items()]
    words += ["--limits", "time=3", "--eval-every=80", f"--out={tmp_path}"]
    assert main(["train", "tests.training.test_limits:Counted", *words]) == 0
    out, err = capsys.readouterr()
    assert "time 20 (limit 3)" in err and "over its limit" in out
    assert "No agent of this run kept the limits" in notes() + err
    assert json.loads((tmp_path / "info.json").read_text())["keeps_limits"] is False
    assert not (tmp_path / "best.safetensors").exists()


def test_the_final_and_the_best_agent_are_from_when_the_limit_was_kept(tmp_path, notes):
    settings = SHORT | {
        "steps": 3200,
        "rollout_steps": 80,
        "eval_every": 160,
        "limits": {"heat": 30},
    }
    weights = {}
    with trueppo.Run(Motor, trueppo.Config.from_preset("default", **settings), tmp_path) as run:
        for iteration in run:
            weights[iteration.global_step] = next(run.agent.parameters()).clone()
            if iteration.global_step == 1600:
                run.envs.set_attr("offset", 9.0)  # from here on, no policy keeps it
    assert "ends with those of step 1,280" in notes()
    assert next(trueppo.load(tmp_path).parameters()).equal(weights[1280])
    assert not trueppo.report(tmp_path)["limits"][0]["is_kept"]  # by the episodes of its score
    best = next(trueppo.load(tmp_path / "best.safetensors").parameters())
    assert min(step for step in weights if best.equal(weights[step])) <= 1600


def test_a_longer_run_goes_on_from_the_last_weights_and_still_steers(tmp_path):
    settings = SHORT | {"steps": 3200, "rollout_steps": 80, "limits": {"heat": 30}}
    with trueppo.Run(Motor, trueppo.Config.from_preset("default", **settings), tmp_path) as run:
        for iteration in run:
            if iteration.global_step == 2880:
                run.envs.set_attr("offset", 9.0)
            if iteration.global_step == 3040:
                late = next(run.agent.parameters()).clone()
    earlier = next(trueppo.load(tmp_path).parameters())
    with trueppo.Run.open(tmp_path, env=Motor, steps=4000, limits={"heat": 1}) as run:
        first = next(iter(run))
        now = next(run.agent.parameters()).clone()
        *_, last = run
    assert (now - late).norm() < (now - earlier).norm()
    assert last.metrics["multiplier/heat"] > first.metrics["multiplier/heat"]


def test_a_target_score_counts_only_within_the_limits():
    settings = SHORT | {"target_score": -99, "steps": 800}
    steps = [trueppo.train(Counted, limits={"time": n}, **settings).global_step for n in (25, 3)]
    assert steps[0] < steps[1] == 800


class Saved(Motor):
    def state_dict(self):
        return {"time": self.time, "price": self.price}

    def load_state_dict(self, state):
        vars(self).update(state)


@pytest.mark.parametrize("env", [Motor, Saved])
@pytest.mark.parametrize("critic", ["state", "action"])
def test_a_resume_within_long_episodes_is_exact(env, critic, tmp_path):
    settings = SHORT | {"rollout_steps": 7, "limits": {"heat": 1}, "critic": critic}
    trueppo.train(env, out=tmp_path / "whole", **settings)
    trueppo.train(env, out=tmp_path / "paused", stop_at=100, **settings)
    trueppo.resume(tmp_path / "paused", env=env)
    assert_same_run(tmp_path / "whole", tmp_path / "paused")


def test_a_resume_takes_another_bound_and_no_other_key(tmp_path):
    trueppo.train(Counted, limits={"time": 3}, out=tmp_path, stop_at=80, **SHORT)
    with pytest.raises(trueppo.Error, match="limits cannot change"):
        trueppo.resume(tmp_path, env=Counted, limits={"heat": 3})
    assert trueppo.resume(tmp_path, env=Counted, limits={"time": 30}).keeps_limits


def test_limits_add_up_and_init_from_says_that_it_leaves_them_behind(tmp_path, notes):
    limits = {"time": 25, "nested.time": 3}
    trueppo.train(Counted, limits=limits, out=tmp_path, stop_at=80, **SHORT)
    run = trueppo.resume(tmp_path, env=Counted, limits={"nested.time": 50})
    assert run.config.limits == {"time": 25, "nested.time": 50}
    trueppo.train(Counted, init_from=run.agent, **SHORT)
    assert "not the limits that the agent trained with" in notes()


def test_check_finds_a_cost_that_is_no_number():
    result = trueppo.check(Motor, limits={"heat": 1}, env_kwargs={"offset": float("nan")})
    assert [finding["code"] for finding in result["findings"]] == ["not-finite"]


def test_a_batched_simulators_costs_are_summed_in_every_reset_mode():
    for mode in gym.vector.AutoresetMode:
        envs = gym.vector.SyncVectorEnv([Counted] * 2, autoreset_mode=mode)
        assert trueppo.train(envs, limits={"time": 25}, **SHORT).evaluation.costs == {"time": 20}
