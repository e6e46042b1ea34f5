"""The losses of a dense detector, as modules that return named, weighted terms."""

from collections.abc import Mapping
from typing import NamedTuple

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor, nn
from torchvision.ops import sigmoid_focal_loss

from monai_dbt.core.boxes import LESION
from monai_dbt.core.errors import InputError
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
    """A dense detector's float32 predictions at N locations, which is what the losses take.

    Examples:
        >>> from monai_dbt.networks import build_network
        >>> network = build_network(backbone="lcnet_035", channels=16, weights="random")
        >>> network.dense_output(torch.zeros(1, 3, 64, 64)).distances.shape
        torch.Size([1, 84, 4])
    """

    locations: Locations
    class_logits: Tensor  #: (B, N)
    centerness_logits: Tensor | None  #: (B, N)
    distances: Tensor  #: (B, N, 4) pixels to the top, left, bottom and right edge
    edge_logits: Tensor | None = None  #: (B, N, 4, k) of the edges' distributions
    bin_strides: float = 1.0  #: the step between two bins, in strides
    density: Tensor | None = None  #: (B, 1, h, w)


class LossTerms(dict[str, Tensor]):
    """A loss by its named, weighted terms. Each term is already a mean over the batch.

    Examples:
        >>> LossTerms(box=torch.tensor(1.0), density=torch.tensor(0.5)).mean()
        tensor(1.5000)
    """

    def mean(self) -> Tensor:
        """The loss of the batch, which is the sum of the terms. MONAI's trainers call this on whatever a loss gives."""
        return torch.stack(list(self.values())).sum()


class CUNetLoss(nn.Module):
    """CU-Net's loss (equation 8). Without edge distributions and a density map it is the loss of FCOS.

    Terms are divided by the number of positive locations (at least 1), over all processes. The box term is weighted
    by centerness, as in FCOS.
    To add a term, derive from this class and add an entry to what ``super().forward`` returns.

    Args:
        classification: the weight of the focal loss.
        centerness: the weight of the centerness term.
        distribution: the weight of the term on the edges' distributions.
        box: the weight of the IoU loss.
        density: the weight of BDPM's density term.
        centre_radius: only locations within this many strides of a lesion's centre are positive. None takes all
            locations inside its box.
        density_per_positive: sum the density term over its map and divide by the positives, as equation 8 does, but
            by at least one for each image. Otherwise it is a mean over the map, which is many times smaller.

    Examples:
        >>> from monai_dbt.networks import build_network
        >>> network = build_network(backbone="lcnet_035", channels=16, weights="random")
        >>> output = network.dense_output(torch.zeros(1, 3, 64, 64))
        >>> batch = {"boxes": torch.tensor([[[8.0, 8, 40, 40]]]), "density": torch.zeros(1, 1, 64, 64)}
        >>> terms = CUNetLoss(density=1.0)(output, batch)
        >>> list(terms)
        ['classification', 'centerness', 'box', 'distribution', 'density']
        >>> terms.mean().backward()
    """

    def __init__(
        self,
        classification: float = 1.0,
        centerness: float = 1.0,
        distribution: float = 0.25,
        box: float = 1.0,
        density: float = 0.1,
        centre_radius: float | None = None,
        density_per_positive: bool = False,
    ):
        super().__init__()
        self.classification, self.centerness, self.distribution = classification, centerness, distribution
        self.box, self.density, self.centre_radius = box, density, centre_radius
        self.density_per_positive = density_per_positive

    def forward(
        self,
        output: DenseOutput,
        boxes: Tensor | Mapping[str, Tensor],
        labels: Tensor | None = None,
        density: Tensor | None = None,
    ) -> LossTerms:
        """The terms for ``(B, M, 4)`` boxes, ``(B, M)`` labels and ``(B, 1, H, W)`` density maps.

        In place of these three, ``boxes`` may be a batch that holds them. Any label from 0 is a lesion.
        """
        boxes, labels, density = _truth(boxes, labels, density)
        if output.centerness_logits is None:
            raise InputError("CUNetLoss needs a head with centerness. For a head without, use GFLLoss.")
        targets = assign_fcos(output.locations, boxes, labels, self.centre_radius)
        positive, central = targets.positive.float(), centerness(targets.distances)
        focal = sigmoid_focal_loss(output.class_logits, positive, alpha=0.25, gamma=2)
        off_centre = F.binary_cross_entropy_with_logits(output.centerness_logits, central, reduction="none")
        terms = LossTerms(
            classification=self.classification * (focal * targets.counted).sum() / _total(positive),
            centerness=self.centerness * _mean(off_centre, positive),
            box=self.box * _mean(-_iou(output, targets).clamp(min=1e-6).log(), central * positive, least=1e-6),
        )
        if output.edge_logits is not None:
            terms["distribution"] = self.distribution * _mean(_edge_loss(output, targets), positive)
        if output.density is not None:
            if density is None:
                raise InputError("A network with BDPM needs density maps in its batches. Add DensityMapd.")
            scale = (
                output.density.numel() / _total(positive).clamp(min=len(density)) if self.density_per_positive else 1
            )
            terms["density"] = self.density * scale * density_loss(output.density, density)
        return terms


class GFLLoss(nn.Module):
    """Generalized focal loss: ATSS targets, IoU as the class target, GIoU and the distribution term.

    Args:
        box: the weight of the GIoU loss.
        distribution: the weight of the term on the edges' distributions.

    Examples:
        >>> from monai_dbt.networks import build_network
        >>> network = build_network(architecture="gfl", backbone="lcnet_035", channels=16, weights="random")
        >>> list(GFLLoss()(network.dense_output(torch.zeros(1, 3, 64, 64)), torch.tensor([[[8.0, 8, 40, 40]]])))
        ['classification', 'box', 'distribution']
    """

    def __init__(self, box: float = 2.0, distribution: float = 0.25):
        super().__init__()
        self.box, self.distribution = box, distribution

    def forward(
        self,
        output: DenseOutput,
        boxes: Tensor | Mapping[str, Tensor],
        labels: Tensor | None = None,
        density: Tensor | None = None,
    ) -> LossTerms:
        """The terms, for the arguments of ``CUNetLoss.forward``."""
        targets = assign_atss(output.locations, *_truth(boxes, labels, density)[:2])
        positive = targets.positive.float()
        focal = quality_focal_loss(output.class_logits, _iou(output, targets).detach() * positive)
        weights = output.class_logits.detach().sigmoid() * positive
        return LossTerms(
            classification=(focal * targets.counted).sum() / _total(positive),
            box=self.box * _mean(1 - _iou(output, targets, generalised=True), weights),
            distribution=self.distribution * _mean(_edge_loss(output, targets), weights),
        )


def _truth(
    boxes: Tensor | Mapping[str, Tensor], labels: Tensor | None, density: Tensor | None
) -> tuple[Tensor, Tensor, Tensor | None]:
    if isinstance(boxes, Mapping):
        labels, density, boxes = boxes.get("labels"), boxes.get("density"), boxes["boxes"]
    if boxes.ndim != 3 or not boxes.shape[1] or boxes.shape[2] != 4:
        raise InputError(f"A batch's boxes are (B, M, 4), as collate_slices makes them, not {tuple(boxes.shape)}.")
    own = (boxes[..., 2:] > boxes[..., :2]).all(-1) * LESION  # Boxes without an area only fill the batch up.
    return boxes, own if labels is None else torch.where(labels < 0, labels, own), density


def _iou(output: DenseOutput, targets: Targets, generalised: bool = False) -> Tensor:
    centres = output.locations.centres
    return paired_iou(boxes_around(centres, output.distances), boxes_around(centres, targets.distances), generalised)


def _edge_loss(output: DenseOutput, targets: Targets) -> Tensor:
    if output.edge_logits is None:
        raise InputError("The distribution term needs a head that predicts edge distributions, such as UBM.")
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
