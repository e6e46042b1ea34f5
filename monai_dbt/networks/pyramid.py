"""The neck between backbone and head."""

from collections.abc import Sequence

import torch.nn.functional as F
from torch import Tensor, nn

from monai_dbt.networks.cafpn import CAFPN


class FeaturePyramid(nn.Module):
    """Brings backbone maps, finest first, to ``channels`` channels and lets the levels inform each other.

    With ``top_down`` alone it is the ordinary FPN, and with ``attention`` alone the neck of CU-Net's paper. Returns
    the maps, and the density map if ``attention`` has a BDPM.
    """

    def __init__(
        self, in_channels: Sequence[int], channels: int, top_down: bool = True, attention: CAFPN | None = None
    ):
        super().__init__()
        self.lateral = nn.ModuleList(nn.Conv2d(each, channels, 1) for each in in_channels)
        self.smooth = nn.ModuleList(
            nn.Conv2d(channels, channels, 3, padding=1) if top_down else nn.Identity() for _ in in_channels
        )
        self.top_down, self.attention = top_down, attention

    def forward(self, features: Sequence[Tensor]) -> tuple[list[Tensor], Tensor | None]:
        levels = [lateral(level) for lateral, level in zip(self.lateral, features, strict=True)]
        if self.top_down:
            for i in reversed(range(len(levels) - 1)):
                levels[i] = levels[i] + F.interpolate(levels[i + 1], levels[i].shape[2:], mode="nearest")
        levels = [smooth(level) for smooth, level in zip(self.smooth, levels, strict=True)]
        return self.attention(levels) if self.attention else (levels, None)
