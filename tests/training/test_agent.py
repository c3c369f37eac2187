import json

import numpy as np
import pytest
import safetensors.numpy

import trueppo
from trueppo.system import storage

SHORT = {
    "steps": 32,
    "num_envs": 2,
    "rollout_steps": 16,
    "epochs": 1,
    "eval_episodes": 0,
    "seed": 1,
}
MINE = """
import pathlib, torch
from tests.probes import Chain as Mine
pathlib.Path(__file__).with_name("imported").touch()
class Encoder(torch.nn.Linear):
    def __init__(self, space):
        super().__init__(space.shape[0], 4)
"""


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return trueppo.train("Pendulum-v1", out=tmp_path_factory.mktemp("agent") / "run", **SHORT)


def test_a_batch_is_its_rows(run):
    agent, batch = trueppo.load(run.path), np.random.default_rng(0).normal(size=(3, 3))
    singly = [run.agent.act(obs, deterministic=True) for obs in batch]
    np.testing.assert_allclose(agent.act(batch, deterministic=True), singly, atol=1e-6)
    np.testing.assert_allclose(agent.value(batch), [run.agent.value(o) for o in batch], rtol=1e-5)
    with pytest.raises(trueppo.Error, match=r"shape \(2,\), but its space has \(3,\)"):
        agent.act([1, 2])


def test_an_atari_agent_supplies_its_environment(tmp_path):
    trueppo.train("Breakout", workers=0, **SHORT).agent.save(tmp_path / "agent.safetensors")
    agent = trueppo.load(tmp_path / "agent.safetensors")
    env = agent.make_env()
    obs, _ = env.reset(seed=0)
    assert obs.shape == (84, 84, 4)
    assert env.action_space.contains(agent.act(obs))


def test_code_that_a_file_names_is_imported_only_when_the_user_names_it(tmp_path):
    (tmp_path / "mine.py").write_text(MINE)
    env, encoder = (f"{tmp_path}/mine.py:{name}" for name in ("Mine", "Encoder"))
    trueppo.train(env, encoder=encoder, out=tmp_path / "run", **SHORT)
    (tmp_path / "imported").unlink()
    (tmp_path / "mine.py").write_text(MINE + "# changed, so that it would be imported anew")

    with pytest.raises(trueppo.Error, match="name it with --encoder"):
        trueppo.load(tmp_path / "run")
    agent = trueppo.load(
        tmp_path / "run", encoder=lambda space: __import__("torch").nn.Linear(1, 4)
    )
    for attempt in (agent.make_env, lambda: trueppo.evaluate(agent)):
        with pytest.raises(trueppo.Error, match="name it yourself with --env"):
            attempt()
    assert not (tmp_path / "imported").exists()
    assert trueppo.evaluate(trueppo.load(tmp_path / "run", encoder=encoder), env, 2).mean == 1


def flipped(data):
    return data[:-9] + bytes([data[-9] ^ 1]) + data[-8:]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: b"", "is empty"),
        (lambda data: data[:-100], "truncated"),
        (flipped, "damaged"),
        (lambda data: b"PK\x03\x04 a zip file", "not a trueppo agent"),
        (lambda data: safetensors.numpy.save({"w": np.ones(1)}), "not a trueppo agent"),
        (lambda data: data.replace(b'"format_version":"2"', b'"format_version":"3"'), "Upgrade"),
        (lambda data: storage.encode_state("agent", {"env": "x"}), "not a whole agent"),
    ],
)
def test_a_bad_file_gets_a_clear_message(run, tmp_path, damage, message):
    (tmp_path / "bad").write_bytes(damage((run.path / "agent.safetensors").read_bytes()))
    with pytest.raises(trueppo.Error, match=message):
        trueppo.load(tmp_path / "bad")


def test_fine_tuning_starts_from_the_agent_with_new_counters(run, tmp_path):
    with trueppo.Run(
        "Pendulum-v1", run.config.replace(seed=2), tmp_path, init_from=run.path
    ) as new:
        assert new.agent.value([1, 0, 0]) == run.agent.value([1, 0, 0])
        assert json.loads((tmp_path / "info.json").read_text())["global_step"] == 0
    with pytest.raises(trueppo.Error, match="does not fit this network"):
        trueppo.Run("CartPole-v1", init_from=run.path)
