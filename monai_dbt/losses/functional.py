"""Single terms of the detection losses, without reduction over locations, and the overlap of boxes."""

import torch
import torch.nn.functional as F
from torch import Tensor


def centerness(distances: Tensor) -> Tensor:
    """FCOS's target for ``(..., 4)`` edge distances: ``sqrt(min(t, b) / max(t, b) * min(l, r) / max(l, r))``.

    Examples:
        >>> centerness(torch.tensor([1.0, 2, 4, 2])).item()
        0.5
    """
    near, far = distances[..., :2], distances[..., 2:]
    return (torch.minimum(near, far) / torch.maximum(near, far)).prod(-1).sqrt()


def distribution_loss(logits: Tensor, target_bins: Tensor) -> Tensor:
    """Cross-entropy of ``(..., k)`` logits with a target that is shared between its two nearest bins.

    ``target_bins`` is ``(...)``, counted in bins from 0 and clamped to the last.

    Examples:
        >>> round(distribution_loss(torch.zeros(2), torch.tensor(0.5)).item(), 3)
        0.693
    """
    bins = torch.arange(logits.shape[-1], device=logits.device)
    share = (1 - (target_bins.clamp(0, logits.shape[-1] - 1)[..., None] - bins).abs()).clamp(min=0)
    return -(share * logits.log_softmax(-1)).sum(-1)


def quality_focal_loss(logits: Tensor, quality: Tensor) -> Tensor:
    """GFL's class loss: binary cross-entropy with a soft target, times ``(quality - probability) ** 2``.

    Examples:
        >>> quality_focal_loss(torch.zeros(1), torch.tensor([0.5])).item()
        0.0
    """
    return F.binary_cross_entropy_with_logits(logits, quality, reduction="none") * (quality - logits.sigmoid()) ** 2


def density_loss(predicted: Tensor, target: Tensor) -> Tensor:
    """The mean smooth L1 distance of ``(B, 1, h, w)`` density maps from targets of any finer size.

    Examples:
        >>> density_loss(torch.zeros(1, 1, 2, 2), torch.ones(1, 1, 32, 32)).item()
        0.5
    """
    return F.smooth_l1_loss(predicted, F.adaptive_avg_pool2d(target, (predicted.shape[-2], predicted.shape[-1])))


def paired_iou(first: Tensor, second: Tensor, generalised: bool = False) -> Tensor:
    """IoU of ``(..., 4)`` boxes. The generalised form subtracts the empty share of the box that encloses both."""
    shared = _area(torch.maximum(first[..., :2], second[..., :2]), torch.minimum(first[..., 2:], second[..., 2:]))
    union = (_area(first[..., :2], first[..., 2:]) + _area(second[..., :2], second[..., 2:]) - shared).clamp(min=1e-6)
    if not generalised:
        return shared / union
    hull = _area(torch.minimum(first[..., :2], second[..., :2]), torch.maximum(first[..., 2:], second[..., 2:]))
    return shared / union - (hull - union) / hull.clamp(min=1e-6)


def boxes_around(centres: Tensor, distances: Tensor) -> Tensor:
    """Boxes from ``(..., 2)`` points and their ``(..., 4)`` distances to the top, left, bottom and right edge."""
    return torch.cat([centres - distances[..., :2], centres + distances[..., 2:]], -1)


def _area(start: Tensor, end: Tensor) -> Tensor:
    sides = (end - start).clamp(min=0)
    return sides[..., 0] * sides[..., 1]
