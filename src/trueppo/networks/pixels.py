"""Bringing an image to the scale that a network expects."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from trueppo.networks.layers import NetworkSpec
from trueppo.networks.patches import differences

SMALLEST_NATURE = 36  # the side below which the Nature CNN's kernels no longer fit
_DIFFERENCE_UNIT = 32  # grey levels: a thin sprite, blurred by resizing, then stands out by about 1
_BACKGROUND_SAMPLES = 255


class Pixels(nn.Module):
    """Gives floats of unit scale, channels first.

    Photographs are divided by 255. With `subtract_background` they become their difference from
    each pixel's median, held within 127 levels, over 32. Grids of codes and float images have no
    known scale, so with `normalize_obs` it is measured once, on the first observations.
    """

    offset: Tensor
    scale: Tensor
    background: Tensor
    is_settled: Tensor

    def __init__(self, shape: tuple[int, ...], dtype: Any, spec: NetworkSpec) -> None:
        super().__init__()
        is_photograph = dtype == np.uint8 and min(shape[:2]) >= SMALLEST_NATURE
        self.measured = spec.normalize_obs and not is_photograph
        self.subtracts = spec.subtract_background and is_photograph
        self.clip = spec.obs_clip
        unit = _DIFFERENCE_UNIT if self.subtracts else 255 if dtype == np.uint8 else 1
        self.register_buffer("offset", torch.zeros(shape[-1]))
        self.register_buffer("scale", torch.tensor(1 / unit))
        if self.subtracts:  # only then, so that other agents' files stay as they are
            self.register_buffer("background", torch.zeros(shape, dtype=torch.uint8))
            self.register_buffer("is_settled", torch.tensor(False))

    def measure(self, images: np.ndarray) -> None:
        """On a run's first observations."""
        if self.subtracts:
            chosen = np.linspace(0, len(images) - 1, min(len(images), _BACKGROUND_SAMPLES))
            in_order = np.sort(images[chosen.astype(int)], axis=0)
            self.background.copy_(torch.from_numpy(in_order[len(in_order) // 2]))
        if self.measured:
            mean = images.mean(axis=(0, 1, 2), dtype=np.float64)
            centred = images - mean
            # In a sparse image, the std alone would make the few marks huge.
            spread = max(centred.std(), np.abs(centred).max() / 4)
            self.offset.copy_(torch.from_numpy(mean))
            if spread > 0:
                self.scale.fill_(1 / spread)

    def settle(self, images: np.ndarray) -> None:
        """On the first rollout, which shows a background better. A trained agent keeps its own."""
        if self.subtracts and not self.is_settled:
            self.measure(images)
            self.is_settled.fill_(True)

    def centred(self, images: Tensor) -> Tensor:
        """Less the background, if there is one. Bytes on a CPU stay bytes."""
        if not self.subtracts:
            return images
        if images.is_cpu and images.dtype == torch.uint8:
            rows = images.contiguous().flatten(1).numpy()
            signed = differences(rows, self.background.flatten().numpy())
            return torch.from_numpy(signed).view(images.shape)
        return (images.float() - self.background.float()).clamp(-128, 127)

    def forward(self, images: Tensor) -> Tensor:
        scaled = (self.centred(images).float() - self.offset) * self.scale
        if self.measured and self.clip is not None:
            scaled = scaled.clamp(-self.clip, self.clip)
        return scaled.permute(0, 3, 1, 2)
