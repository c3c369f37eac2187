"""What docs/architecture.md says of the code, checked by tracing it."""

import re
import sys
from pathlib import Path

import pytest

import trueppo
from trueppo.export.video import record

PACKAGE = Path(trueppo.__file__).parent
SHORT = {"num_envs": 2, "rollout_steps": 8, "seed": 1, "max_episode_steps": 5}


def traced(function):
    """The file and name of each of our functions that it calls, in order."""
    calls = []

    def note(frame, event, _):
        if event == "call" and (file := Path(frame.f_code.co_filename)).is_relative_to(PACKAGE):
            calls.append((file.relative_to(PACKAGE).as_posix(), frame.f_code.co_qualname))

    sys.setprofile(note)
    try:
        function()
    finally:
        sys.setprofile(None)
    return calls


def test_an_iteration_is_read_in_the_six_files_that_the_page_lists():
    with trueppo.Run(
        "CartPole-v1", trueppo.Config.from_preset("default-2026", engine="torch", **SHORT)
    ) as run:
        next(run)
        calls = traced(run._trainer.step)
    last_step = max(i for i, (_, name) in enumerate(calls) if name == "TorchEngine._step")
    files = {file for file, _ in calls[:last_step] if not file.startswith(("envs/", "networks/"))}
    page = (Path(__file__).parents[1] / "docs/architecture.md").read_text()
    assert files == set(re.findall(r"^\d\. `(\S+\.py)`", page, re.MULTILINE))
    assert len(files) <= 6
    assert sum(len((PACKAGE / file).read_text().splitlines()) for file in files) <= 600


ACTS = {
    "torch": ("engines/torch/engine.py", "TorchEngine.act"),
    "compiled": ("engines/compiled/policy.py", "Actor.act"),
}


@pytest.mark.parametrize("engine", ACTS)
def test_one_function_acts_everywhere(engine, tmp_path):
    with trueppo.Run("CartPole-v1", trueppo.Config(engine=engine, **SHORT)) as run:
        options = {"env": None, "deterministic": False, "seed": 0, "env_kwargs": None}
        for use in (
            lambda: next(run),
            lambda: trueppo.evaluate(run.agent, episodes=1),
            lambda: record(run.agent, tmp_path / "episode.gif", **options),
            lambda: run.agent.act([0, 0, 0, 0]),
        ):
            assert ACTS[engine] in traced(use)
