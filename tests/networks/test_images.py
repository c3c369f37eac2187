import numpy as np
import pytest
import torch

from trueppo import Config
from trueppo.envs.atari.env import AtariEnv
from trueppo.networks.images import on_patches
from trueppo.networks.images.convolutions import ConvNet
from trueppo.networks.scopes import torch_threads


def plain(network, images):
    """The same network in nothing but PyTorch's own layers."""
    x = images.permute(0, 3, 1, 2) / 255
    for convolution in network.convolutions:
        x = convolution(x).relu()
    return network.dense(x.permute(0, 2, 3, 1).flatten(1)).relu()


def assert_same_with_gradients(network, found, expected):
    torch.testing.assert_close(found, expected, atol=1e-5, rtol=1e-5)
    weights = torch.randn(found.shape, generator=torch.Generator().manual_seed(0))
    ours, theirs = (
        torch.autograd.grad((out * weights).sum(), list(network.parameters()))
        for out in (found, expected)
    )
    for our, their in zip(ours, theirs, strict=True):
        assert (our - their).norm() <= 1e-3 * their.norm()


@pytest.mark.parametrize(
    ("kind", "size", "stack", "count"),
    [
        ("nature", 84, 4, 80),
        ("nature", 84, 1, 3),
        ("nature-small", 42, 4, 131),
        ("nature", 47, 4, 1),
        ("compact", 42, 4, 8),
        ("compact", 42, 2, 8),  # fewer numbers in a block than a vector of AVX-512 holds
    ],
)
def test_distinct_patches_give_the_dense_networks_outputs_and_gradients(kind, size, stack, count):
    config = Config(frame_size=size, frame_stack=stack)
    game = AtariEnv("breakout", config)
    game.reset(seed=0)
    images = torch.tensor(np.array([game.step(1 + step // 5 % 3)[0] for step in range(count)]))
    torch.manual_seed(0)
    network = ConvNet((size, size, stack), np.uint8, kind, config)
    for layer in (*network.convolutions, network.dense):
        torch.nn.init.normal_(layer.bias, std=0.1)
    with torch_threads(3):
        chunks = on_patches.cut(images, network.strides[0])
    assert len(chunks) == (2 if count == 131 else 1)
    found = network.on_chunks(chunks)
    assert_same_with_gradients(network, found, plain(network, images))


@pytest.mark.parametrize("shape", [(84, 84, 4), (37, 41, 3)])
def test_noise_takes_the_dense_path_with_the_same_result(shape):
    torch.manual_seed(0)
    images = torch.randint(0, 256, (4, *shape), dtype=torch.uint8)
    network = ConvNet(shape, np.uint8, "nature", Config())
    network.on_chunks = None  # which so fails if it is called
    assert_same_with_gradients(network, network(images), plain(network, images))


@pytest.mark.parametrize("path", ["forward", "dense_forward"])
def test_image_layer_norm_standardises_the_last_layer_before_its_relu(path):
    network = ConvNet((42, 42, 4), np.uint8, "compact", Config(image_layer_norm=True))
    with torch.no_grad():  # 1, 7, 1, 7 and so on have a mean of 4 and a std of 3
        network.dense.weight.zero_()
        network.dense.bias.copy_(torch.tensor([1.0, 7.0]).repeat(128))
    features = getattr(network, path)(torch.zeros(2, 42, 42, 4, dtype=torch.uint8))
    torch.testing.assert_close(features, torch.tensor([0, 0.5]).repeat(2, 128))
