"""The necks between backbone and head: the feature pyramid, and CU-Net's CA-FPN and BDPM."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class BDPM(nn.Module):
    """The breast density perceptual module, equation 3: ``R_i = W_i(D(F_1, ..., F_n)) * F_i + F_i``.

    Takes ``levels`` maps of one size, ``(B, channels, H, W)``. Returns the weighted maps and the density ``D``,
    ``(B, 1, H, W)`` in 0..1, which is trained towards ``monai_dbt.transforms.DensityMap``.

    Examples:
        >>> weighted, density = BDPM(8)([torch.zeros(1, 8, 4, 2)] * 3)
        >>> density.shape
        torch.Size([1, 1, 4, 2])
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
        return self.weighted(features, density), density

    def weighted(self, features: Sequence[Tensor], density: Tensor) -> list[Tensor]:
        """Maps of any size, weighted by a density map."""
        pairs = zip(self.weigh, features, strict=True)
        return [weigh(_resized(density, level)) * level + level for weigh, level in pairs]


class CAFPN(nn.Module):
    """The cross-attention pyramid, equations 1 and 2: ``O_i = W_i(sum_j softmax(Q_i^T K_j / sqrt(d)) V_j) + F_i``.

    Takes ``levels`` maps ``(B, channels, H_i, W_i)``, finest first. Attention runs at the size of the middle one; only
    its update is resized and added to each full-size map. Returns maps of the input's shapes, and BDPM's density
    map or None.

    Args:
        channels: of every map. Queries, keys and values have half as many, ``d``.
        density: a ``BDPM`` weights the maps that feed the queries.
        sigma: weight attention by a Gaussian of the distance between query and key, this many cells of the middle
            map wide. Without it attention knows no positions, as in the paper.
        density_on_maps: BDPM also weights the ``F_i`` that the update is added to, and so what reaches the head.
        zero_start: ``W_i`` starts at zero, so the module starts as the identity. Otherwise it starts at random.

    Examples:
        >>> maps, _ = CAFPN(8, sigma=2.0)([torch.zeros(1, 8, side, side) for side in (8, 4, 2)])
        >>> [level.shape[-1] for level in maps]
        [8, 4, 2]
    """

    def __init__(
        self,
        channels: int,
        levels: int = 3,
        density: bool = False,
        sigma: float | None = None,
        density_on_maps: bool = False,
        zero_start: bool = True,
    ):
        super().__init__()
        self.sigma, self.density_on_maps = sigma, density_on_maps
        self.query, self.key, self.value = (
            nn.ModuleList(nn.Conv2d(channels, channels // 2, 1) for _ in range(levels)) for _ in range(3)
        )
        self.project = nn.ModuleList(nn.Conv2d(channels // 2, channels, 1) for _ in range(levels))
        self.bdpm = BDPM(channels, levels) if density else None
        if zero_start:
            for parameter in self.project.parameters():
                nn.init.zeros_(parameter)

    def forward(self, features: Sequence[Tensor]) -> tuple[list[Tensor], Tensor | None]:
        middle = features[len(features) // 2]
        common = [_resized(level, middle) for level in features]
        weighted, density = self.bdpm(common) if self.bdpm else (common, None)
        if self.bdpm and self.density_on_maps and density is not None:
            features = self.bdpm.weighted(features, density)
        bias = None if self.sigma is None else _distance_bias(middle, self.sigma).repeat(len(features), 1)
        queries = torch.cat([_tokens(query(level)) for query, level in zip(self.query, weighted, strict=True)], 2)
        attended = sum(
            F.scaled_dot_product_attention(queries, _tokens(key(level)), _tokens(value(level)), bias)
            for key, value, level in zip(self.key, self.value, common, strict=True)
        )
        assert isinstance(attended, Tensor)
        updates = attended.reshape(middle.shape[0], len(features), *middle.shape[2:], -1).permute(1, 0, 4, 2, 3)
        outputs = [
            level + _resized(project(updates[i]), level)
            for i, (project, level) in enumerate(zip(self.project, features, strict=True))
        ]
        return outputs, density


def _distance_bias(level: Tensor, sigma: float) -> Tensor:
    """``(H * W, H * W)``: the logarithm of a Gaussian of the distance between any two cells."""
    places = (torch.arange(side, device=level.device).float() for side in level.shape[2:])
    rows, columns = (-0.5 * ((each[:, None] - each) / sigma) ** 2 for each in places)
    return (rows[:, None, :, None] + columns[None, :, None, :]).flatten(2).flatten(0, 1).to(level.dtype)


def _tokens(level: Tensor) -> Tensor:
    """``(B, C, H, W)`` as ``(B, 1, H * W, C)``, the layout that fused attention takes."""
    return level.flatten(2).transpose(1, 2)[:, None].contiguous()


def _resized(level: Tensor, like: Tensor) -> Tensor:
    """Halving averages blocks of 2 x 2."""
    return level if level is like else F.interpolate(level, like.shape[2:], mode="bilinear")


class FeaturePyramid(nn.Module):
    """Brings backbone maps, finest first, to ``channels`` channels and lets the levels inform each other.

    With ``top_down`` alone it is the ordinary FPN, and with ``attention`` alone the neck of CU-Net's paper. Returns
    the maps, and the density map if ``attention`` has a BDPM.

    Examples:
        >>> maps, _ = FeaturePyramid([4, 6], 8)([torch.zeros(1, 4, 8, 8), torch.zeros(1, 6, 4, 4)])
        >>> [level.shape[1] for level in maps]
        [8, 8]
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
