"""Starting from an agent that was told which of its players it is, where the players are others."""

import numpy as np

from trueppo.envs.spaces.layouts import Layouts
from trueppo.system.storage import State

_FIRST_LAYERS = ("actor.encoder.mlp.0", "critic.encoder.mlp.0")


def in_one_role(state: State, theirs: Layouts, ours: Layouts) -> State:
    """Its own player's input becomes a part of the bias, so that it acts as it did in any role."""
    told, new = theirs.observations, ours.observations
    start = told.actor_width - told.roles * told.stack
    dropped, added = np.arange(start, told.actor_width), [start] * (new.roles * new.stack)
    network = dict(state["network"])
    for layer in (layer for layer in _FIRST_LAYERS if f"{layer}.weight" in network):
        weight = network[f"{layer}.weight"]
        own = weight[:, dropped[state["role"] :: told.roles]].sum(1)
        network[f"{layer}.bias"] = network[f"{layer}.bias"] + own
        network[f"{layer}.weight"] = np.insert(np.delete(weight, dropped, 1), added, 0, 1)
    moments = np.insert(np.delete(state["obs_normalizer"]["moments"], dropped, 1), added, 0, 1)
    return state | {"network": network, "obs_normalizer": {"moments": moments}}
