"""Starting from an agent that was told which of its players it is, where the players are others."""

import numpy as np

from trueppo.envs.spaces.layouts import Layouts
from trueppo.system.storage import State

_FIRST_LAYERS = ("actor.encoder.mlp.0", "critic.encoder.mlp.0")


def recast(state: State, theirs: Layouts, ours: Layouts, roles: list[int]) -> State:
    """Each new player acts in one of the old `roles`. A lone one's input joins the bias."""
    told, new = theirs.observations, ours.observations
    start = told.actor_width - told.roles * told.stack
    old = np.arange(start, told.actor_width).reshape(told.stack, told.roles)
    chosen = old[:, roles].ravel() if new.roles else old[:0, 0]
    columns = np.r_[:start, chosen, told.actor_width : told.width]
    network = dict(state["network"])
    for layer in (layer for layer in _FIRST_LAYERS if f"{layer}.weight" in network):
        weight = network[f"{layer}.weight"]
        network[f"{layer}.weight"] = weight[:, columns[columns < weight.shape[1]]]
        if not new.roles:
            network[f"{layer}.bias"] = network[f"{layer}.bias"] + weight[:, old[:, roles[0]]].sum(1)
    moments = state["obs_normalizer"]["moments"][:, columns]
    return state | {"network": network, "obs_normalizer": {"moments": moments}, "roles": new.roles}
