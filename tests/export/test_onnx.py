import pickle
import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import trueppo
from tests.probes import Anything, Recall
from trueppo.cli import main
from trueppo.envs.spaces import tree

# Plays recorded episodes through the graph, in a process that cannot import torch.
PLAYER = """
import pickle, sys
sys.modules["torch"] = None
import numpy as np, onnxruntime
session = onnxruntime.InferenceSession(sys.argv[1])
shapes = {each.name: each.shape for each in session.get_inputs()}
names = [each.name for each in session.get_outputs()]
for episode in pickle.load(sys.stdin.buffer):
    state = {"state": np.zeros((3, shapes["state"][1]), np.float32)} if "state" in shapes else {}
    for inputs, expected in episode:
        batch = {name: np.stack([inputs[name]] * 3) for name in shapes if name != "state"}
        found = dict(zip(names, session.run(None, batch | state)))
        state = {"state": found.pop("next_state")} if state else {}
        assert found.keys() == expected.keys(), found.keys()
        for name, action in expected.items():
            assert found[name].dtype == action.dtype and found[name].shape == (3, *action.shape)
            np.testing.assert_allclose(found[name][2], action, atol=1e-4)
"""
NESTED = spaces.Dict(
    camera=spaces.Box(0, 255, (3, 9, 9), np.uint8),
    body=spaces.Tuple([spaces.Discrete(3, start=-1), spaces.Box(5, 9, (2, 2), np.float64)]),
    flags=spaces.MultiBinary(2),
    secret=spaces.Box(0, 1, (2,)),
)
MIXED = spaces.Dict(
    gear=spaces.MultiDiscrete([2, 3], start=[1, 5]), steer=spaces.Box(2, 6, (2,), np.float32)
)
CASES = {
    "vector": (lambda: gym.make("Pendulum-v1", max_episode_steps=20), {}),
    "image": (lambda: Anything(spaces.Box(0, 255, (40, 40, 3), np.uint8), spaces.Discrete(5)), {}),
    "image less its background": (
        lambda: Anything(spaces.Box(0, 255, (42, 42, 1), np.uint8), spaces.Discrete(5)),
        {"subtract_background": True, "encoder": "compact", "image_layer_norm": True},
    ),
    "nested, masked, stacked, gru": (
        lambda: Anything(NESTED, MIXED, options=5),
        {"frame_stack": 3, "memory": "gru", "distribution": "beta", "critic_only_keys": "secret"},
    ),
    "masked lstm": (Recall, {"memory": "lstm"}),
}


@pytest.mark.parametrize("case", CASES)
def test_onnx_runtime_without_torch_acts_as_the_agent(case, tmp_path):
    make, settings = CASES[case]
    short = {"steps": 64, "rollout_steps": 8, "epochs": 1, "eval_episodes": 0, "seed": 1}
    agent = trueppo.train(
        make, out=tmp_path / "run", weight_init="pytorch", **short, **settings
    ).agent
    assert main(["export", str(tmp_path / "run"), "--onnx", str(tmp_path / "agent.onnx")]) == 0

    env, episodes = make(), []
    for seed in range(4):
        (obs, info), ended = env.reset(seed=seed), False
        agent.reset()
        episodes.append([])
        while not ended:
            action = agent.act(obs, deterministic=True, mask=info.get("action_mask"))
            paths = (path for path, _ in tree.leaves(env.observation_space))
            inputs = {tree.dotted(path, "obs"): tree.pick(obs, path) for path in paths}
            inputs["action_mask"] = np.array(info.get("action_mask", []), bool)
            parts = action.items() if isinstance(action, dict) else [(None, action)]
            episodes[-1].append((inputs, {f"action.{k}" if k else "action": v for k, v in parts}))
            obs, _, terminated, truncated, info = env.step(action)
            ended = terminated or truncated
    command = [sys.executable, "-c", PLAYER, tmp_path / "agent.onnx"]
    played = subprocess.run(command, input=pickle.dumps(episodes), capture_output=True)
    assert played.returncode == 0, played.stderr.decode()


def test_any_key_is_safe_as_a_name(tmp_path):
    import onnx

    box = spaces.Box(-1, 1, (2,))
    keys = "action", "state", "next_state", "linear", "policy.linear.weight", "a.b", "é/ ?"
    observed = spaces.Dict(dict.fromkeys(keys, box) | {"a": spaces.Dict(b=box)})
    env = lambda: Anything(observed, box)  # noqa: E731
    agent = trueppo.train(env, memory="gru", steps=1, rollout_steps=2, eval_episodes=0).agent
    line = agent.export_onnx(path := tmp_path / "agent.onnx")
    onnx.checker.check_model(path)
    graph = onnx.load(path).graph
    assert {value.name for value in graph.input} == {*keys, "_a.b", "_state"}
    assert [value.name for value in graph.output] == ["_action", "_next_state"]
    assert line.endswith("Outputs: _action, _next_state.")


def test_a_graph_that_acts_otherwise_is_never_written(tmp_path):
    import torch

    class TwoFaced(torch.nn.Linear):
        def forward(self, obs):
            return super().forward(obs) * (-99 if torch.compiler.is_exporting() else 99)

    settings = {"steps": 1, "rollout_steps": 64, "eval_episodes": 0, "seed": 1}
    agent = trueppo.train("Pendulum-v1", encoder=TwoFaced(3, 8), **settings).agent
    with pytest.raises(trueppo.Error, match="acts as the agent does in only"):
        agent.export_onnx(tmp_path / "agent.onnx")
    assert not list(tmp_path.iterdir())
