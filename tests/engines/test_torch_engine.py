import copy
import itertools

import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import nn

import trueppo
from tests.probes import Anything, Cue
from tests.support import weights
from trueppo import Config, Run
from trueppo.engines.optimizer import Optimizer
from trueppo.engines.torch.engine import TorchEngine
from trueppo.ppo.rollout import Epoch
from trueppo.system import machine

SHORT = Config(num_envs=3, rollout_steps=10, sequence_length=4, epochs=1, seed=1, threads=1)
SHORT = SHORT.replace(weight_init="pytorch", learning_rate=3e-3, eval_episodes=0, steps=90)
MIXED = spaces.Tuple([spaces.MultiDiscrete([2, 3]), spaces.Box(-2, 2, (2,))])
IMAGE = spaces.Box(0, 255, (36, 36, 1), np.uint8)


def ratio_errors(env, config):
    with Run(env, config) as run:
        return [iteration.metrics["first_ratio_error"] for iteration in run]


@pytest.mark.parametrize(
    ("memory", "masked", "normalized", "distribution"),
    list(
        itertools.product(["none", "lstm", "gru"], [0, 1], [0, 1], ["gaussian", "squashed", "beta"])
    ),
)
def test_the_ratio_is_one_before_the_first_step(memory, masked, normalized, distribution):
    config = SHORT.replace(
        memory=memory,
        distribution=distribution,
        normalize_obs=normalized,
        normalize_reward=normalized,
    )
    env = Anything(spaces.Box(0, 5, (3,)), MIXED, options=5 * masked)
    assert max(ratio_errors(env, config.replace(num_minibatches=1))) < 1e-5


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-5), ("bf16", 2e-2)])
def test_the_ratio_is_one_with_images_memory_and_masks(precision, tolerance):
    config = SHORT.replace(memory="lstm", precision=precision, shared_encoder=True, frame_stack=2)
    assert max(ratio_errors(Anything(IMAGE, MIXED, options=5), config)) < tolerance


@pytest.mark.parametrize(("features", "expected"), [("avx2 avx512f", "fp32"), ("amx_bf16", "bf16")])
def test_auto_precision_follows_the_cpus_features(features, expected, monkeypatch):
    monkeypatch.setattr(machine, "cpu_features", features.split)
    with Run(Anything(IMAGE), SHORT.replace(device="cpu")) as run:
        assert run._trainer.learners[0].compute.precision == expected


class Noisy(nn.Module):
    def __init__(self, space):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(space.shape[0], 8), nn.BatchNorm1d(8), nn.Dropout())

    def forward(self, obs):
        return self.layers(obs)


def test_dropout_and_batch_norm_run_in_evaluation_mode_and_the_user_is_told(caplog):
    assert max(ratio_errors(Anything, SHORT.replace(encoder=Noisy))) < 1e-5
    assert "BatchNorm1d and Dropout layers always run in evaluation mode" in caplog.text


@pytest.mark.parametrize("channels", [1, 3])
def test_a_users_encoder_gets_and_keeps_pytorchs_usual_layout(channels):
    class Usual(nn.Module):
        def __init__(self, space):
            super().__init__()
            assert (space["image"].shape, space["pair"].shape) == ((channels, 9, 8), (2, 2))
            self.convolution = nn.Conv2d(channels, 4, 3)

        def forward(self, obs):
            parts = (self.convolution(obs["image"]), obs["pair"].mul_(2))
            return torch.cat([part.view(len(part), -1) for part in parts], 1)

    image = spaces.Box(0, 255, (9, 8, channels), np.uint8)
    env = Anything(
        spaces.Dict(image=image, other=spaces.Discrete(2), pair=spaces.Box(0, 1, (2, 2)))
    )
    assert max(ratio_errors(env, SHORT.replace(encoder=Usual))) < 1e-5


def test_an_extra_loss_steers_the_policy():
    def always_one(minibatch, outputs):
        assert minibatch.obs["vector"].shape[0] == outputs.logp.shape[0]
        return -10 * outputs.logits.log_softmax(1)[:, 1].mean()

    with Run(Cue, SHORT.replace(extra_loss=always_one, epochs=4)) as run:
        assert all("extra_loss" in iteration.metrics for iteration in run)
    assert [run.agent.act(Cue().show(cue), deterministic=True) for cue in (0, 1)] == [1, 1]
    with pytest.raises(trueppo.Error, match=r"extra_loss returned shape \(7,\)"):
        next(Run(Cue, SHORT.replace(extra_loss=lambda batch, outputs: outputs.logp)))


def test_an_epoch_on_a_device_never_reads_a_value_back():
    # A tensor on `meta` has no values, so any wait for one raises.
    config = SHORT.replace(memory="lstm", target_kl=0.01, value_clip=0.2, dual_clip=3)
    with Run(Anything(IMAGE, MIXED, options=5), config) as run:
        learner, rollout = run._trainer.learners[0], copy.deepcopy(next(run).rollout)
    learner.model.network.place(torch.device("meta"))
    engine = TorchEngine(learner.model, 1, "fp32")
    optimizer = Optimizer(learner.model.network, learner.optimizer.config)
    epoch = Epoch("both", np.arange(-1, 23), np.array([0, 12, 24]), 4, 1, 0.2, 0.015)
    queued = engine._queue(rollout, epoch, learner.algorithm.objective, optimizer)
    assert [row["grad_norm"].is_meta for row in queued] == [True, True]


def test_a_device_that_steps_past_the_kl_limit_takes_the_steps_back():
    config, found = SHORT.replace(engine="torch", target_kl=1e-3, epochs=3), []
    for on_host in (True, False):
        with Run(Cue, config) as run:
            run._trainer.learners[0].engine._on_host = on_host
            assert next(run).metrics["policy_steps"] < 4
        found.append((weights(run), run._trainer.learners[0].optimizer.moments.numpy()))
    np.testing.assert_equal(*found)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_gpu_learns_and_its_agent_loads_on_a_cpu(tmp_path):
    settings = {"device": "cuda:0", "memory": "gru", "steps": 2048, "rollout_steps": 16, "seed": 1}
    trueppo.train(Cue, out=tmp_path / "run", **settings)
    assert trueppo.evaluate(tmp_path / "run", Cue, episodes=20, deterministic=True).mean == 1
