"""What the user gives is what runs, by every way in, and at every later change."""

import functools
import json
import re
import shutil
import tomllib
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch

import trueppo
from tests.planning import toys
from tests.planning.features import ENV, HERE
from tests.probes import Cue
from tests.support import rows, weights
from trueppo import Config, Run
from trueppo.cli import main
from trueppo.diagnosis import check
from trueppo.envs.source import resolve
from trueppo.experiments import tuning
from trueppo.experiments.study import Study
from trueppo.planning.given import Given

SHORT = {"seed": 1, "num_envs": 2, "rollout_steps": 16, "steps": 128, "num_minibatches": 2}
SHORT |= {"epochs": 1, "hidden_sizes": (6, 6), "eval_episodes": 0}
NUMBERS = {"env_kwargs": {"done": "numbers"}}


@pytest.fixture(autouse=True)
def in_its_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


class Robot:
    num_envs, single_action_space = 128, gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return dict.fromkeys(("policy", "critic"), np.zeros((128, 1), np.float32)), {}

    def step(self, actions):
        return self.reset()[0], np.ones(128), np.ones(128, bool), np.zeros(128, bool), {}


def dry_run(capsys, *words):
    capsys.readouterr()
    assert main(["train", *words, "--dry-run", "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def stored(path):
    return tomllib.loads(Path(path, "config.toml").read_text())


def edit(path, name, value):
    file = Path(path, "config.toml")
    file.write_text(re.sub(rf"(?m)^{name} = .*", f"{name} = {value}", file.read_text()))


def test_a_dry_run_gives_sources_reasons_and_notes_and_writes_nothing(capsys):
    trueppo.train("CartPole-v1", out="old", **SHORT)
    Path("mine.toml").write_text("clip = 0.3\nepochs = 7\n")
    before = sorted(Path().rglob("*"))
    words = ["--config=mine.toml", "--epochs=2", "--init-from=old", "--noop-max=3"]
    plan = dry_run(capsys, "CartPole-v1", *words)
    assert sorted(Path().rglob("*")) == before
    assert {name: tuple(plan["settings"][name].values()) for name in EXPECTED} == EXPECTED
    assert plan["paths"]["engine"] == {"value": "compiled", "reason": "a small network on a CPU"}
    assert all(plan["paths"][name]["reason"] for name in ("collector", "device", "workers"))
    assert [note.split()[0] for note in plan["notes"]] == ["noop_max"]
    assert main(["train", "CartPole-v1", *words, "--hidden-sizes=9", "--dry-run"]) == 2


EXPECTED = {
    "value_coef": (0.5, "default"),
    "learning_rate": (1e-3, "preset"),
    "hidden_sizes": ([6, 6], "init_from"),
    "clip": (0.3, "file"),
    "epochs": (2, "option"),
}


def test_every_way_in_has_the_plan_of_train(capsys, monkeypatch):
    name, given = f"{__file__}:Robot", {"seed": 1, "steps": 4096, "hidden_sizes": 4, "threads": 1}
    plan = dry_run(capsys, name, *(f"--{key}={value}" for key, value in given.items()))
    values = {key: entry["value"] for key, entry in plan["settings"].items() if key != "stop_at"}
    from_simulator = {"critic_only_keys": ["critic"], "rollout_steps": 16, "num_envs": 128}
    for key, value in from_simulator.items():
        assert plan["settings"][key] == {"value": value, "source": "environment"}

    trueppo.train(name, out="train", **given)
    with Run(name, Config.from_preset("default", **given), "loop") as run:
        next(run)
    assert trueppo.resume("loop").plan.paths()["collector"] == plan["paths"]["collector"]
    assert main(["train", name, "--config=train/config.toml", "--out=file"]) == 0
    (trial,) = trueppo.experiment(name, trials=1, **given)
    for path in ("train", "loop", "file", trial.path):
        assert stored(path) == {"env": name, **values}
        info = json.loads(Path(path, "info.json").read_text())
        assert {key: info[key] for key in plan["paths"]} == {
            key: entry["value"] for key, entry in plan["paths"].items()
        }

    search = tuning.prepare(name, None, 4, None, 1, "search", Given(options=given))
    checked = []
    monkeypatch.setattr(check, "_findings", lambda _, config, *rest: checked.append(config) or ())
    check.probe(resolve(name), Given(options=given), 5, lambda *message: None, None)
    assert search.baseline == checked[0] == run.config


def test_options_that_repeat_add_up_and_a_value_that_loses_is_named(capsys):
    Path("a.toml").write_text("clip = 0.3\n[env_kwargs]\nseen = 'nested'\n")
    Path("b.yml").write_text("epochs: 3\n")
    words = "--config a.toml --config b.yml --env-kwargs done=mixed masked=true"
    words += " --env-kwargs kind=single"
    words += " --schedules gamma=[0.9,1] --schedules clip=[0.1,0.2] --ignore-keys day"
    plan = dry_run(
        capsys, ENV, *words.split(), *["--ignore-keys", "critic", "--seed", "1", "--seed", "2"]
    )
    values = {name: entry["value"] for name, entry in plan["settings"].items()}
    assert values["env_kwargs"] == {
        "seen": "nested",
        "done": "mixed",
        "masked": True,
        "kind": "single",
    }
    assert values["schedules"] == {"gamma": [0.9, 1], "clip": [0.1, 0.2]}
    assert (values["ignore_keys"], values["epochs"], values["seed"]) == (["day", "critic"], 3, 2)
    assert [note.split(" has no effect")[0] for note in plan["notes"]] == ["seed 1", "clip"]


@pytest.mark.parametrize(
    "line",
    [f'{name} = "m.py:thing"' for name in ("env", "eval_env", "optimizer", "memory", "imitate")]
    + ['Shape-Rewards = "m:thing"', 'opponents = { left = "m.py:thing" }'],
)
@pytest.mark.parametrize("command", ["train", "experiment", "tune", "check"])
def test_code_that_only_a_file_names_is_never_imported(line, command, capsys):
    Path("m.py").write_text("open('ran', 'w').close()\n")
    Path("shared.toml").write_text(line)
    if not line.startswith("env ") or command == "train":
        env = [] if line.startswith("env ") else ["CartPole-v1"]
        assert main([command, *env, "--config=shared.toml"]) == 2
        assert "If you trust it, name it yourself" in capsys.readouterr().err
    assert not Path("ran").exists()


def test_a_presets_atari_settings_act_only_on_atari(notes):
    def pays_100():
        return Cue(
            toys.OBSERVATIONS["camera"],
            lambda cue: np.zeros((36, 36, 1), np.uint8),
            pay=lambda *_: 100.0,
        )

    small = {"num_envs": 2, "rollout_steps": 4, "eval_episodes": 0}
    for given, reward in (({}, 100), ({"sign_rewards": True}, 1)):
        with Run(pays_100, Config.from_preset("atari-fast", **small, **given)) as run:
            assert (next(run).rollout.rewards == reward).all()
    assert notes().count("To do so here, set sign_rewards") == 1


def test_an_edited_discount_is_used_by_a_resume_and_by_a_copy():
    trueppo.train(ENV, out="run", stop_at=32, **SHORT, **NUMBERS)
    assert (stored("run")["gamma"], stored("run")["gae_lambda"]) == ("auto", "auto")
    edit("run", "gamma", 0.5), edit("run", "gae_lambda", 0)
    assert main(["train", ENV, "--config=run/config.toml", "--out=copy", "--stop-at=32"]) == 0
    for path in ("run", "copy"):
        with Run.open(path) as run:
            rollout = next(run).rollout
            expected = rollout.rewards + 0.5 * rollout.next_values  # with lambda 0
            np.testing.assert_allclose(rollout.targets, expected, atol=1e-5)


def test_what_is_given_beside_init_from_holds_or_is_refused():
    trueppo.train(ENV, preset="classic", out="old", **SHORT, **NUMBERS)
    for given in ({"layer_norm": True}, {"hidden_sizes": (9, 9)}):
        with pytest.raises(trueppo.Error, match="does not fit this network"):
            Run(ENV, Config.from_preset("default", **SHORT | NUMBERS | given), init_from="old")
    config = Config.from_preset("default", **SHORT, **NUMBERS, log_std_init=-3, std_ratio=0)
    with Run(ENV, config, init_from="old") as run:
        assert next(run).metrics["action_std"] == pytest.approx(np.exp(-3))


def test_set_takes_the_place_of_every_schedule_and_a_later_edit_takes_its_place():
    with Run(ENV, Config.from_preset("games", **SHORT, kl_goal=1e-9), "run") as run:
        next(run), next(run)
        run.set(learning_rate=1e-4, entropy_coef=0.1)
        row = next(run).metrics
    weight = (row["policy_loss"] + 0.5 * row["value_loss"] - row["loss"]) / row["entropy"]
    assert (row["learning_rate"], row["entropy_coef"], weight) == pytest.approx((1e-4, 0.1, 0.1))
    edit("run", "entropy_coef", 0.8)
    with Run.open("run") as run:
        row = next(run).metrics
    weight = (row["policy_loss"] + 0.5 * row["value_loss"] - row["loss"]) / row["entropy"]
    assert (row["learning_rate"], weight) == pytest.approx((1e-4, 0.8 / 4))  # linear, 3 of 4 gone


def test_set_refuses_what_its_engine_cannot_serve_and_names_what_is_idle(notes):
    with Run(ENV, Config.from_preset("default", **SHORT)) as run:
        with pytest.raises(trueppo.Error, match="engine torch"):
            run.set(kl_steering="each_minibatch")
        run.set(std_ratio=3)
        assert len(list(run)) == 4 and "std_ratio has no effect" in notes()
    steered = {"kl_steering": "each_minibatch", "schedules": {"kl_goal": [0.02, 0.01]}}
    run = trueppo.train(ENV, preset="classic", **SHORT, **steered)
    assert run.plan.paths()["engine"]["value"] == "torch"


def test_a_resume_turns_off_adds_and_replaces_parts(notes):
    parts = {"shape_rewards": HERE + "bonus", "optimizer": "torch.optim:RMSprop"}
    trueppo.train(ENV, out="run", stop_at=32, target_score=1e9, **SHORT, **parts)
    changed = {"shape_rewards": None, "target_score": None, "extra_loss": HERE + "small_values"}
    trueppo.resume("run", stop_at=64, optimizer="torch.optim:Adam", **changed)
    config = trueppo.resume("run").config
    assert {name: getattr(config, name) for name in changed} == changed
    assert "The optimiser, Adam, is not that of the checkpoint" in notes()
    assert [bool(row["extra_loss"]) for row in rows(Path("run/progress.csv"))] == [0, 1, 1, 1]


def test_the_rate_of_ones_own_optimiser_is_the_one_in_force(notes):
    def moved(path):
        with Run.open(path) as run:
            before, row = weights(run), next(run).metrics
            return np.abs(weights(run) - before).max(), row["learning_rate"]

    code = "import torch\ndef make(parameters): return torch.optim.SGD(parameters, lr=%s)\n"
    Path("o.py").write_text(code % 0.1)
    plain = SHORT | {"preset": "sb3", "num_minibatches": 1, "learning_rate": 0.1, "stop_at": 32}
    for path, optimizer in (("class", "torch.optim:SGD"), ("function", "o.py:make")):
        trueppo.train(ENV, out=path, optimizer=optimizer, **plain)
        step, _ = moved(shutil.copytree(path, f"{path}-copy"))
        edit(path, "learning_rate", 0.2) if path == "class" else Path("o.py").write_text(code % 0.2)
        assert moved(path) == pytest.approx((2 * step, 0.2), rel=1e-3)
    assert notes().count("learning_rate has no effect here: your optimizer chooses") == 1

    adamw = functools.partial(torch.optim.AdamW, weight_decay=0.1)
    with Run(ENV, Config(**SHORT, optimizer=adamw, learning_rate=0.02)) as run:
        assert next(run).metrics["learning_rate"] == 0.02
    with Run(ENV, Config(**SHORT, optimizer="o.py:make")) as run:
        run.set(learning_rate=0.003)
        assert next(run).metrics["learning_rate"] == 0.003


@pytest.mark.parametrize("seen", [("vector", "camera"), ("camera", "vector")])
def test_each_policy_of_a_game_resumes_on_its_own_engine(seen):
    def game():
        return toys.Pair(functools.partial(lambda kinds: toys.make(seen=next(kinds)), iter(seen)))

    trueppo.train(game, out="run", stop_at=32, **SHORT)
    resumed, whole = trueppo.resume("run", env=game), trueppo.train(game, **SHORT)
    engines = [learner.compute.engine for learner in resumed._trainer.learners]
    assert engines == [{"vector": "compiled", "camera": "torch"}[kind] for kind in seen]
    for player in whole.agent:
        assert all(
            map(torch.equal, whole.agent[player].parameters(), resumed.agent[player].parameters())
        )


def test_an_experiment_says_that_what_it_varies_is_idle(notes):
    Study(["CartPole-v1"], 1, {"m": Given(options={"memory_size": 8})}, "out")
    assert "memory_size has no effect here: memory is none" in notes()
