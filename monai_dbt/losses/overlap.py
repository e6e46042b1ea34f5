"""Differentiable overlap of boxes that broadcast against each other."""

import torch
from torch import Tensor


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
