"""The contract that every network keeps."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from monai_dbt.networks.backbone import Backbone
from monai_dbt.networks.pyramid import FeaturePyramid


class DetectionNetwork(nn.Module, ABC):
    """Backbone, neck, and a head that turns the pyramid into candidates."""

    def __init__(self, backbone: Backbone, neck: FeaturePyramid):
        super().__init__()
        self.backbone, self.neck = backbone, neck

    def forward(self, images: Tensor) -> Tensor:
        """``(B, 3, H, W)`` normalised slices, with sides that are multiples of 32, to float32 ``(B, 9, N)``.

        The nine rows are the box (row0, col0, row1, col1), the score in 0..1, and the standard deviation of the top,
        left, bottom and right edge (0 if the network has none). All are in pixels of the input, in either mode.
        """
        levels, _ = self.neck(self.backbone(images))
        return self.candidates(levels)

    @abstractmethod
    def candidates(self, levels: Sequence[Tensor]) -> Tensor:
        """The output of ``forward``, from the neck's maps."""

    @abstractmethod
    def loss(self, batch: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Named, weighted terms for a batch from ``monai_dbt.data.collate_slices``."""


def pack_candidates(boxes: Tensor, scores: Tensor, spreads: Tensor | None = None) -> Tensor:
    """``(B, N, 4)`` boxes, ``(B, N)`` scores and ``(B, N, 4)`` spreads as the output of ``forward``."""
    spreads = torch.zeros_like(boxes) if spreads is None else spreads
    return torch.cat([boxes, scores[..., None], spreads], -1).transpose(1, 2)
