"""The losses of a dense detector as named, weighted terms. Their sum is what is minimised."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor
from torchvision.ops import sigmoid_focal_loss

from monai_dbt.losses.assignment import Locations, Targets, assign_atss, assign_fcos
from monai_dbt.losses.functional import (
    boxes_around,
    centerness,
    density_loss,
    distribution_loss,
    paired_iou,
    quality_focal_loss,
)


class DenseOutput(NamedTuple):
    """A dense detector's float32 predictions at N locations."""

    locations: Locations
    class_logits: Tensor  #: (B, N)
    centerness_logits: Tensor | None  #: (B, N)
    distances: Tensor  #: (B, N, 4) pixels to the top, left, bottom and right edge
    edge_logits: Tensor | None = None  #: (B, N, 4, k) of the edges' distributions
    bin_strides: float = 1.0  #: the step between two bins, in strides
    density: Tensor | None = None  #: (B, 1, h, w)


@dataclass(frozen=True)
class CUNetLoss:
    """Equation 8. Without edge distributions and a density map it is the loss of FCOS.

    Terms are divided by the number of positive locations (at least 1), over all processes. The box term is weighted
    by centerness, as in FCOS. The density term is a mean over pixels, so that it stays bounded on a normal batch.
    """

    classification: float = 1.0
    centerness: float = 1.0
    distribution: float = 0.25
    box: float = 1.0
    density: float = 0.1
    centre_radius: float | None = None

    def __call__(
        self, output: DenseOutput, boxes: Tensor, labels: Tensor, density: Tensor | None = None
    ) -> dict[str, Tensor]:
        assert output.centerness_logits is not None, "FCOS's loss needs a centerness branch"
        targets = assign_fcos(output.locations, boxes, labels, self.centre_radius)
        positive, central = targets.positive.float(), centerness(targets.distances)
        focal = sigmoid_focal_loss(output.class_logits, positive, alpha=0.25, gamma=2)
        off_centre = F.binary_cross_entropy_with_logits(output.centerness_logits, central, reduction="none")
        terms = {
            "classification": self.classification * (focal * targets.counted).sum() / _total(positive),
            "centerness": self.centerness * _mean(off_centre, positive),
            "box": self.box * _mean(-_iou(output, targets).clamp(min=1e-6).log(), central * positive, least=1e-6),
        }
        if output.edge_logits is not None:
            terms["distribution"] = self.distribution * _mean(_edge_loss(output, targets), positive)
        if output.density is not None:
            assert density is not None, "a network with BDPM needs the batch's density maps: add DensityMapd"
            terms["density"] = self.density * density_loss(output.density, density)
        return terms


@dataclass(frozen=True)
class GFLLoss:
    """Generalized focal loss: ATSS targets, IoU as the class target, GIoU and the distribution term."""

    box: float = 2.0
    distribution: float = 0.25

    def __call__(
        self, output: DenseOutput, boxes: Tensor, labels: Tensor, density: Tensor | None = None
    ) -> dict[str, Tensor]:
        targets = assign_atss(output.locations, boxes, labels)
        positive = targets.positive.float()
        focal = quality_focal_loss(output.class_logits, _iou(output, targets).detach() * positive)
        weights = output.class_logits.detach().sigmoid() * positive
        return {
            "classification": (focal * targets.counted).sum() / _total(positive),
            "box": self.box * _mean(1 - _iou(output, targets, generalised=True), weights),
            "distribution": self.distribution * _mean(_edge_loss(output, targets), weights),
        }


def _iou(output: DenseOutput, targets: Targets, generalised: bool = False) -> Tensor:
    centres = output.locations.centres
    return paired_iou(boxes_around(centres, output.distances), boxes_around(centres, targets.distances), generalised)


def _edge_loss(output: DenseOutput, targets: Targets) -> Tensor:
    assert output.edge_logits is not None, "the distribution term needs edge distributions"
    bins = targets.distances / (output.locations.strides[:, None] * output.bin_strides)
    return distribution_loss(output.edge_logits, bins).mean(-1)


def _mean(values: Tensor, weights: Tensor, least: float = 1.0) -> Tensor:
    return (values * weights).sum() / _total(weights, least)


def _total(weights: Tensor, least: float = 1.0) -> Tensor:
    """The sum over all processes, at least ``least``, divided among them because their gradients are averaged."""
    total = weights.detach().sum()
    if not (dist.is_available() and dist.is_initialized()):
        return total.clamp(min=least)
    dist.all_reduce(total)
    return torch.clamp(total, min=least) / dist.get_world_size()
