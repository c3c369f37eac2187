"""What releases have stored opens whole. Each run here was paused by the commit that names it.

The JSON files hold what that release itself said of the paused agent, and of the one that it ended
with: the values of three observations, sampled with seed 0.
"""

import json
import shutil
import tomllib
from pathlib import Path

import pytest

import trueppo
from tests.support import rows
from trueppo.cli import main
from trueppo.experiments import tuning
from trueppo.planning.given import Given

STORED = Path(__file__).parent / "stored"
SAID = {k: v for file in STORED.glob("*.json") for k, v in json.loads(file.read_text()).items()}
TRIAL = {"steps": 64, "num_envs": 2, "rollout_steps": 16, "epochs": 1, "hidden_sizes": (4,)}
TRIAL |= {"eval_episodes": 0, "trackers": ()}


def values(path):
    agent = trueppo.load(path)
    agent = agent[agent.players[0]] if hasattr(agent, "players") else agent
    agent.observation_space.seed(0)
    return [agent.value(agent.observation_space.sample()) for _ in range(3)]


@pytest.mark.parametrize("name", sorted(SAID))
def test_a_stored_run_gives_its_values_and_ends_as_its_release_ended_it(
    name, tmp_path, monkeypatch
):
    # On another CPU its episodes would start afresh. Its numbers differ there only by rounding.
    monkeypatch.setattr("trueppo.runs.recorder.differences", lambda *_: None)
    # The release ended every game with the mean of its weights, however short it was.
    monkeypatch.setattr("trueppo.runs.sinks.averaging.AveragingCheck._weakness", lambda *_: None)
    path = Path(shutil.copytree(STORED / name, tmp_path / "run"))
    before = rows(path / "progress.csv")
    assert values(path) == pytest.approx(SAID[name]["paused"], rel=1e-4, abs=1e-6)

    assert trueppo.resume(path, stop_at=160).status == "paused"
    assert trueppo.resume(path).status == "done"
    info = json.loads((path / "info.json").read_text())
    names = {change["name"] for change in info["changes"]} - {"gae_lambda", "clip"}
    assert info["format_version"] == 2 and names <= {"episodes"}
    after = rows(path / "progress.csv")
    assert all(old.items() <= new.items() for old, new in zip(before, after, strict=False))
    if not names:  # a replay that differs in its last bit has restarted its episode
        assert values(path) == pytest.approx(SAID[name]["finished"], rel=2e-3, abs=1e-4)


def test_a_stored_experiment_and_search_go_on_and_still_refuse_another_recipe(tmp_path):
    out = shutil.copytree(STORED / "91f456e-experiment", tmp_path / "trials")
    states = trueppo.experiment("Pendulum-v1", trials=2, preset="default", out=out, **TRIAL)
    assert [state.status for state in states] == ["done"] * 2
    # Now that today's format has joined it, it still goes on with the recipe that it began with.
    states = trueppo.experiment("Pendulum-v1", trials=3, preset="default", out=out, **TRIAL)
    assert [state.status for state in states] == ["done"] * 3
    assert list(trueppo.report(out)["methods"]) == ["ppo"]
    with pytest.raises(trueppo.Error, match=r"ran with clip 0\.2"):
        trueppo.experiment("Pendulum-v1", preset="default", out=out, clip=0.1, **TRIAL)

    out, settings = (
        shutil.copytree(STORED / "91f456e-search", tmp_path / "s"),
        TRIAL | {"steps": 256},
    )
    said = json.loads((out / "search.json").read_text())["result"]
    assert trueppo.tune("CartPole-v1", trials=4, out=out, **settings) == said
    with pytest.raises(trueppo.Error, match="a search with other settings"):
        tuning.prepare(
            "CartPole-v1", None, 4, None, 1, out, Given(options=settings | {"clip": 0.1})
        )


@pytest.mark.parametrize(
    ("name", "env"), [("default-2026", "Pendulum-v1"), ("atari-fast-2026", "Pong")]
)
def test_a_config_file_that_names_a_deleted_preset_has_its_values(name, env, tmp_path, capsys):
    (file := tmp_path / "old.toml").write_text(f"preset = {name}\n")
    assert main(["train", env, f"--config={file}", "--dry-run", "--json"]) == 0
    settings = json.loads(capsys.readouterr().out)["settings"]
    then = tomllib.loads((STORED / f"91f456e-{name}/config.toml").read_text())
    given = {"steps", "seed", "num_envs", "rollout_steps", "epochs", "hidden_sizes", "trackers"}
    given |= {"eval_episodes", "workers", "threads", "max_episode_steps", "max_episode_frames"}
    given |= {"frame_size", "frame_stack", "env", "longest_horizon", "continuous_gae_lambda"}
    assert {k: settings[k]["value"] for k in then.keys() - given} == {
        k: then[k] for k in then.keys() - given
    }
