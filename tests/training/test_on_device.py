"""A simulator on a GPU. Each test runs on a stand-in for one, and on a real one if there is any."""

import json

import gymnasium as gym
import numpy as np
import pytest
import torch
from torch import nn

import trueppo
from tests.planning.features import ENV, FEATURES, together
from tests.stand_in import DEVICE, stand_in_gpu
from trueppo import Config, Run
from trueppo.training.collect import stepping

SHORT = {"rollout_steps": 8, "steps": 3 * 8 * 64, "epochs": 2, "seed": 1, "eval_episodes": 0}
SHORT |= {"hidden_sizes": (16, 16), "critic_only_keys": ("critic",), "num_envs": 64}
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.fixture(params=["stand-in", pytest.param("real", marks=needs_gpu)])
def gpu(request):
    if request.param == "real":
        yield None
    else:
        with stand_in_gpu() as mode:
            yield mode


class Drift:
    """Copies die, and are cut, at different times. It changes its tensors in place."""

    num_envs = 64
    single_action_space = gym.spaces.Tuple([gym.spaces.Box(-1, 1, (2,)), gym.spaces.Discrete(3)])
    single_observation_space = gym.spaces.Dict(
        policy=gym.spaces.Box(-9, 9, (2,)),
        critic=gym.spaces.Box(0, 9, (1,)),
        phase=gym.spaces.Discrete(3),
    )

    def __init__(self, device=DEVICE, gives_final=True):
        self.first = torch.linspace(-1, 1, 128).view(64, 2).to(device)
        self.rows, self.gives_final = torch.arange(64).to(device), gives_final

    def reset(self, *, seed=None, options=None):
        self.place, self.time = self.first.clone(), torch.zeros_like(self.rows)
        return self.look(), {}

    def look(self):
        return {"policy": self.place, "critic": self.time[:, None].float(), "phase": self.time % 3}

    def step(self, actions):
        self.place += 0.1 * actions[0]
        self.time += 1
        rewards = actions[1] - self.place.square().sum(1)
        dead, cut = (self.time == 4) & (self.rows % 3 == 0), self.time == 5 + self.rows % 2
        info = {"fuel": self.time * 2.0, "log": {"fuel": self.time.float().mean()}}
        info["final_info"] = {"far": self.place[:, 0] > 0, "episode": {"once": self.time > 4}}
        if self.gives_final:
            info["final_obs"] = {key: value.clone() for key, value in self.look().items()}
        self.place.copy_(torch.where((dead | cut)[:, None], self.first, self.place))
        self.time *= ~(dead | cut)
        return self.look(), rewards, dead, cut, info


class Recurrent(nn.Module):
    def __init__(self, space):
        super().__init__()
        self.lstm = nn.LSTM(1, 8, num_layers=2, dropout=0.5, batch_first=True)

    def forward(self, obs):
        self.lstm.flatten_parameters()
        assert (
            self.lstm.training or not torch.is_grad_enabled()
        )  # or cuDNN would refuse the backward pass
        return self.lstm(obs["policy"].unsqueeze(2))[0][:, -1]


RECIPES = {
    "default": ("default", {}),
    "robotics": ("robotics", {}),
    "each step": ("classic", {"recompute_advantages": True, "value_target": "rewards_to_go"}),
    "memory": ("classic", {"memory": "gru", "sequence_length": 4}),
    "a part": ("default", {"shape_rewards": lambda rollout: np.tanh(rollout.raw_rewards)}),
}


def iterations(simulator, recipe):
    preset, settings = RECIPES[recipe]
    config = Config.from_preset(preset, engine="torch", adam_epsilon=1e-3, **SHORT, **settings)
    with Run(simulator, config) as run:
        rows = [
            (
                iteration.episodes,
                iteration.rollout.advantages.copy(),
                iteration.metrics["loss"] + iteration.metrics["log/fuel"],
            )
            for iteration in run
        ]
    return rows, run._trainer.learners[0].model.state_dict()


@pytest.mark.parametrize("recipe", RECIPES)
def test_it_learns_on_its_device_what_it_learns_on_the_host(gpu, recipe, caplog):
    final = recipe != "robotics"
    ours, our_model = iterations(Drift(gives_final=final), recipe)
    assert "copied to the host" not in caplog.text and "live checks fail" not in caplog.text
    assert caplog.text.count("no last observation") == (not final)
    theirs, their_model = iterations(Drift("cpu", final), recipe)
    for (episodes, *numbers), (expected, *expected_numbers) in zip(ours, theirs, strict=True):
        assert [e._replace(score=0) for e in episodes] == [e._replace(score=0) for e in expected]
        assert [e.score for e in episodes] == pytest.approx([e.score for e in expected], abs=1e-3)
        np.testing.assert_allclose(numbers[0], expected_numbers[0], atol=2e-3)
        assert numbers[1] == pytest.approx(expected_numbers[1], abs=1e-3)
    for part, arrays in our_model.items():
        for name, array in arrays.items():
            np.testing.assert_allclose(array, their_model[part][name], 1e-3, 1e-3, err_msg=name)


@pytest.mark.parametrize("recipe", ["default", "robotics", "each step", "memory"])
def test_nothing_waits_for_the_device_inside_a_rollout(gpu, recipe, monkeypatch):
    preset, settings = RECIPES[recipe]
    config = Config.from_preset(preset, rollout_info_keys=("fuel",), **SHORT, **settings)
    simulator, play, steps = Drift(), stepping.play, []
    waits, step = [] if gpu is None else gpu.waits, simulator.step

    def watched_step(actions):
        if not steps:  # the noise and the statistics have been sent there before the first
            assert {name for name, _ in waits} <= {"upload"}
            waits.clear()
            if gpu is None:
                torch.cuda.set_sync_debug_mode("error")
        steps.append(None)
        return step(actions)

    def watched_play(*arguments):
        waits.clear(), steps.clear()
        try:
            result = play(*arguments)
        finally:
            if gpu is None:
                torch.cuda.set_sync_debug_mode("default")
        assert (len(steps), waits) == (8, [])
        return result

    monkeypatch.setattr(simulator, "step", watched_step)
    monkeypatch.setattr(stepping, "play", watched_play)
    with Run(simulator, config.replace(live_diagnosis=False)) as run:
        for iteration in run:  # nor does the update fetch any array of the rollout's size
            assert all(size < 8 * 64 for name, size in waits if name != "upload")
            assert set(np.unique(iteration.rollout.info["fuel"])) == {2, 4, 6, 8, 10, 12}


def test_the_stand_in_catches_mixes_and_transfers():
    with stand_in_gpu() as gpu:
        there = torch.ones(3, device=DEVICE)
        for mix in (lambda: there + torch.ones(3), lambda: torch.ones(3)[there.long()]):
            with pytest.raises(RuntimeError, match="two devices"):
                mix()
        with pytest.raises(TypeError):
            np.asarray(there[:2])
        bool(there.any()), there[there > 0], there.cpu().numpy()
        assert [name for name, _ in gpu.waits] == ["__bool__", "mask", "download"]


def test_a_run_there_names_its_gpu_resumes_and_loads_on_a_cpu(gpu, tmp_path, caplog):
    trueppo.train(Drift(), out=tmp_path, stop_at=1, memory="lstm", histograms_every=1, **SHORT)
    run = trueppo.resume(tmp_path, env=Drift())
    info = json.loads((tmp_path / "info.json").read_text())
    assert (info["device"], info["precision"], run.global_step) == ("cuda:0", "fp32", 1536)
    assert info["hardware"]["gpu"] == torch.cuda.get_device_name(0)
    assert "64 of 64 environments start fresh episodes" in caplog.text
    assert "Weights, optimiser, normalisers and counters go on" in caplog.text
    assert len(trueppo.evaluate(tmp_path, Drift("cpu"), episodes=3).returns) == 3


def test_what_must_go_through_the_host_says_so_and_a_nan_is_named(gpu, caplog):
    trueppo.train(Drift(), frame_stack=2, **SHORT)
    assert "copied to the host, because frame_stack is on" in caplog.text
    simulator = Drift()
    with Run(simulator, Config(**SHORT)) as run:
        simulator.place[5] = torch.nan
        with pytest.raises(trueppo.Error, match="Environment 5, step 64 of the run: its reward"):
            next(run)


@pytest.mark.parametrize("precision", ["auto", "tf32"])
def test_convolutions_repeat_and_use_tf32_only_if_asked(gpu, precision):
    def flags(*_):
        cudnn = torch.backends.cudnn
        return cudnn.deterministic, cudnn.allow_tf32, torch.backends.cuda.matmul.allow_tf32

    def look(rollout):
        seen.add(flags())
        return rollout.raw_rewards

    before, seen = flags(), set()
    trueppo.train(Drift(), precision=precision, shape_rewards=look, **SHORT)
    assert seen == {(True, precision == "tf32", precision == "tf32")} and flags() == before


def test_a_users_lstm_encoder_trains(gpu):
    with Run(Drift(), Config(encoder=Recurrent, **SHORT)) as run:
        lstm = run._trainer.learners[0].model.network.actor.encoder.module.lstm
        before = lstm.weight_hh_l0.detach().clone()
        assert max(iteration.metrics["first_ratio_error"] for iteration in run) < 1e-4
    assert (lstm.weight_hh_l0 != before).all()


@pytest.mark.parametrize("feature", [name for name in FEATURES if name != "compiled"])
def test_each_feature_trains_and_resumes_on_the_device(gpu, feature, tmp_path):
    trueppo.train(ENV, out=tmp_path, stop_at=1, **together(feature) | {"device": "cuda"})
    assert trueppo.resume(tmp_path).status == "done"
