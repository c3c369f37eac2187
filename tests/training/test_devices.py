"""What a GPU needs of us, as far as that can be seen without one."""

import copy
import subprocess
import sys
import types

import numpy as np
import pytest
import torch

import trueppo
from tests.probes import Cue
from tests.stand_in import DEVICE, stand_in_gpu
from trueppo.envs.description import Specimen
from trueppo.envs.source import resolve
from trueppo.experiments.on_ray import _placement
from trueppo.planning import paths
from trueppo.ppo.parts import Part
from trueppo.training.imitation import student

SHORT = {"seed": 1, "num_envs": 2, "rollout_steps": 8, "steps": 16, "epochs": 1, "eval_episodes": 0}
TF32 = """
import torch
from trueppo.networks.scopes import cuda_arithmetic
b = torch.backends
def state():
    try:
        older = torch.get_float32_matmul_precision()
    except RuntimeError:
        older = None
    kinds = b.cuda.matmul, b.cudnn.conv, b.cudnn.rnn, b.mkldnn.matmul
    return older, *(kind.fp32_precision for kind in kinds)
for choice in (
    "pass",
    "b.cuda.matmul.allow_tf32 = b.cudnn.allow_tf32 = True",
    "torch.set_float32_matmul_precision('medium')",
    "torch.set_float32_matmul_precision('highest'); b.cuda.matmul.fp32_precision = 'tf32'",
    "b.cudnn.conv.fp32_precision = 'ieee'",
):
    exec(choice)
    before = state()
    for allowed in (False, True):
        with cuda_arithmetic(allowed):
            assert set(state()[1:4]) == {"tf32" if allowed else "ieee"}, choice
        assert state() == before, choice
"""


@pytest.mark.skipif(not hasattr(torch.backends.cudnn, "conv"), reason="PyTorch has only one way")
def test_either_way_to_choose_tf32_works_and_is_left_as_found():
    subprocess.run([sys.executable, "-c", TF32], check=True)


def test_no_float64_reaches_the_networks_device():
    kinds = set()

    def loss(batch, outputs):
        kinds.update(x.dtype for x in (*batch.info.values(), batch.advantages, batch.targets))
        return outputs.values.mean() * 0

    trueppo.train(Cue, rollout_info_keys=("is_success",), extra_loss=loss, **SHORT)
    assert kinds == {torch.float32}


def test_a_part_draws_from_the_runs_seed_on_a_gpu_too(monkeypatch):
    generator = torch.Generator().manual_seed(0)
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.cuda, "default_generators", (generator,))
    draws = [Part("extra_loss", lambda: torch.rand(1, generator=generator), s)() for s in (1, 1, 2)]
    assert draws[0] == draws[1] != draws[2] and generator.initial_seed() == 0


def test_imitation_is_seeded_and_has_the_arithmetic_of_the_updates(monkeypatch):
    seen = []

    class Watcher(torch.nn.Linear):
        def forward(self, obs):
            if torch.is_grad_enabled():
                seen.append((torch.backends.cudnn.deterministic, float(torch.rand(()))))
            return super().forward(obs)

    monkeypatch.setattr(torch.Tensor, "is_cuda", True)
    monkeypatch.setattr(student, "_UPDATES", 48)
    firsts = []
    for _ in range(2):
        seen.clear()
        trueppo.train(
            Cue, encoder=lambda: Watcher(1, 4), imitate=lambda obs: 0, imitation_steps=8, **SHORT
        )
        firsts.append(seen[:48])
    assert firsts[0] == firsts[1] and all(repeats for repeats, _ in firsts[0])


@pytest.mark.parametrize(
    ("gpus", "device", "simulators", "second_gets"),
    [
        (2, "auto", None, "cuda:1"),
        (2, "cuda", None, "cuda:1"),
        (2, "auto", "cuda:1", "cuda:1"),
        (1, "auto", None, "cpu"),
        (1, "auto", "cuda:0", "cpu"),
        (1, "cuda", None, "refused"),
        (2, "cuda:0", None, "refused"),
        (2, "auto", "cuda:0", "refused"),
    ],
)
def test_two_processes_never_share_a_gpu(gpus, device, simulators, second_gets):
    machine = paths.Machine(2, gpus=gpus, processes=2, local_rank=1, processes_here=2)
    config = trueppo.Config(device=device)
    with Specimen(resolve(Cue), config) as specimen:
        env = copy.copy(specimen.description)
    vars(env)["device"] = simulators
    if second_gets == "refused":
        with pytest.raises(trueppo.Error, match="2 processes cannot share"):
            paths._device(env, config, machine, True, None)
    else:
        assert paths._device(env, config, machine, True, None)[0] == second_gets


def test_a_trial_gets_its_share_of_one_gpu_among_many_cores():
    node = {"NodeID": "a", "Alive": True, "Resources": {"CPU": 128.0, "GPU": 1.0}}
    trial = types.SimpleNamespace(config=trueppo.Config(device="cuda"))
    assert _placement(types.SimpleNamespace(nodes=lambda: [node]), trial, [])["num_gpus"] == 0.0078


def test_the_stand_in_allows_what_a_gpu_does():
    with stand_in_gpu():
        there = torch.ones(2).to(DEVICE)
        layer = copy.deepcopy(torch.nn.Linear(2, 1).to(DEVICE))
        moved = copy.deepcopy(there), torch.zeros(2, dtype=torch.int64).to(there), layer(there)
        assert {(x.device, x.dtype) for x in moved} == {(DEVICE, torch.float32)}
        assert np.array_equal(there.to(torch.zeros(1)).numpy(), [1, 1])
