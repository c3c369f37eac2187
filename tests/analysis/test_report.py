import json
import os
import shutil

import gymnasium as gym
import pytest
from playwright.sync_api import sync_playwright
from stable_baselines3.common.monitor import Monitor
from torch.utils.tensorboard import SummaryWriter

import trueppo
from tests.probes import Chain
from trueppo.cli import main

# Pong's human and random scores are 14.6 and -20.7: these are 1 and 0.5.
TABLE = "method,env,trial,score\nppo,Pong,1,14.6\nppo,ALE/Pong-v5,2,-3.05\n"
PROGRESS = "global_step,mean_reward\n500,\n1000,-20.5\n2000,14.6\n"
SAVED_AGAIN = {
    "clean": lambda text: text.encode(),
    "BOM and CRLF": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "UTF-16 with tabs": lambda text: text.replace(",", "\t").encode("utf-16"),
    "decimal commas": lambda text: text.replace(",", ";").replace(".", ",").encode(),
    "capitals": lambda text: (text[:20].upper() + text[20:]).encode(),
    "a title and empty rows": lambda text: (
        "My results\n\n" + text.replace("\n", "\n,\n\n")
    ).encode(),
    "sorted backwards": lambda text: "\n".join([text.split()[0], *text.split()[:0:-1]]).encode(),
}


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


@pytest.mark.parametrize("way", SAVED_AGAIN)
def test_files_saved_again_give_the_same_report(way, tmp_path):
    write(tmp_path / "mine/PongNoFrameskip-v4/1/progress.csv", SAVED_AGAIN[way](PROGRESS))
    write(tmp_path / "table.csv", SAVED_AGAIN[way](TABLE))
    summary = trueppo.report(tmp_path, intervals="bootstrap")
    mine, ppo = summary["methods"].values()
    assert (mine["scores"], mine["steps"]) == ({"Pong": [14.6]}, {"Pong": 2000})
    assert ppo["mean"] == pytest.approx({"value": 0.75, "low": 0.5, "high": 1})
    assert mine["iqm"] == {"value": 1, "low": None, "high": None}
    assert any("has one trial" in note for note in summary["notes"])


@pytest.mark.parametrize(
    ("rows", "outcome"),
    [
        ('a,Qbert,1,"1,234.5"', [1234.5]),
        ('a,Qbert,1,"1.234,5"\na,Qbert,2,2.000', [1234.5, 2000]),
        ('a,Qbert,1,"1,234"', "decimals or thousands"),
        ("a,Qbert,1,1\nA,QBERT,2,2", [1, 2]),
        ("a,Qbert,1,12,5", "decimal commas"),
        ("a,Qbert,1,high", "no finite number"),
        ("a,Qbert,1,1\na,qbert,1,2", "appears twice"),
        (",Qbert,1,1", "no method"),
    ],
)
def test_numbers_are_read_rightly_or_not_at_all(rows, outcome, tmp_path):
    path = write(tmp_path / "scores.csv", f"method,env,trial,score\n{rows}\n")
    if isinstance(outcome, list):
        assert trueppo.report(path)["methods"]["a"]["scores"]["Qbert"] == outcome
    else:
        with pytest.raises(trueppo.Error, match=outcome):
            trueppo.report(path)


def test_only_shared_environments_are_compared_and_nothing_vanishes(tmp_path, capsys):
    for name in ("a/Pong/1", "a/Pong/2", "a/Pong/3", "a/Qbert/1", "[b]/Pong/1"):
        write(tmp_path / name / "progress.csv", PROGRESS)
    write(tmp_path / "a/Pong/3/progress.csv", "global_step,mean_reward\n100,-21\n")
    write(tmp_path / "experiment.json", json.dumps({"format_version": 1, "trials": ["[b]/Pong/2"]}))
    assert main(["report", str(tmp_path), "--json"]) == 0
    summary = json.loads(capsys.readouterr().out)
    assert summary["environments"] == ["Pong"]
    assert summary["methods"]["a"]["scores"] == {"Pong": [14.6, 14.6], "Qbert": [14.6]}
    statuses = {each["trial"]: each["status"] for each in summary["incomplete"]}
    assert statuses == {"a/Pong/3": "unfinished", "[b]/Pong/2": "missing"}
    assert main(["report", str(tmp_path)]) == 0
    text = capsys.readouterr().out
    assert "[b]/Pong/2" in text and "not every method has them: Qbert" in text


def test_a_long_log_is_scored_by_its_last_row(tmp_path):
    rows = "".join(f"{step},{step / 10}\n" for step in range(5003))
    write(tmp_path / "a/Task/1/progress.csv", f"global_step,mean_reward\n{rows}")
    assert trueppo.report(tmp_path)["methods"]["a"]["scores"] == {"Task": [500.2]}


def test_sb3s_and_cleanrls_logs_are_scored_by_their_last_100_episodes(tmp_path):
    (tmp_path / "sb3/Task-v0/0").mkdir(parents=True)
    with (
        Monitor(gym.Wrapper(Chain()), str(tmp_path / "sb3/Task-v0/0")) as env,
        SummaryWriter(tmp_path / "runs/Task-v0__ppo__1__1700000000") as writer,
    ):
        for episode in range(150):
            env.unwrapped.rewards = [episode]
            env.reset()
            env.step(0)
            writer.add_scalar("charts/episodic_return", episode, episode + 1)
    methods = trueppo.report(tmp_path)["methods"]
    expected = {"Task-v0": [(50 + 149) / 2]}, {"Task-v0": 150}
    assert {k: (m["scores"], m["steps"]) for k, m in methods.items()} == dict.fromkeys(
        ["sb3", "cleanrl-ppo"], expected
    )


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium on the path")
def test_the_page_in_a_real_browser(tmp_path):
    for method in ("<script>", "ppo" * 30):
        for trial, score in enumerate((3, 9)):
            text = f"global_step,mean_reward,elapsed_s\n1000,-20,1\n900000,{score},600\n"
            write(tmp_path / f"{method}/Pong/{trial}/progress.csv", text)
    trueppo.report(tmp_path, html=tmp_path / "page.html")
    problems, requests = [], []
    with sync_playwright() as playwright:
        options = {
            "executable_path": shutil.which("chromium"),
            "chromium_sandbox": os.getuid() != 0,
        }
        page = playwright.chromium.launch(**options).new_page(
            viewport={"width": 360, "height": 740}
        )
        page.on("console", lambda message: problems.append(message.text))
        page.on("pageerror", lambda error: problems.append(error))
        page.on("request", lambda request: requests.append(request.url))
        page.goto((tmp_path / "page.html").as_uri())
        assert "<script>" in page.inner_text(".legend") and not page.query_selector("script")
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
        assert page.query_selector("svg text").bounding_box()["height"] >= 11
        assert page.is_visible(".steps") and not page.is_visible(".time")
        page.click("label[for=time]")
        assert page.is_visible(".time") and not page.is_visible(".steps")
    assert (problems, requests) == ([], [(tmp_path / "page.html").as_uri()])
