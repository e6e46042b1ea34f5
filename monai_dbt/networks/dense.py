"""The anchor-free detector behind CU-Net, FCOS and GFL."""

from collections.abc import Mapping, Sequence

from torch import Tensor

from monai_dbt.losses.assignment import pyramid_locations
from monai_dbt.losses.detection import CUNetLoss, DenseOutput, GFLLoss
from monai_dbt.losses.overlap import boxes_around
from monai_dbt.networks.backbone import Backbone
from monai_dbt.networks.base import DetectionNetwork, pack_candidates
from monai_dbt.networks.head import DenseHead
from monai_dbt.networks.pyramid import FeaturePyramid
from monai_dbt.networks.spec import STRIDES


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
