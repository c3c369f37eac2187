"""All that one agent has, for the players of a game."""

import json
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from pettingzoo.classic.tictactoe import tictactoe

import trueppo
from tests.games import toys
from tests.support import COMMAND, assert_same_run, rows, weights
from trueppo.cli import main
from trueppo.diagnosis.check import probe
from trueppo.envs.source import resolve
from trueppo.planning.given import Given
from trueppo.runs.sinks.strength import rating
from trueppo.training.games.pool import LATEST

TICTACTOE = "pettingzoo.classic.tictactoe.tictactoe:env"
SPEAKER = "mpe2.simple_speaker_listener_v4:parallel_env"
PENNIES, HEADS = (f"{Path(toys.__file__)}:{name}" for name in ("Pennies", "heads"))
SHORT = {"seed": 1, "num_envs": 8, "rollout_steps": 32, "steps": 1024, "hidden_sizes": (32, 32)}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    path = tmp_path_factory.mktemp("games") / "run"
    trueppo.train(TICTACTOE, out=path, seed=1, steps=24_576, workers=0, eval_episodes=50)
    return path


def test_self_play_shows_its_strength_and_beats_random_play(trained, capsys):
    log = rows(trained / "progress.csv")
    assert abs(float(log[-1]["mean_reward"])) < 0.05  # what one wins, the other loses
    assert float(log[-1]["rating"]) > 50
    assert {row["player"] for row in rows(trained / "episodes.csv")} == {"0", "1"}
    assert json.loads((trained / "info.json").read_text())["eval_mean_reward"] > 0.2
    assert main(["eval", str(trained), "--opponent", "random", "--deterministic", "--json"]) == 0
    players = json.loads(capsys.readouterr().out)["players"]
    assert [row["wins"] + row["draws"] + row["losses"] for row in players.values()] == [50, 50]
    assert players["player_1"]["wins"] > 40
    assert (
        players["player_2"]["mean"]
        == (players["player_2"]["wins"] - players["player_2"]["losses"]) / 50
    )
    (method,) = trueppo.report(trained)["methods"].values()
    assert method["scores"] == {"tictactoe": [float(log[-1]["vs_random"])]}
    assert [f for f in trueppo.diagnose(trained)["findings"] if f["severity"] != "note"] == []


def test_a_player_is_an_ordinary_agent_with_onnx_and_video(trained, tmp_path):
    agents = trueppo.load(trained)
    assert agents.players == ["player_1", "player_2"] and isinstance(
        agents["player_2"], trueppo.Agent
    )
    with pytest.raises(trueppo.Error, match="Did you mean 'player_1'"):
        agents["Player1"]
    (game := tictactoe.env()).reset()
    game.step(4)
    obs = game.observe("player_2")
    assert main(words := ["export", str(trained), "--onnx", str(tmp_path / "player.onnx")]) == 2
    assert main([*words, "--player", "player_2"]) == 0
    session = onnxruntime.InferenceSession(tmp_path / "player.onnx")
    (action,) = session.run(None, {key: value[None] for key, value in obs.items()})
    assert action.tolist() == [agents["player_2"].act(obs, deterministic=True)] != [4]
    video = tmp_path / "game.mp4"
    assert (
        main(
            [
                "eval",
                str(trained),
                "--opponent",
                str(trained),
                "--episodes=2",
                "--video",
                str(video),
            ]
        )
        == 0
    )
    assert video.stat().st_size > 1000
    longer = trueppo.train(TICTACTOE, init_from=trained, learning_rate=0, steps=1, eval_episodes=0)
    assert longer.agent["player_2"].act(obs, deterministic=True) == action[0]


def test_workers_change_nothing_and_unlike_players_each_have_their_logs(tmp_path, capsys):
    options = SHORT | {"central_critic": True, "histograms_every": 512}
    trueppo.train(SPEAKER, out=tmp_path / "here", workers=0, **options)
    trueppo.train(SPEAKER, out=tmp_path / "there", workers=2, stop_at=500, **options)
    trueppo.resume(tmp_path / "there", workers=2)
    assert_same_run(tmp_path / "here", tmp_path / "there")
    last = rows(tmp_path / "here/progress.csv")[-1]
    assert last["speaker_0/entropy"] != last["listener_0/entropy"] and "rating" not in last
    assert main(["export", str(tmp_path / "here"), "--onnx", str(tmp_path / "x.onnx")]) == 2
    assert "--player: speaker_0, listener_0" in capsys.readouterr().err


def test_self_play_with_a_pool_survives_a_kill_bit_for_bit(tmp_path):
    settings = SHORT | {"steps": 6144, "self_play": "pool", "pool_size": 3, "checkpoint_every": 512}
    options = [f"--{name}={value}" for name, value in settings.items()]
    command = [*COMMAND, "train", TICTACTOE, "--workers=0", "--out", tmp_path / "killed", *options]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        info = tmp_path / "killed/info.json"
        while not info.exists() or json.loads(info.read_text())["global_step"] < 2000:
            assert process.poll() is None
            time.sleep(0.01)
        process.send_signal(signal.SIGKILL)
    assert json.loads(info.read_text())["status"] == "running"
    trueppo.resume(tmp_path / "killed")
    whole = trueppo.train(TICTACTOE, out=tmp_path / "whole", workers=0, **settings)
    assert_same_run(tmp_path / "whole", tmp_path / "killed")

    pool = whole._trainer.collector.pool
    assert len(pool.versions) == 3 and LATEST in pool.version and pool.version.max() >= 0
    for version, beaten in zip(pool.versions, (1, 0.5, 0), strict=True):
        version.beaten = beaten
    assert pool.chances() == pytest.approx(np.array([0.01, 0.26, 1.01]) / 1.28)
    hard = pool.versions[1:]
    pool.add()
    assert pool.versions[1:] == hard and pool.versions[0].beaten == 0.5


def test_exploration_lives_on_where_the_best_play_is_mixed():
    run = trueppo.train(PENNIES, seed=1, steps=20_000, rollout_steps=8, hidden_sizes=(16,))
    for seat, player in enumerate(run.agent.players):
        assert 0.3 < run.agent[player].act(np.full(1000, seat)).mean() < 0.7


def test_a_fixed_opponent_is_exploited_in_an_experiment_and_its_code_is_not_imported(tmp_path):
    options = SHORT | {"steps": 6000, "opponents": {"odd": HEADS}, "learning_rate": 0.01}
    (trial,) = trueppo.experiment(PENNIES, trials=1, out=tmp_path, **options)
    assert trial.status == "done" and trial.mean_reward > 0.8, trial.error
    assert trueppo.load(trial.path).players == ["even"]
    with pytest.raises(trueppo.Error, match="odd was played by code"):
        trueppo.evaluate(trial.path, PENNIES)
    result = trueppo.evaluate(trial.path, PENNIES, 10, opponent=toys.heads, deterministic=True)
    assert result.players == {"even": {"mean": 1, "wins": 10, "draws": 0, "losses": 0}}


def test_diagnose_names_the_policy(tmp_path):
    options = SHORT | {"steps": 4096, "policies": "separate", "learning_rate": 1e-9}
    trueppo.train(PENNIES, out=tmp_path, **options)
    messages = {f["code"]: f["message"] for f in trueppo.diagnose(tmp_path)["findings"]}
    assert messages["updates-too-small"].startswith("For even: ")


def test_a_rating_is_the_elo_that_explains_the_results():
    # With the added draw, 9.5 points of 10 become 10 of 11: odds of 10, which is 400 Elo.
    assert rating([(100, 0.95, 10)]) == pytest.approx(500)
    assert rating([(0, 0.8, 10), (600, 0.2, 10)]) == pytest.approx(300)


@pytest.mark.parametrize(
    ("env", "settings", "words"),
    [
        (SPEAKER, {"policies": "all=[speaker_0,listener_0]"}, "all with equal spaces"),
        (SPEAKER, {"policies": {"one": "speaker_0"}}, "listener_0 is in 0 of the policies"),
        (PENNIES, {"opponents": "od=random"}, "Did you mean 'odd'"),
        (PENNIES, {"opponents": "odd=random,even=random"}, "none is left to learn"),
        (PENNIES, {"opponents": "odd=random", "self_play": "pool"}, "two or more players"),
        ("CartPole-v1", {"central_critic": True}, "is for games"),
    ],
)
def test_settings_that_cannot_be_met_are_refused(env, settings, words):
    with pytest.raises(trueppo.Error, match=words):
        trueppo.train(env, **settings)


ROUNDS = [("a", {"a": 1, "b": -1}, {}), ("b", {"a": 2}, {}), ("a", {}, {"a": "dies", "b": "dies"})]


class Forgetful(toys.Turns):
    def _accumulate_rewards(self):
        pass


class Masked(toys.Turns):
    def select(self):
        super().select()
        self.infos["b"] = {"action_mask": [0, 0]}


class Stuck(toys.Turns):
    def step(self, action):
        if action is not None:
            super().step(action)


@pytest.mark.parametrize(
    ("game", "code"),
    [
        (toys.Turns([*ROUNDS[:2], ("a", {"b": 1}, ROUNDS[2][2])]), None),
        (TICTACTOE, None),
        (Forgetful(ROUNDS), "reward-lost"),
        (toys.Turns(ROUNDS), "no-reward"),
        (toys.Turns([ROUNDS[0], ROUNDS[2]]), "never-moves"),
        (Masked(ROUNDS), "bad-mask"),
        (Stuck(ROUNDS), "api"),
    ],
)
def test_check_finds_faults_of_turns_masks_and_rewards(game, code, monkeypatch):
    monkeypatch.setattr("trueppo.diagnosis.environment.games._MOST_STEPS", 200)
    heard = []
    probe(resolve(game), Given(), 5, lambda *message: heard.append(message), None)
    codes = [value.code for kind, value in heard if kind == "finding"]
    assert codes[:1] == ([code] if code else [])


def test_check_takes_a_game_by_name():
    assert trueppo.check(SPEAKER)["findings"] == []


def test_a_run_ends_with_the_mean_of_its_late_weights_also_after_a_pause(tmp_path, monkeypatch):
    monkeypatch.setattr("trueppo.runs.sinks.averaging.AveragingCheck._weakness", lambda *_: None)
    options = SHORT | {"steps": 1536, "workers": 0, "eval_episodes": 0}
    with trueppo.Run(
        PENNIES, trueppo.Config.from_preset("games", averaged_share=0, **options)
    ) as plain:
        along = [weights(plain) for _ in plain]
    trueppo.train(PENNIES, out=tmp_path, averaged_share=0.5, stop_at=1200, **options)
    assert len(along) == 6
    np.testing.assert_allclose(
        weights(trueppo.resume(tmp_path, env=PENNIES)), np.mean(along[3:], 0), atol=1e-6
    )
