"""The breast density perceptual module of CU-Net."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn


class BDPM(nn.Module):
    """Equation 3: ``R_i = W_i(D(F_1, ..., F_n)) * F_i + F_i``.

    Takes ``levels`` maps of one size, ``(B, channels, H, W)``. Returns the weighted maps and the density ``D``,
    ``(B, 1, H, W)`` in 0..1, which is trained towards ``monai_dbt.transforms.DensityMap``.
    """

    def __init__(self, channels: int, levels: int = 3):
        super().__init__()
        self.perceive = nn.Sequential(
            nn.Conv2d(levels * channels, channels // 2, 1),
            nn.ReLU(),
            nn.Conv2d(channels // 2, 1, 3, padding=1),
            nn.Sigmoid(),
        )
        self.weigh = nn.ModuleList(nn.Conv2d(1, channels, 1, bias=False) for _ in range(levels))

    def forward(self, features: Sequence[Tensor]) -> tuple[list[Tensor], Tensor]:
        density = self.perceive(torch.cat(list(features), 1))
        return [weigh(density) * level + level for weigh, level in zip(self.weigh, features, strict=True)], density
