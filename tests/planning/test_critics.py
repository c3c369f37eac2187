"""Which critic `auto` picks, and why."""

import json

import gymnasium as gym
import pytest

import trueppo
from tests.planning import toys
from tests.planning.features import ENV, HERE
from trueppo.cli import main
from trueppo.config.stored import to_stored
from trueppo.envs.source import resolve
from trueppo.planning.given import Given
from trueppo.runs.run import rehearse

NUMBERS = {"env_kwargs": {"done": "numbers"}}


def planned(env=ENV, preset=None, **options):
    return rehearse(resolve(env), Given(preset, options={"workers": 0, **options}))


@pytest.mark.parametrize(
    ("options", "critic", "reason"),
    [
        (NUMBERS, "action", "continuous"),
        (NUMBERS | {"gamma": 0.9, "learning_rate": 1e-4, "num_envs": 1}, "action", "continuous"),
        (NUMBERS | {"value_epochs": 16}, "action", "continuous"),
        (NUMBERS | {"frame_stack": 2, "hidden_sizes": (32,)}, "action", "continuous"),
        ({"env_kwargs": {"done": "numbers", "kind": "batched"}}, "action", "continuous"),
        ({}, "state", "discrete"),
        ({"env_kwargs": {"done": "mixed"}}, "state", "discrete"),
        ({"env_kwargs": {"done": "numbers", "seen": "grid"}}, "state", "image"),
        (NUMBERS | {"num_envs": 128}, "state", "128 copies"),
        (NUMBERS | {"gae_lambda": 0.9}, "state", "gae_lambda"),
        (NUMBERS | {"schedules": {"entropy_coef": [0.1, 0]}}, "state", "entropy_coef"),
        (NUMBERS | {"epochs": 10}, "state", "epochs"),
        (NUMBERS | {"extra_loss": HERE + "small_values"}, "state", "extra_loss"),
        (NUMBERS | {"memory": "gru"}, "state", "memory"),
        (NUMBERS | {"gamma": 1}, "state", "gamma is 1"),
        (NUMBERS | {"preset": "mujoco"}, "state", "preset"),
        (NUMBERS | {"preset": "mujoco", "critic": "action"}, "action", "as set"),
    ],
)
def test_auto_goes_by_the_spaces_and_by_what_was_given(options, critic, reason):
    plan = planned(**options)
    assert plan.config.critic == plan.paths()["critic"]["value"] == critic
    assert reason in plan.paths()["critic"]["reason"]
    assert (plan.config.value_epochs == 16) == (critic == "action")


def test_a_run_says_so_where_a_setting_alone_has_changed_its_critic():
    (hint,) = planned(**NUMBERS, entropy_coef=0.005).hints()
    assert "state critic and its recipe, because entropy_coef is given" in hint
    for options in (NUMBERS, {"entropy_coef": 0.005}, NUMBERS | {"epochs": 3, "critic": "state"}):
        assert planned(**options).hints() == []


def test_a_large_batched_simulator_keeps_gae():
    plan = planned(lambda: gym.make_vec("Pendulum-v1", 128))
    assert (plan.config.critic, plan.config.rollout_steps) == ("state", 16)


def test_a_config_of_another_run_does_not_bring_its_choice_along():
    config = planned(**NUMBERS).config
    for changed in ({"gae_lambda": 0.9}, {"env_kwargs": {}}):
        again = rehearse(resolve(ENV), Given.of(config.replace(**changed))).config
        expected = planned(**NUMBERS | changed).config
        assert again.critic == "state" and vars(again) == vars(expected)


@pytest.mark.parametrize(
    ("env", "critic", "steps"), [("Hopper-v4", "action", 500_000), ("Acrobot-v1", "state", 100_000)]
)
def test_gymnasiums_ids_get_the_default_recipe(env, critic, steps, capsys):
    assert main(["train", env, "--dry-run", "--json"]) == 0
    plan = json.loads(capsys.readouterr().out)
    assert (plan["preset"], plan["paths"]["critic"]["value"]) == ("default", critic)
    assert plan["settings"]["steps"]["value"] == steps


def test_the_suite_mujoco_stays_the_replication(tmp_path):
    from trueppo.experiments.plan import trials_of

    trials = trials_of(tmp_path, ["mujoco", "Pendulum-v1"], 1, {"ppo": Given()})
    assert [trial.config.preset for trial in trials] == ["mujoco"] * 3 + ["default"]


def test_a_replay_that_cannot_fit_is_refused_and_the_usual_one_is_bounded(tmp_path):
    with pytest.raises(trueppo.Error, match=r"replay of 1,000,000,000,000 .* Lower replay_steps"):
        trueppo.train(ENV, out=tmp_path / "run", replay_steps=10**12, **NUMBERS)
    assert not (tmp_path / "run").exists()

    # A row has 16 bytes, and 4 for each number: 2 GB hold 249,376 of these.
    wide = toys.Task(gym.spaces.Box(0, 1, (2000,)), gym.spaces.Box(0, 1, (1,)), 0)
    assert planned(wide).config.replay_steps == 249_376


def test_a_file_of_the_other_critic_gets_a_note():
    file = to_stored(planned(**NUMBERS).config)
    plan = rehearse(resolve(ENV), Given(file=file, options={"critic": "state"}))
    assert any("made for critic action" in note for note in plan.notes)


def test_a_runs_critic_cannot_change(tmp_path):
    trueppo.train(ENV, out=tmp_path, steps=512, stop_at=1, **NUMBERS)
    with pytest.raises(trueppo.Error, match="critic cannot change"):
        trueppo.resume(tmp_path, critic="state")
