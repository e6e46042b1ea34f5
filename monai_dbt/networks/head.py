"""The head that all levels of a dense detector share."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from monai_dbt.networks.boundaries import Boundary, Edges

PRIOR = 0.01  # The lesion probability of every location before training.


class DenseHead(nn.Module):
    """Two towers of ``depth`` convolutions: one for the class and centerness, one for the box.

    Takes ``levels`` maps ``(B, channels, H_i, W_i)``. Returns float32 logits ``(B, 2, N)`` of class and centerness
    (``(B, 1, N)`` without centerness) and the ``Edges``, at the N locations of all levels.
    """

    def __init__(
        self,
        channels: int,
        boundary: Boundary,
        depth: int = 4,
        levels: int = 3,
        group_norm: bool = True,
        centerness: bool = True,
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
