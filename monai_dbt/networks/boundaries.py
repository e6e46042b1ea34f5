"""How a head describes the four edges of a box: top, left, bottom, right.

A boundary takes ``(B, channels, H, W)`` from the head's last convolution and returns ``Edges`` at the ``H * W``
locations. Distances are in strides.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn


class Edges(NamedTuple):
    """Float32, whatever the precision of the network."""

    distances: Tensor  #: (B, N, 4)
    spreads: Tensor  #: (B, N, 4) standard deviations; 0 where there is no distribution
    logits: Tensor | None  #: (B, N, 4, k)


class PointBoundary(nn.Module):
    """FCOS: one distance for each edge, as the exponential of the prediction."""

    channels = 4
    bin_strides = 1.0

    def forward(self, raw: Tensor) -> Edges:
        distances = raw.float().flatten(2).transpose(1, 2).clamp(max=8).exp()
        return Edges(distances, torch.zeros_like(distances), None)


class DistributionBoundary(nn.Module):
    """Equation 6, as in GFL: each edge is the mean of a distribution over ``bins`` distances from 0 to ``reach``."""

    positions: Tensor

    def __init__(self, bins: int = 17, reach: float = 16.0):
        super().__init__()
        self.channels, self.bin_strides = 4 * bins, reach / (bins - 1)
        self.register_buffer("positions", torch.linspace(0, reach, bins), persistent=False)

    def forward(self, raw: Tensor) -> Edges:
        logits = raw.float().flatten(2).transpose(1, 2).unflatten(2, (4, self.channels // 4))
        probabilities = logits.softmax(-1)
        mean = (probabilities * self.positions).sum(-1)
        variance = (probabilities * (self.positions - mean[..., None]) ** 2).sum(-1)
        return Edges(mean, variance.detach().sqrt(), logits)


class UBM(DistributionBoundary):
    """Uncertainty boundary modelling, equations 5 to 7: ``k`` bins over ``k`` strides, and a correction unit.

    The unit is a 1 x 1 convolution with one group for each edge. It acts before the softmax and starts as a
    row-normalised Gaussian band of ``sigma`` bins, so that neighbouring bins begin correlated.
    """

    def __init__(self, k: int = 8, sigma: float = 1.0):
        super().__init__(k, reach=k)
        self.correction = nn.Conv2d(4 * k, 4 * k, 1, groups=4, bias=False)
        band = (-0.5 * ((torch.arange(k)[:, None] - torch.arange(k)) / sigma) ** 2).softmax(1)
        with torch.no_grad():
            self.correction.weight.copy_(band.repeat(4, 1)[..., None, None])

    def forward(self, raw: Tensor) -> Edges:
        return super().forward(self.correction(raw))


Boundary = PointBoundary | DistributionBoundary
