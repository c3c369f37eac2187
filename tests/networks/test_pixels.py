import numpy as np
import pytest
import torch
from gymnasium import spaces

import trueppo
from tests.networks.test_images import assert_same_with_gradients
from tests.probes import Chain, Cue
from trueppo import Config
from trueppo.networks.images import on_patches
from trueppo.networks.images.convolutions import ConvNet
from trueppo.networks.images.pixels import Pixels

SUBTRACTING = Config(subtract_background=True)
SHORT = {"steps": 32, "rollout_steps": 16, "num_envs": 1, "eval_episodes": 0, "seed": 1}


def flat(*levels):
    return np.array([np.full((42, 42, 4), level, np.uint8) for level in levels])


@pytest.mark.parametrize("convert", [torch.Tensor.byte, torch.Tensor.float])
def test_a_pixel_is_its_bounded_difference_from_the_median(convert):
    pixels = Pixels((42, 42, 4), np.uint8, SUBTRACTING)
    pixels.measure(flat(0, 140, 255, 140, 7))
    found = pixels(convert(torch.tensor(flat(140, 172, 124, 255, 0))))
    # 0, +32, -16, +115, and -140 held at -128; all over 32
    assert found[:, 0, 0, 0].tolist() == [0, 1, -0.5, 115 / 32, -4]


def test_both_fast_paths_read_the_signed_difference():
    torch.manual_seed(0)
    network, images = ConvNet((42, 42, 4), np.uint8, "compact", SUBTRACTING), flat(90, 90, 90)
    network.pixels.measure(images)
    images[0, 5:9, 7:9], images[1, 20:22, 30:35] = 10, 255

    def plain():
        x = (torch.tensor(images).float() - 90).clamp(-128, 127).permute(0, 3, 1, 2) / 32
        for convolution in network.convolutions:
            x = convolution(x).relu()
        return network.dense(x.permute(0, 2, 3, 1).flatten(1)).relu()

    signed = network.pixels.centred(torch.tensor(images))
    chunks = on_patches.cut(signed, network.strides[0])
    assert_same_with_gradients(network, network.on_chunks(chunks), plain())
    assert_same_with_gradients(network, network.dense_forward(torch.tensor(images)), plain())


class Fading(Chain):
    """An episode's first picture is 200, and its other two are `level`."""

    def __init__(self, level):
        super().__init__()
        self.level, self.observation_space = level, spaces.Box(0, 255, (42, 42, 4), np.uint8)

    def show(self, k):
        return flat(self.level if k else 200)[0]


def background(agent):
    return np.unique(agent._model.network.actor.encoder.images[0].pixels.background).tolist()


def test_the_first_rollout_sets_the_background_and_a_trained_agent_keeps_it(tmp_path):
    with trueppo.Run(lambda: Fading(50), SUBTRACTING.replace(**SHORT), tmp_path) as run:
        assert all(iteration.metrics["first_ratio_error"] < 1e-5 for iteration in run)
    assert background(trueppo.load(tmp_path)) == [50]
    again = trueppo.train(lambda: Fading(90), init_from=tmp_path, subtract_background=True, **SHORT)
    assert background(again.agent) == [50]


def test_a_background_without_an_image_gets_a_note(caplog):
    trueppo.train(Cue, subtract_background=True, **SHORT)
    assert "subtract_background has no effect here" in caplog.text
