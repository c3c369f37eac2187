import json
import warnings
from pathlib import Path

import gymnasium as gym
import minari
import numpy as np
import pytest
import torch
from minari.data_collector import EpisodeBuffer

import trueppo
from examples.inventory import Inventory, base_stock
from tests.probes import Anything
from trueppo import Config, Run
from trueppo.cli import main

SMALL = {"seed": 1, "hidden_sizes": (32, 32), "eval_episodes": 0, "preset": "default"}


@pytest.fixture(autouse=True)
def briefly(monkeypatch):
    monkeypatch.setattr("trueppo.training.imitation.student._UPDATES", 300)


def lean(obs):
    """Push toward where the pole is falling. It balances for all 500 steps."""
    return int(obs[2] + 0.3 * obs[3] + 0.01 * obs[0] + 0.05 * obs[1] > 0)


def episodes(env, teacher, count):
    for seed in range(count):
        seen, taken, has_ended = [env.reset(seed=seed)[0]], [], False
        while not has_ended:
            taken.append(teacher(seen[-1]))
            obs, _, terminated, truncated, _ = env.step(taken[-1])
            seen.append(obs)
            has_ended = terminated or truncated
        yield seen, taken


def test_a_function_meets_the_episodes_that_an_agent_meets(capsys):
    class Lottery(gym.Env):
        observation_space = action_space = gym.spaces.Discrete(2)

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            return 0, {"action_mask": [0, 1]}

        def step(self, action):
            return 0, action * self.np_random.random(), True, False, {}

    agent = trueppo.train(Lottery, steps=1, **SMALL).agent
    scores = trueppo.evaluate(lambda obs, mask: np.argmax(mask), Lottery, 25, seed=5).returns
    assert scores == trueppo.evaluate(agent, episodes=25, seed=5).returns and len(set(scores)) == 25
    words = [f"{Path(__file__)}:lean", "--env=CartPole-v1", "--episodes=2", "--seed=1", "--json"]
    assert main(["eval", *words]) == 0
    assert json.loads(capsys.readouterr().out)["returns"] == [500, 500]


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"engine": "torch", "shared_encoder": True},
        {"optimizer": torch.optim.Adam},
        {"kl_steering": "each_minibatch"},
    ],
)
def test_the_critic_warms_up_while_the_imitated_policy_holds_still(settings):
    config = Config.from_preset("default", imitate=lean, imitation_steps=2000, critic_warmup=256)
    config = config.replace(num_envs=2, seed=1, hidden_sizes=(16, 16), **settings)
    with Run("CartPole-v1", config) as run:
        assert trueppo.evaluate(run.agent, episodes=4, deterministic=True, seed=0).mean > 400
        network = run._trainer.learners[0].model.network
        for moves in (False, False, True):
            before = network.flat.clone()
            next(run)
            has_changed = network.flat != before
            assert (
                has_changed[network.split :].any() and has_changed[: network.split].any() == moves
            )


def test_it_imitates_a_dataset_that_minari_wrote(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    buffers = [
        EpisodeBuffer(
            observations={key: np.array([obs[key] for obs in seen]) for key in seen[0]},
            actions=np.array(taken),
            rewards=[0.0] * 100,
            terminations=[False] * 100,
            truncations=[False] * 99 + [True],
        )
        for seen, taken in episodes(Inventory(), base_stock, 20)
    ]
    spaces = {name: getattr(Inventory, name) for name in ("observation_space", "action_space")}
    with warnings.catch_warnings(action="ignore"):  # of an author and a description
        dataset = minari.create_dataset_from_buffers("shop/rule-v0", buffers, **spaces)
    rule = trueppo.evaluate(base_stock, Inventory, 10, seed=0).mean
    for given in ("shop/rule-v0", tmp_path / "shop/rule-v0", dataset):
        agent = trueppo.train(Inventory, imitate=given, steps=1, **SMALL).agent
        assert trueppo.evaluate(agent, episodes=10, seed=0).mean == pytest.approx(rule, rel=0.2)
    with pytest.raises(trueppo.Error, match="minari list local"):
        trueppo.train(Inventory, imitate="shop/other-v0", **SMALL)


@pytest.mark.parametrize("settings", [{}, {"frame_stack": 2}, {"memory": "gru"}])
def test_it_imitates_an_npz(tmp_path, settings, monkeypatch):
    monkeypatch.setattr("trueppo.training.imitation.student._SEQUENCE", 4)
    seen, taken = zip(*episodes(gym.make("CartPole-v1"), lean, 4), strict=True)
    obs, dones = np.concatenate([part[:-1] for part in seen]), np.arange(2000) % 500 == 499
    np.savez(tmp_path / "rule.npz", Obs=obs, actions=np.concatenate(taken)[:, None], dones=dones)
    options = SMALL | settings | {"out": tmp_path / "run", "stop_at": 1, "steps": 2048}
    trueppo.train("CartPole-v1", imitate=tmp_path / "rule.npz", **options)
    agent = trueppo.load(tmp_path / "run/imitated.safetensors")
    assert np.mean([agent.act(x, deterministic=True) == lean(x) for x in seen[0]]) > 0.9
    (tmp_path / "rule.npz").unlink()  # a resume has no more use for it
    assert trueppo.resume(tmp_path / "run").status == "done"


@pytest.mark.parametrize(
    ("arrays", "words"),
    [
        ({"obs": np.zeros((5, 4))}, "no array 'actions'"),
        ({"obs": np.zeros((5, 3)), "actions": np.zeros(5)}, r"has shape \(5, 3\)"),
        ({"obs": np.zeros((9, 4)), "actions": np.zeros(5)}, "9 observations for 5 actions"),
        ({"obs": np.zeros((5, 4)), "actions": np.full(5, 2)}, "some lie outside"),
        ({"obs": np.array([{"a": 1}]), "actions": np.zeros(1)}, "Cannot read"),
    ],
)
def test_demonstrations_that_do_not_fit_are_refused(tmp_path, arrays, words):
    np.savez(tmp_path / "bad.npz", **arrays)
    with pytest.raises(trueppo.Error, match=words):
        trueppo.train("CartPole-v1", imitate=tmp_path / "bad.npz", out=tmp_path / "run", **SMALL)
    assert not (tmp_path / "run").exists()


def test_a_teacher_gets_the_mask_and_nested_actions_are_learnt():
    acted = gym.spaces.Tuple([gym.spaces.Discrete(3), gym.spaces.Box(-2, 2, (1,))])
    env = Anything(gym.spaces.Box(0, 5, (2,)), acted, options=3)

    def teacher(obs, mask):
        return np.argmax(mask), np.float32([1.5])

    agent = trueppo.train(env, imitate=teacher, imitation_steps=400, steps=1, **SMALL).agent
    choice, number = agent.act(np.float32([2, 3]), deterministic=True, mask=[0, 1, 1])
    assert choice == 1 and number == pytest.approx([1.5], abs=0.1)


@pytest.mark.parametrize("marks", [{"indices": [2]}, {"dones": [0, 1, 0, 0, 1]}])
def test_each_episodes_last_observation_is_left_out_and_no_pickle_is_read(marks, tmp_path):
    from trueppo.training.imitation import demonstrations

    obs = np.arange(7.0)[:, None].repeat(4, 1)
    np.savez(tmp_path / "a.npz", obs=obs, acts=[0] * 5, infos=np.array([{}] * 5), **marks)
    with Run("CartPole-v1") as run:
        (stretch,) = demonstrations.read(tmp_path / "a.npz", run.agent._model.layouts)
    assert stretch.observations[:, 0].tolist() == [0, 1, 3, 4, 5]
    assert stretch.starts.tolist() == [True, False, True, False, False]


def test_actions_outside_the_bounds_or_the_mask_are_refused():
    from tests.envs.simulators import One

    too_far = {"observations": np.zeros((2, 3)), "actions": [[2.0], [2.5]]}
    with pytest.raises(trueppo.Error, match=r"0\.5 outside its bounds"):
        trueppo.train("Pendulum-v1", imitate=too_far, **SMALL)
    forbidden = {"observations": np.zeros((1, 2)), "actions": [1], "action_mask": [[1, 0]]}
    with pytest.raises(trueppo.Error, match="action_mask forbids"):
        trueppo.train(One, imitate=forbidden, **SMALL)
