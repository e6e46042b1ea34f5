"""The head that all levels of a dense detector share, and its ways to describe the four edges of a box.

A boundary takes ``(B, channels, H, W)`` from the head's last convolution and returns ``Edges`` at the ``H * W``
locations: top, left, bottom and right. Distances are in strides.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

PRIOR = 0.01  # The lesion probability of every location before training.


class Edges(NamedTuple):
    """Float32, whatever the precision of the network."""

    distances: Tensor  #: (B, N, 4)
    spreads: Tensor  #: (B, N, 4) standard deviations; 0 where there is no distribution
    logits: Tensor | None  #: (B, N, 4, k)


class PointBoundary(nn.Module):
    """FCOS: one distance for each edge, as the exponential of the prediction.

    Examples:
        >>> PointBoundary()(torch.zeros(1, 4, 1, 1)).distances
        tensor([[[1., 1., 1., 1.]]])
    """

    channels = 4
    bin_strides = 1.0

    def forward(self, raw: Tensor) -> Edges:
        distances = raw.float().flatten(2).transpose(1, 2).clamp(max=8).exp()
        return Edges(distances, torch.zeros_like(distances), None)

    def prediction_of(self, distance: float) -> Tensor:
        """The ``(channels,)`` input that puts every edge at this distance."""
        return torch.full((self.channels,), math.log(distance))


class DistributionBoundary(nn.Module):
    """Equation 6, as in GFL: each edge is the mean of a distribution over ``bins`` distances from 0 to ``reach``.

    Examples:
        >>> DistributionBoundary(bins=2, reach=4)(torch.zeros(1, 8, 1, 1)).distances
        tensor([[[2., 2., 2., 2.]]])
    """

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

    @torch.no_grad()
    def prediction_of(self, distance: float) -> Tensor:
        """The ``(channels,)`` input, a straight slope over the bins, that puts every edge nearest to this distance."""
        slopes = torch.linspace(-4, 4, 801)[:, None] * (self.positions - self.positions.mean()).repeat(4)
        return slopes[(self(slopes[..., None, None]).distances[:, 0, 0] - distance).abs().argmin()]


class UBM(DistributionBoundary):
    """Uncertainty boundary modelling, equations 5 to 7: ``k`` bins over ``k`` strides, and a correction unit.

    The unit is a 1 x 1 convolution with one group for each edge. It acts before the softmax and starts as a
    row-normalised Gaussian band of ``sigma`` bins, so that neighbouring bins begin correlated.

    Examples:
        >>> UBM(k=8)(torch.zeros(1, 32, 5, 3)).logits.shape
        torch.Size([1, 15, 4, 8])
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


class DenseHead(nn.Module):
    """Two towers of ``depth`` convolutions: one for the class and centerness, one for the box.

    Takes ``levels`` maps ``(B, channels, H_i, W_i)``. Returns float32 logits ``(B, 2, N)`` of class and centerness
    (``(B, 1, N)`` without centerness) and the ``Edges``, at the N locations of all levels.

    Args:
        boundary: ``PointBoundary``, ``DistributionBoundary`` or ``UBM``.
        group_norm: normalise after each convolution of the towers.
        start_distance: of every edge before training, in strides. Without it a point starts at 1 and a distribution
            in the middle of its range, which confounds a comparison of the two.

    Examples:
        >>> logits, edges = DenseHead(8, UBM(), levels=1)([torch.zeros(1, 8, 5, 3)])
        >>> logits.shape, edges.distances.shape
        (torch.Size([1, 2, 15]), torch.Size([1, 15, 4]))
    """

    def __init__(
        self,
        channels: int,
        boundary: Boundary,
        depth: int = 4,
        levels: int = 3,
        group_norm: bool = True,
        centerness: bool = True,
        start_distance: float | None = None,
    ):
        super().__init__()
        self.class_tower, self.box_tower = (_tower(channels, depth, group_norm) for _ in range(2))
        self.classify = nn.Conv2d(channels, 1 + centerness, 3, padding=1)
        self.regress = nn.Conv2d(channels, boundary.channels, 3, padding=1)
        self.scales = nn.Parameter(torch.ones(levels))
        self.boundary = boundary
        for layer in (self.classify, self.regress):
            nn.init.normal_(layer.weight, std=0.01)
        nn.init.constant_(self.classify.get_parameter("bias")[:1], math.log(PRIOR / (1 - PRIOR)))
        if start_distance is not None:
            self.regress.bias = nn.Parameter(boundary.prediction_of(start_distance).clone())

    def forward(self, features: Sequence[Tensor]) -> tuple[Tensor, Edges]:
        logits = [self.classify(self.class_tower(level)).flatten(2) for level in features]
        raw = [(self.regress(self.box_tower(level)) * self.scales[i]).flatten(2) for i, level in enumerate(features)]
        return torch.cat(logits, 2).float(), self.boundary(torch.cat(raw, 2)[..., None])


def _tower(channels: int, depth: int, group_norm: bool) -> nn.Sequential:
    layers: list[nn.Module] = []
    for _ in range(depth):
        convolution = nn.Conv2d(channels, channels, 3, padding=1, bias=not group_norm)
        nn.init.normal_(convolution.weight, std=0.01 if group_norm else math.sqrt(2 / (9 * channels)))
        layers += [convolution, nn.GroupNorm(channels // 8, channels) if group_norm else nn.Identity(), nn.ReLU(True)]
    return nn.Sequential(*layers)
