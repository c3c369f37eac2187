import json

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import trueppo
from tests.probes import Anything, Chain
from tests.support import rows

SHORT = {"num_envs": 1, "rollout_steps": 2, "steps": 8, "epochs": 1, "seed": 1, "eval_episodes": 2}


def test_the_run_folder(tmp_path):
    trueppo.train(lambda: Chain([1, 2, 4]), out=tmp_path, **SHORT)
    progress = rows(tmp_path / "progress.csv")
    assert [(r["global_step"], r["mean_reward"]) for r in progress[:2]] == [("2", ""), ("4", "7.0")]
    assert rows(tmp_path / "episodes.csv") == [
        {"global_step": step, "score": "7.0", "length": "3", "terminated": "1"} for step in "36"
    ]
    info = json.loads((tmp_path / "info.json").read_text())
    expected = {"format_version": 2, "status": "done", "eval_mean_reward": 7, "engine": "compiled"}
    assert info.items() >= expected.items()
    assert 0 < info["training_time_h"] <= info["total_time_h"]


def test_without_out_nothing_is_written(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert trueppo.train(Chain, **SHORT).path is None
    assert not list(tmp_path.iterdir())


def test_info_values_become_columns_whenever_they_appear_and_stay_text(tmp_path):
    class Telling(Chain):
        told = 0

        def step(self, action):
            self.told += 1
            late = {"=cmd()": 1, "score": 5, "a,b": 2} if self.told > 4 else {}
            return *super().step(action)[:4], {"is_success": True, "word": "text", **late}

    trueppo.train(Telling, out=tmp_path, checkpoint_every=2, **SHORT)
    first, second = rows(tmp_path / "episodes.csv")
    assert list(first)[4:] == ["is_success", "'=cmd()", "info_score", "a,b"]
    assert list(first.values())[4:] == ["1.0", "", "", ""]
    assert list(second.values())[4:] == ["1.0", "1.0", "5.0", "2.0"]


def test_tensorboard_reads_the_scalars_and_histograms(tmp_path):
    trueppo.train(Anything, out=tmp_path, **SHORT | {"rollout_steps": 32, "histograms_every": 1})
    events = EventAccumulator(str(tmp_path)).Reload()
    (row,) = rows(tmp_path / "progress.csv")
    tags = ["mean_reward", "policy_loss", "value_loss", "loss", "entropy", "approx_kl"]
    for tag in [*tags, "mean_value", "mean_rewards_to_go", "mean_ratio"]:
        assert events.Scalars(tag)[0].value == pytest.approx(float(row[tag]), rel=1e-6)
    for tag in ["action_0", "values", "advantages", "rewards_to_go", "ratios", "objective"]:
        assert sum(events.Histograms(f"histograms/{tag}")[0].histogram_value.bucket) == 32
    assert "histograms/action_std" in events.Tags()["histograms"]
