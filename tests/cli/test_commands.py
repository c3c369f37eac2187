import json
import re
import subprocess
import sys

import pytest

import trueppo
from tests.support import COMMAND, assert_same_run
from trueppo.cli import main

SHORT = ["--steps", "64", "--num-envs", "2", "--rollout_steps=16", "--eval-episodes", "1"]


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_help_needs_no_torch():
    program = "import sys; sys.modules['torch'] = None; from trueppo.cli import main; main()"
    text = subprocess.check_output([sys.executable, "-c", program, "train", "--help"], text=True)
    assert "--gae-lambda" in text


def test_train_eval_and_repeat_from_the_config(tmp_path, capsys):
    assert (
        main(["train", "CartPole-v1", *SHORT, "--hidden-sizes", "8", "8", "--no-normalize-obs"])
        == 0
    )
    printed = capsys.readouterr()
    assert "step 64 of 64" in printed.err and "\x1b" not in printed.err
    assert "runs/CartPole-v1-1" in printed.out
    assert main(["train", "--config", "runs/CartPole-v1-1/config.toml"]) == 0
    assert_same_run(tmp_path / "runs/CartPole-v1-1", tmp_path / "runs/CartPole-v1-2")
    capsys.readouterr()
    assert main(["eval", "runs/CartPole-v1-1", "--episodes", "3", "--seed", "0", "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert result["mean"] == pytest.approx(sum(result["returns"]) / 3)


def test_the_last_line_has_the_success_rate(capsys):
    assert main(["train", "tests.probes:Cue", *SHORT]) == 0
    assert re.search(r"Done .* Success rate (0|100)%", capsys.readouterr().out)


@pytest.mark.parametrize("name", ["dry_run", "config", "json"])
def test_an_option_of_the_command_alone_is_named_as_such_in_python(name):
    with pytest.raises(trueppo.Error, match=r"an option of the command\. In Python"):
        trueppo.train("CartPole-v1", **{name: True})


def test_a_terminal_gets_a_bar_with_a_curve(capsys, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    assert main(["train", "CartPole-v1", *SHORT, "--steps", "320"]) == 0
    shown = capsys.readouterr().err
    assert all(part in shown for part in ("100%", "left", "steps/s", "score", "▁", "█"))


def test_presets_are_listed_and_printed(capsys):
    assert main(["presets"]) == main(["presets", "mujoco"]) == 0
    text = capsys.readouterr().out
    assert "spinningup" in text and "rollout_steps = 2048" in text


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("train CartPol-v1", "Did you mean 'CartPole-v1'"),
        ("train Brekout", "Did you mean 'Breakout'"),
        ("train CartPole-v1 --preset clasic", "Did you mean 'classic'"),
        ("train CartPole-v1 --gama 0.9", "Did you mean '--gamma'"),
        ("train CartPole-v1 --gamma 1.5", "must be from 0 to 1"),
        ("train CartPole-v1 --learning-rate -1e-3", "must be 0 or more"),
        ("train CartPole-v1 --minibatch-size 9999", "holds only"),
        ("train Taxi --rollout-steps 1M --frame-stack 256", "Lower num_envs"),
        ("train CartPole-v1 --out held", "already holds a run"),
        ("train CartPole-v1 --config absent.toml", "Cannot read absent.toml"),
        ("train CartPole-v1 --env-kwargs colour=red", "takes no argument 'colour'"),
        ("train CartPole-v1 --device cuda:99", "Set device to auto"),
        ("train absent.py:Env", "There is no file"),
        ("train", "Name an environment"),
        ("trian", "Did you mean 'train'"),
        ("eval absent", "There is no agent file"),
        ("resume absent", "is not a run folder"),
        ("resume held", "is damaged"),
        ("resume held --seed 3", "cannot change. Start a new run"),
        ("resume held --learning-rate 0.1", "edit the run's config.toml"),
        ("eval held --threads 1", "a setting of training"),
    ],
)
def test_bad_input_gets_one_line_and_leaves_nothing(words, message, tmp_path, capsys):
    (tmp_path / "held").mkdir()
    (tmp_path / "held/info.json").write_text("{}")
    assert main(words.split()) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["held", "info.json"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("Taxi --rollout-steps=1M --frame-stack=256 --threads=2", "Lower num_envs"),
        ("CartPole-v1 --device=cuda:99", "Set device to auto"),
    ],
)
def test_a_refusal_comes_before_any_kernel_is_compiled(words, message, tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "empty"))
    command = [sys.executable, "-m", "trueppo", "train", *words.split()]
    (line,) = subprocess.run(command, capture_output=True, text=True).stderr.splitlines()
    assert message in line


@pytest.mark.parametrize("preset", [[], ["--preset", "atari-fast"]])
def test_the_original_atari_recipe_says_its_length_and_names_the_fast_one(preset, capsys):
    assert main(["train", "Pong", *preset, *SHORT, "--eval-episodes", "0", "--workers", "0"]) == 0
    said = capsys.readouterr().err
    assert ("64 steps will take about 1 min" in said and "atari-fast" in said) == (not preset)


LITTERS = """
import weakref
from gymnasium.envs.classic_control import CartPoleEnv

class World:
    alive = weakref.WeakSet()

class Litters(CartPoleEnv):
    def step(self, action):
        world = World()
        world.itself = world
        World.alive.add(world)
        return super().step(action)

    def close(self):
        print("worlds", len(World.alive))
"""


def test_the_command_collects_the_garbage_of_an_environment(tmp_path):
    (tmp_path / "litter.py").write_text(LITTERS)
    words = ["train", "litter.py:Litters", "--steps=8192", "--epochs=1", "--eval-episodes=0"]
    printed = subprocess.check_output([*COMMAND, *words], text=True)
    assert max(map(int, re.findall(r"worlds (\d+)", printed))) < 3000
