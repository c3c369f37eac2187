"""An export is loaded and compared with the agent before it is called a success."""

import copy
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium.vector.utils import batch_space

from trueppo.envs.spaces import tree
from trueppo.errors import ConfigError, require
from trueppo.networks.onnx import AgentGraph, serialized
from trueppo.system import storage

if TYPE_CHECKING:
    from trueppo.agents.agent import Agent

_ROWS, _STEPS = 8, 3
_AGREEMENT = 0.9  # rounding may tip a close choice


def write_onnx(agent: "Agent", path: Path) -> str:
    """Returns a line that names the graph's inputs and outputs."""
    if path.suffix == ".safetensors":
        raise ConfigError(f"{path} is named as an agent file is. Give it a name.onnx.")
    runtime = require("onnxruntime", "onnx")
    graph = AgentGraph(agent._model, agent._role).eval()
    data = serialized(graph, {"action_repeat": str(repeat := agent.config.action_repeat)})
    try:
        session = runtime.InferenceSession(data, providers=["CPUExecutionProvider"])
        agreement = _agreement(copy.copy(agent), graph, session)
    except Exception as error:  # the runtime's errors have no common base
        raise ConfigError(
            f"The exported graph does not run, so nothing was written: {error!s:.300} In an "
            "encoder of your own, use only operations that ONNX Runtime has."
        ) from None
    if agreement < _AGREEMENT:
        raise ConfigError(
            f"The exported graph acts as the agent does in only {agreement:.0%} of cases, so "
            "nothing was written. Make your encoder depend on its input and weights alone."
        )
    storage.write_atomically(path, data)
    inputs = (
        f"{k} {v.dtype}[{', '.join(['batch', *map(str, v.shape[1:])])}]"
        for k, v in graph.examples.items()
    )
    ports = f"Inputs: {', '.join(inputs)}. Outputs: {', '.join(graph.output_names)}."
    return f"Wrote {path}. {ports}" + f" Hold each action for {repeat} steps." * (repeat > 1)


def _agreement(agent: "Agent", graph: AgentGraph, session: Any) -> float:
    """The share of equal actions over a few steps, so that the carried state is tried too."""
    layouts, random, agreed = agent._model.layouts, np.random.default_rng(0), []
    feed = {k: np.repeat(example[:1], _ROWS, 0) for k, example in graph.examples.items()}
    agent.reset()
    agent._model = copy.copy(agent._model)
    agent._model._has_warned_of_blindness, agent._player = True, None  # these inputs are made up
    for _ in range(_STEPS):
        obs = _observations(agent, random)
        feed |= {name: tree.pick(obs, field.path) for name, field in graph.fields.items()}
        masks = None
        if layouts.masked:
            masks = random.random((_ROWS, layouts.actions.options)) < 0.7
            masks[:, layouts.actions.edges[:-1]] = True
            like = feed[graph.mask_name]
            feed[graph.mask_name] = masks.reshape(like.shape).astype(like.dtype)
            for field in (f for name, f in graph.fields.items() if name == graph.mask_name):
                tree.pick(obs, field.path)[:] = feed[graph.mask_name]
        outputs, actions = session.run(None, feed), agent.act(obs, True, mask=masks)
        for leaf, theirs in zip(layouts.actions.leaves, outputs, strict=False):
            ours = tree.pick(actions, leaf.path).astype(float)
            is_close = np.isclose(theirs, ours, rtol=1e-3, atol=1e-3 * np.abs(ours).max() + 1e-6)
            agreed += is_close.reshape(_ROWS, -1).all(1).tolist()
        feed |= {graph.state_name: outputs[-1]} if graph.state_name in feed else {}
    return float(np.mean(agreed))


def _observations(agent: "Agent", random: np.random.Generator) -> Any:
    """Bounds may be far wider than anything that occurs, so real numbers are drawn near 0."""
    layout, leaves = agent._model.observations, {}
    for field in layout.given_fields:
        batched = batch_space(field.space, _ROWS)
        batched.seed(int(random.integers(2**31)))
        if np.dtype(field.space.dtype).kind == "f":
            near = random.normal(size=(_ROWS, *field.space.shape))
            leaves[field.path] = near.clip(field.space.low, field.space.high).astype(batched.dtype)
        else:
            leaves[field.path] = batched.sample()
    return tree.nest(layout.space, (leaves.get(path) for path, _ in tree.leaves(layout.space)))
