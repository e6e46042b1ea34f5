"""The cross-attention adaptive feature pyramid network of CU-Net."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from monai_dbt.networks.bdpm import BDPM


class CAFPN(nn.Module):
    """Equations 1 and 2: ``O_i = W_i(sum_j softmax(Q_i^T K_j / sqrt(d)) V_j) + F_i``, with ``d = channels / 2``.

    Takes ``levels`` maps ``(B, channels, H_i, W_i)``, finest first. Attention runs at the size of the middle one; only
    its update is resized and added to each full-size map. With ``density``, a ``BDPM`` weights the maps that feed
    the queries. Returns maps of the input's shapes, and BDPM's density map or None.
    """

    def __init__(self, channels: int, levels: int = 3, density: bool = False):
        super().__init__()
        self.query, self.key, self.value = (
            nn.ModuleList(nn.Conv2d(channels, channels // 2, 1) for _ in range(levels)) for _ in range(3)
        )
        self.project = nn.ModuleList(nn.Conv2d(channels // 2, channels, 1) for _ in range(levels))
        self.bdpm = BDPM(channels, levels) if density else None
        for parameter in self.project.parameters():
            nn.init.zeros_(parameter)  # Start as the identity, so that random attention does not drown the features.

    def forward(self, features: Sequence[Tensor]) -> tuple[list[Tensor], Tensor | None]:
        middle = features[len(features) // 2]
        common = [_resized(level, middle) for level in features]
        weighted, density = self.bdpm(common) if self.bdpm else (common, None)
        queries = torch.cat([_tokens(query(level)) for query, level in zip(self.query, weighted, strict=True)], 2)
        attended = sum(
            F.scaled_dot_product_attention(queries, _tokens(key(level)), _tokens(value(level)))
            for key, value, level in zip(self.key, self.value, common, strict=True)
        )
        assert isinstance(attended, Tensor)
        updates = attended.reshape(middle.shape[0], len(features), *middle.shape[2:], -1).permute(1, 0, 4, 2, 3)
        outputs = [
            level + _resized(project(updates[i]), level)
            for i, (project, level) in enumerate(zip(self.project, features, strict=True))
        ]
        return outputs, density


def _tokens(level: Tensor) -> Tensor:
    """``(B, C, H, W)`` as ``(B, 1, H * W, C)``, the layout that fused attention takes."""
    return level.flatten(2).transpose(1, 2)[:, None].contiguous()


def _resized(level: Tensor, like: Tensor) -> Tensor:
    """Halving averages blocks of 2 x 2."""
    return level if level is like else F.interpolate(level, like.shape[2:], mode="bilinear")
