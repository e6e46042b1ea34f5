"""The contract that every network keeps, and the anchor-free detector behind CU-Net, FCOS and GFL."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from monai_dbt.core.errors import InputError
from monai_dbt.losses.assignment import pyramid_locations
from monai_dbt.losses.functional import boxes_around
from monai_dbt.losses.modules import CUNetLoss, DenseOutput
from monai_dbt.networks.spec import STRIDES


class DetectionNetwork(nn.Module, ABC):
    """A backbone, a neck, and a head that turns the neck's maps into candidates.

    Args:
        backbone: takes ``(B, 3, H, W)`` images to maps at strides 8, 16 and 32.
        neck: takes those maps to three maps of the same sizes. It may return them as a pair with a density map.

    Examples:
        >>> from monai_dbt.networks import build_network
        >>> network = build_network(backbone="lcnet_035", channels=16, weights="random")
        >>> isinstance(network, DetectionNetwork), network(torch.zeros(1, 3, 64, 64)).shape
        (True, torch.Size([1, 9, 84]))
    """

    def __init__(self, backbone: nn.Module, neck: nn.Module):
        super().__init__()
        self.backbone, self.neck = backbone, neck

    def forward(self, images: Tensor) -> Tensor:
        """``(B, 3, H, W)`` normalised slices, with sides that are multiples of 32, to float32 ``(B, 9, N)``.

        The nine rows are the box (row0, col0, row1, col1), the score in 0..1, and the standard deviation of the top,
        left, bottom and right edge (0 if the network has none). All are in pixels of the input, in either mode.
        """
        return self.candidates(self.pyramid(self.backbone(images))[0])

    def pyramid(self, features: Sequence[Tensor]) -> tuple[Sequence[Tensor], Tensor | None]:
        """The neck's maps for the backbone's, and its density map or None."""
        given = self.neck(features)
        return (given, None) if isinstance(given[0], Tensor) else given

    @abstractmethod
    def candidates(self, levels: Sequence[Tensor]) -> Tensor:
        """The output of ``forward``, from the neck's maps."""

    @abstractmethod
    def loss(self, batch: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Named, weighted terms for a batch from ``monai_dbt.data.collate_slices``."""


class DenseDetector(DetectionNetwork):
    """A detector with one candidate at each location, scored by the geometric mean of class and centerness.

    Args:
        head: takes the neck's maps to logits and edges, as ``DenseHead`` does.
        criterion: the loss that ``loss`` applies, such as ``CUNetLoss()``.

    Examples:
        >>> from monai_dbt import losses, networks
        >>> backbone = networks.Backbone("lcnet_035", weights="random")
        >>> neck, head = networks.FeaturePyramid(backbone.channels, 16), networks.DenseHead(16, networks.UBM())
        >>> DenseDetector(backbone, neck, head, losses.CUNetLoss())(torch.zeros(1, 3, 64, 64)).shape
        torch.Size([1, 9, 84])
    """

    def __init__(self, backbone: nn.Module, neck: nn.Module, head: nn.Module, criterion: nn.Module):
        super().__init__(backbone, neck)
        self.head: Any = head
        self.criterion = criterion

    def candidates(self, levels: Sequence[Tensor]) -> Tensor:
        return dense_candidates(self.predictions(levels))

    def dense_output(self, images: Tensor) -> DenseOutput:
        """What the losses take, for ``(B, 3, H, W)`` images."""
        return self.predictions(*self.pyramid(self.backbone(images)))

    def predictions(self, levels: Sequence[Tensor], density: Tensor | None = None) -> DenseOutput:
        """What the head makes of the neck's output, before it is turned into boxes."""
        logits, edges = self.head(levels)
        locations = pyramid_locations(levels, STRIDES)
        return DenseOutput(
            locations,
            class_logits=logits[:, 0],
            centerness_logits=(*logits.unbind(1), None)[1],  # A test of the shape could not be traced.
            distances=edges.distances * locations.strides[:, None],
            edge_logits=edges.logits,
            bin_strides=1.0 if edges.logits is None else self.head.boundary.bin_strides,
            density=None if density is None else density.float(),
        )

    def loss(self, batch: Mapping[str, Tensor]) -> dict[str, Tensor]:
        return self.criterion(self.dense_output(batch["image"]), batch["boxes"], batch["labels"], batch.get("density"))


class DenseAdapter(nn.Module):
    """Gives ``forward`` and ``loss`` of a ``DetectionNetwork`` to a module whose ``forward`` returns a ``DenseOutput``.

    Training does this by itself for a ``network_def`` that has no ``loss`` method.

    Examples:
        >>> from monai_dbt.networks import build_network
        >>> network = build_network(backbone="lcnet_035", channels=16, weights="random")
        >>> class Mine(nn.Module):
        ...     forward = staticmethod(network.dense_output)
        >>> DenseAdapter(Mine())(torch.zeros(1, 3, 64, 64)).shape
        torch.Size([1, 9, 84])
    """

    def __init__(self, body: nn.Module):
        super().__init__()
        self.body, self.criterion = body, CUNetLoss()

    def forward(self, images: Tensor) -> Tensor:
        return dense_candidates(self.dense_output(images))

    def dense_output(self, images: Tensor) -> DenseOutput:
        """What the module returns."""
        if not isinstance(output := self.body(images), DenseOutput):
            raise InputError(
                f"{type(self.body).__name__} returns {type(output).__name__}. A network either returns a "
                "losses.DenseOutput, or returns candidates and has a loss method, as a DetectionNetwork does."
            )
        return output

    def loss(self, batch: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Named, weighted terms for a batch."""
        return self.criterion(self.dense_output(batch["image"]), batch["boxes"], batch["labels"], batch.get("density"))


def dense_candidates(output: DenseOutput) -> Tensor:
    """The ``(B, 9, N)`` candidates of ``DetectionNetwork.forward``."""
    (centres, strides, _), scores, spreads = output.locations, output.class_logits.sigmoid(), None
    if output.centerness_logits is not None:
        scores = (scores * output.centerness_logits.sigmoid()).clamp(min=1e-12).sqrt()
    if output.edge_logits is not None:
        bins, shares = torch.arange(output.edge_logits.shape[-1], device=scores.device), output.edge_logits.softmax(-1)
        variances = (shares * (bins - (shares * bins).sum(-1, keepdim=True)) ** 2).sum(-1)
        spreads = variances.detach().sqrt() * output.bin_strides * strides[:, None]
    return pack_candidates(boxes_around(centres, output.distances), scores, spreads)


def pack_candidates(boxes: Tensor, scores: Tensor, spreads: Tensor | None = None) -> Tensor:
    """``(B, N, 4)`` boxes, ``(B, N)`` scores and ``(B, N, 4)`` spreads as the output of ``forward``."""
    spreads = torch.zeros_like(boxes) if spreads is None else spreads
    return torch.cat([boxes, scores[..., None], spreads], -1).transpose(1, 2)
