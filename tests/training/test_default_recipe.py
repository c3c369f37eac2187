"""The ingredients of preset default, each against a calculation or another library."""

import math

import gymnasium as gym
import numpy as np
import onnxruntime
import pytest
import torch

import trueppo
from tests.probes import UNIT, Anything
from tests.support import assert_same_run, weights
from trueppo import Config, Run, maths
from trueppo.engines import muon

SHORT = {"num_envs": 4, "rollout_steps": 32, "steps": 384, "seed": 1, "eval_episodes": 0}
SEEN = gym.spaces.Box(0, 5, (3,))


@pytest.mark.parametrize("shape", [(12, 12), (40, 7), (5, 33), (24, 1100)])
@pytest.mark.parametrize("bf16", [False, True])
def test_muon_takes_the_steps_of_pytorchs_own(shape, bf16):
    random, ours = torch.Generator().manual_seed(0), torch.zeros(shape)
    theirs, momentum = torch.nn.Parameter(ours.clone()), ours.clone()
    peer = torch.optim.Muon([theirs], lr=0.1, weight_decay=0, momentum=0.9)
    for _ in range(3):
        theirs.grad = torch.randn(shape, generator=random)
        muon.step(ours, theirs.grad.clone(), momentum, 0.1, bf16)
        peer.step()
    assert (ours - theirs).norm() < 0.03 * ours.norm()  # PyTorch's works in bf16


@pytest.mark.parametrize(
    "settings",
    [
        {"hidden_sizes": (40, 33, 70)},
        {"hidden_sizes": (9, 5), "shared_encoder": True},
        {"hidden_sizes": (8, 8), "value_learning_rate": 1e-3, "grad_norm_of": "each_network"},
    ],
)
def test_both_engines_train_the_same_network_with_it(settings):
    options = SHORT | settings | {"kl_goal": 1e-6, "adam_epsilon": 1e-3, "epochs": 2}
    options |= {"activation": "tanh"}  # a ReLU at its kink would turn rounding into a gradient
    with Run("Pendulum-v1", Config.from_preset("default", **options)) as run:
        first = weights(run)
    compiled, by_torch = (
        weights(trueppo.train("Pendulum-v1", preset="default", engine=engine, **options))
        for engine in ("compiled", "torch")
    )
    assert np.linalg.norm(compiled - by_torch) < 0.002 * np.linalg.norm(compiled - first)


@pytest.mark.parametrize("engine", ["compiled", "torch"])
def test_policy_head_ratio_scales_the_step_of_those_weights_alone(engine):
    """Adam's first step moves each weight by its rate."""
    one_step = SHORT | {"steps": 128, "epochs": 1, "num_minibatches": 1, "adam_epsilon": 1e-12}
    config = Config(**one_step, learning_rate=1e-3, policy_head_ratio=5, engine=engine)
    with Run("CartPole-v1", config) as run:
        network = run.agent._model.network
        parameters = *network.policy.linear.parameters(), network.value.weight
        before = [parameter.detach().clone() for parameter in parameters]
        next(run)
    steps = [(new - old).abs().median().item() for new, old in zip(parameters, before, strict=True)]
    assert steps == pytest.approx([5e-3, 1e-3, 1e-3], rel=1e-2)


def test_muon_leaves_the_first_and_last_layers_to_adam():
    observed = gym.spaces.Dict(image=gym.spaces.Box(0, 9, (9, 9, 2), np.uint8), more=SEEN)
    with Run(
        Anything(observed), Config(optimizer="muon", shared_encoder=True, hidden_sizes=(5, 6))
    ) as run:
        shapes = [tuple(shape) for _, *shape in run._trainer.learners[0].optimizer.matrices]
    # The second convolution, the dense layer after it, the MLP's second, and the one that joins.
    assert shapes == [(32, 16 * 3 * 3), (128, 32 * 6 * 6), (6, 5), (128, 128 + 6)]
    with Run(Anything, Config(optimizer="muon", hidden_sizes=(8, 512, 512))) as run:
        assert {tuple(m[1:]) for m in run._trainer.learners[0].optimizer.matrices} == {(512, 8)}


@pytest.mark.parametrize("engine", ["compiled", "torch"])
def test_steering_slows_the_policy_alone_until_its_kl_is_the_goal(engine):
    options = SHORT | {"steps": 128 * 60, "lr_schedule": "constant", "hidden_sizes": (16, 16)}
    with Run(
        "Pendulum-v1", Config.from_preset("default", kl_goal=1e-4, engine=engine, **options)
    ) as run:
        log = [dict(iteration.metrics) for iteration in run]
    assert [row["learning_rate"] for row in log[:3]] == pytest.approx(
        [1e-3, 1e-3 / 1.1, 1e-3 / 1.21]
    )
    assert 3e-5 < np.median([row["approx_kl"] for row in log[30:]]) < 3e-4 < log[0]["approx_kl"]
    assert run._trainer.learners[0].optimizer.step_scales["value"] == 1


@pytest.mark.parametrize(("actions", "std"), [(1, 0.85), (4, 0.425), (17, 0.3)])
def test_the_first_gaussian_is_narrower_for_more_actions(actions, std):
    env = Anything(SEEN, gym.spaces.Box(-1, 1, (actions,)))
    with Run(env, Config.from_preset("default", learning_rate=0, **SHORT)) as run:
        assert next(run).metrics["action_std"] == pytest.approx(std)


@pytest.mark.parametrize(
    ("low", "high", "at_each_quarter"),
    [
        (0, 9999, [0, 9, 99, 999, 9999]),
        (-99, 99, [-99, -9, 0, 9, 99]),
        (0, np.inf, [0, 2, 9, 31, 100]),  # the fourth root of 101 is 3.17
    ],
)
def test_counts_lie_on_a_log_scale_in_training_and_in_onnx(low, high, at_each_quarter, tmp_path):
    env = Anything(SEEN, gym.spaces.Box(low, high, (5,), np.int64))
    agent = trueppo.train(env, learning_rate=0, **SHORT).agent
    head, obs = agent._model.network.policy.linear, np.ones((1, 3), np.float32)
    head.weight.data[:], head.bias.data[:] = 0, torch.linspace(-1, 1, 5)
    assert agent.act(obs, deterministic=True).tolist() == [at_each_quarter]
    flat = agent._model.actions.encode(np.array(at_each_quarter), 1)["continuous"]
    np.testing.assert_allclose(flat[0], np.linspace(-1, 1, 5), atol=0.03)
    if low < 0:
        agent.export_onnx(tmp_path / "agent.onnx")
        (action,) = onnxruntime.InferenceSession(tmp_path / "agent.onnx").run(None, {"obs": obs})
        assert action.tolist() == [at_each_quarter]


@pytest.mark.parametrize("window", [1, 0.2])
def test_the_reward_scale_forgets_the_first_policys_returns(window):
    def only_at_first(rollout):
        calls.append(None)
        return np.resize([1.0, -1], rollout.valid.shape) * (len(calls) == 1)

    calls = []
    options = SHORT | {"steps": 128 * 16, "gamma": 0, "shape_rewards": only_at_first}
    run = trueppo.train("CartPole-v1", preset="default", reward_window=window, **options)
    # Rollout k + 1 joins k * window earlier ones, and so leaves them k w / (k w + 1) of the weight.
    weight = math.prod(k * window / (k * window + 1) for k in range(1, 16))
    assert run.agent._model.reward_normalizer.scale**2 == pytest.approx(weight)


def test_an_agent_of_another_recipe_goes_on_under_this_one():
    env = Anything(SEEN, gym.spaces.Box(0, 500, (2,), np.int64))
    old = trueppo.train(env, preset="classic", **SHORT).agent
    with Run(env, init_from=old) as run:
        assert (run.config.optimizer, run.config.hidden_sizes) == ("muon", (64, 64))
        obs = np.float32([[1, 2, 3], [4, 0, 1]])
        np.testing.assert_array_equal(run.agent.act(obs, True), old.act(obs, True))
        assert next(run).metrics["first_ratio_error"] < 1e-5


@pytest.mark.filterwarnings("ignore")
def test_a_dm_control_id_trains_as_it_is_and_resumes_exactly(tmp_path, caplog):
    options = SHORT | {"num_envs": 2, "workers": 0, "stop_at": 100}
    trueppo.train("dm_control/reacher-easy-v0", out=tmp_path, **options)
    assert trueppo.resume(tmp_path).global_step == 384 and "not exact" not in caplog.text


def assert_estimated_with(rollout, **discounts):
    names = ("rewards", "values", "next_values", "terminated", "truncated")
    advantages = maths.gae(**{name: getattr(rollout, name) for name in names}, **discounts)
    np.testing.assert_allclose(rollout.advantages, advantages, atol=1e-5)


@pytest.mark.parametrize(
    ("env", "settings", "expected"),
    [
        ("CartPole-v1", {}, 0.95),
        ("Pendulum-v1", {}, 0.8),
        ("Pendulum-v1", {"gae_lambda": 0.95}, 0.95),
        ("Pendulum-v1", {"schedules": {"gae_lambda": [0.5]}}, 0.5),
    ],
)
def test_lambda_follows_the_kind_of_action_unless_it_is_given(env, settings, expected):
    with Run(env, Config.from_preset("default", **SHORT, **settings)) as run:
        assert_estimated_with(next(run).rollout, gamma=0.99, gae_lambda=expected)


class Lasts(gym.Env):
    observation_space = action_space = UNIT

    def __init__(self, length, terminates=True):
        self.length, self.terminates = length, terminates

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.age = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.age += 1
        obs, reward = self.np_random.random(1, np.float32), self.np_random.normal()
        is_over = self.age == self.length
        return obs, reward, is_over and self.terminates, is_over and not self.terminates, {}


LONG = SHORT | {"num_envs": 20, "rollout_steps": 512, "steps": 3 * 10_240, "epochs": 1}
LONG |= {"hidden_sizes": (16, 16)}


# The last of three iterations follows the second, which is allowed a third of longest_horizon.
@pytest.mark.parametrize(
    ("episodes", "settings", "gamma", "gae_lambda"),
    [
        ({"length": 400}, {"longest_horizon": 900}, 0.995, 0.9),
        ({"length": 400}, {"longest_horizon": 375}, 0.992, 0.84),
        ({"length": 100}, {"longest_horizon": 900}, 0.99, 0.8),
        ({"length": 400, "terminates": False}, {"longest_horizon": 900}, 0.99, 0.8),
        ({"length": 400}, {"longest_horizon": 900, "gae_lambda": 0.5}, 0.995, 0.5),
        ({"length": 400}, {"longest_horizon": 900, "schedules": {"gamma": [0.9]}}, 0.9, 0.8),
    ],
)
def test_the_horizon_is_half_of_an_episode_that_terminates(episodes, settings, gamma, gae_lambda):
    with Run(Lasts(**episodes), Config.from_preset("default", **LONG, **settings)) as run:
        *_, last = run
    assert_estimated_with(last.rollout, gamma=gamma, gae_lambda=gae_lambda)
    assert last.metrics["gamma"] == pytest.approx(gamma)


def test_discrete_actions_keep_their_horizon():
    def choosing():
        env = Lasts(400)
        env.action_space = gym.spaces.Discrete(2)
        return env

    with Run(choosing, Config.from_preset("default", **LONG, longest_horizon=900)) as run:
        *_, last = run
    assert_estimated_with(last.rollout, gamma=0.99, gae_lambda=0.95)


def test_a_gamma_that_is_given_holds():
    config = Config.from_preset("default", **LONG, gamma=0.99, env_kwargs={"length": 400})
    with Run(Lasts, config) as run:
        *_, last = run
    assert_estimated_with(last.rollout, gamma=0.99, gae_lambda=0.8)


def test_the_horizon_never_shrinks():
    options = LONG | {"steps": 4 * 10_240, "longest_horizon": 900}
    with Run(Lasts(400), Config.from_preset("default", **options)) as run:
        next(run), next(run)
        run.set(**{"env.length": 300})
        assert [iteration.metrics["gamma"] for iteration in run] == [0.995, 0.995]


def test_a_fitted_horizon_resumes_exactly(tmp_path):
    options = LONG | {"longest_horizon": 900, "env_kwargs": {"length": 400}}
    trueppo.train(f"{__name__}:Lasts", out=tmp_path / "whole", **options)
    trueppo.train(f"{__name__}:Lasts", out=tmp_path / "parts", stop_at=20_480, **options)
    trueppo.resume(tmp_path / "parts")
    assert_same_run(tmp_path / "whole", tmp_path / "parts")


@pytest.mark.parametrize(("env", "activation"), [("CartPole-v1", "tanh"), ("Pendulum-v1", "relu")])
def test_the_activation_follows_the_kind_of_action(env, activation):
    options = SHORT | {"preset": "default"}
    by_itself, named = (
        trueppo.train(env, **options, **more) for more in ({}, {"activation": activation})
    )
    np.testing.assert_array_equal(weights(by_itself), weights(named))
    trueppo.train(env, init_from=by_itself.agent, activation=activation, **options)


@pytest.mark.parametrize("seed", [103, 109, 111, 112])  # with ReLU, these take over 20,000 steps
def test_it_finds_a_goal_behind_a_constant_cost(seed):
    with Run("Acrobot-v1", Config.from_preset("default", seed=seed, steps=300_000)) as run:
        assert any(next(run).rollout.terminated.any() for _ in range(20))
