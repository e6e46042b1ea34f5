"""The contract that every network keeps, and the anchor-free detector behind CU-Net, FCOS and GFL."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from monai_dbt.losses.assignment import pyramid_locations
from monai_dbt.losses.functional import boxes_around
from monai_dbt.losses.modules import CUNetLoss, DenseOutput, GFLLoss
from monai_dbt.networks.backbones import Backbone
from monai_dbt.networks.heads import DenseHead
from monai_dbt.networks.necks import FeaturePyramid
from monai_dbt.networks.spec import STRIDES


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


class DenseDetector(DetectionNetwork):
    """One candidate at each location. Its score is the geometric mean of class probability and centerness."""

    def __init__(self, backbone: Backbone, neck: FeaturePyramid, head: DenseHead, criterion: CUNetLoss | GFLLoss):
        super().__init__(backbone, neck)
        self.head, self.criterion = head, criterion

    def candidates(self, levels: Sequence[Tensor]) -> Tensor:
        logits, edges = self.head(levels)
        centres, strides, _ = pyramid_locations(levels, STRIDES)
        probabilities = logits.sigmoid()
        scores = (probabilities[:, 0] * probabilities[:, -1]).clamp(min=1e-12).sqrt()
        boxes = boxes_around(centres, edges.distances * strides[:, None])
        return pack_candidates(boxes, scores, edges.spreads * strides[:, None])

    def predictions(self, levels: Sequence[Tensor], density: Tensor | None = None) -> DenseOutput:
        """What the head makes of the neck's output, before it is turned into boxes."""
        logits, edges = self.head(levels)
        locations = pyramid_locations(levels, STRIDES)
        return DenseOutput(
            locations,
            class_logits=logits[:, 0],
            centerness_logits=logits[:, 1] if logits.shape[1] > 1 else None,
            distances=edges.distances * locations.strides[:, None],
            edge_logits=edges.logits,
            bin_strides=self.head.boundary.bin_strides,
            density=None if density is None else density.float(),
        )

    def loss(self, batch: Mapping[str, Tensor]) -> dict[str, Tensor]:
        output = self.predictions(*self.neck(self.backbone(batch["image"])))
        return self.criterion(output, batch["boxes"], batch["labels"], batch.get("density"))
