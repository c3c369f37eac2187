"""A network as an actor that needs no torch, and so can act in a worker."""

import functools
from collections.abc import Iterable

from torch import Tensor

from trueppo.engines.compiled.description import policy_head
from trueppo.engines.compiled.engine import CompiledEngine
from trueppo.engines.compiled.pixels import PixelActor, PixelShape, Place
from trueppo.engines.compiled.policy import Actor, Portable
from trueppo.engines.protocol import Engine
from trueppo.networks.encoders import BuiltInEncoder
from trueppo.networks.images.convolutions import ConvNet
from trueppo.networks.model import Model


def portable_actor(model: Model, engine: Engine) -> Portable:
    if isinstance(engine, CompiledEngine):
        return Portable(functools.partial(Actor, engine.shape), engine.learnt)
    weights = {"weights": model.network.flat.numpy()}
    networks = convolutional_towers(model)
    pixels = networks[0].pixels  # the critic's has seen the same images
    shape = PixelShape(
        model.observations.images[0].key,
        float(pixels.scale),
        networks[0].strides,
        networks[0].normalized,
        [_places(network.stack_parameters()) for network in networks],
        _places(model.network.value.parameters()),
        policy_head(model),
    )
    background = {"background": pixels.background.numpy()} if pixels.subtracts else {}
    return Portable(functools.partial(PixelActor, shape), weights | background)


def convolutional_towers(model: Model) -> list[ConvNet]:
    """Empty, unless each tower is a `ConvNet` of one photograph, under heads that are compiled."""
    network, seen = model.network, model.observations
    is_plain = not model.actions.continuous or (
        model.actions.distribution == "gaussian" and network.policy.std is None
    )
    if seen.width or len(seen.images) != 1 or network.memory_width or not is_plain:
        return []
    encoders = [tower.encoder for tower in network.towers()]
    plain = (e for e in encoders if isinstance(e, BuiltInEncoder) and e.mlp is None)
    images = [net for encoder in plain for net in encoder.images]
    fitting = [net for net in images if isinstance(net, ConvNet) and net.has_patches]
    return fitting if len(fitting) == len(encoders) else []


def _places(parameters: Iterable[Tensor]) -> list[Place]:
    return [(int(p.storage_offset()), tuple(p.shape)) for p in parameters]
