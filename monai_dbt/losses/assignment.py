"""Which location of the feature pyramid answers for which lesion.

Both rules take ``(B, M, 4)`` boxes with ``(B, M)`` labels (see ``monai_dbt.core.boxes``) and keep every shape fixed,
so a GPU never waits for the host.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from monai_dbt.core.boxes import IGNORED, LESION
from monai_dbt.losses.functional import paired_iou


class Locations(NamedTuple):
    """The N locations of all levels, finest level first.

    Examples:
        >>> grid = pyramid_locations([torch.zeros(1, 1, 2, 2)], strides=[8])
        >>> grid.counts, grid.strides.tolist()
        ([4], [8.0, 8.0, 8.0, 8.0])
    """

    centres: Tensor  #: (N, 2) as (row, column) in image pixels
    strides: Tensor  #: (N,)
    counts: list[int]  #: how many each level has


class Targets(NamedTuple):
    """What each location should predict.

    Examples:
        >>> grid = pyramid_locations([torch.zeros(1, 1, 2, 2)], strides=[8])
        >>> boxes, labels = torch.tensor([[[0.0, 8, 8, 16]]]), torch.tensor([[1]])
        >>> assign_fcos(grid, boxes, labels).distances[0, 1].tolist()
        [4.0, 4.0, 4.0, 4.0]
    """

    positive: Tensor  #: (B, N) bool
    counted: Tensor  #: (B, N) bool: False where a location is neither lesion nor background
    distances: Tensor  #: (B, N, 4) pixels to the top, left, bottom and right edge; 1 at a location that is not positive


def pyramid_locations(levels: Sequence[Tensor], strides: Sequence[int]) -> Locations:
    """The centres of the cells of ``(B, C, H, W)`` feature maps.

    Args:
        levels: the maps, finest first.
        strides: the pixels from cell to cell in each.

    Examples:
        >>> pyramid_locations([torch.zeros(1, 1, 1, 2)], strides=[8]).centres.tolist()
        [[4.0, 4.0], [4.0, 12.0]]
    """
    centres = []
    for level, stride in zip(levels, strides, strict=True):
        rows, columns = (torch.arange(size, device=level.device, dtype=torch.float32) for size in level.shape[-2:])
        centres.append((torch.stack(torch.meshgrid(rows, columns, indexing="ij"), -1).reshape(-1, 2) + 0.5) * stride)
    each = [torch.full_like(points[:, 0], stride) for points, stride in zip(centres, strides, strict=True)]
    return Locations(torch.cat(centres), torch.cat(each), [points.shape[0] for points in centres])


def assign_fcos(locations: Locations, boxes: Tensor, labels: Tensor, centre_radius: float | None = None) -> Targets:
    """FCOS: a location inside a lesion, on the level where its farthest edge is 4 to 8 strides away.

    The finest level has no lower limit and the coarsest no upper one. With ``centre_radius``, only locations within
    that many strides of the lesion's centre are positive. Where lesions overlap, the smallest wins.

    Examples:
        >>> grid = pyramid_locations([torch.zeros(1, 1, 2, 2)], strides=[8])
        >>> boxes, labels = torch.tensor([[[0.0, 8, 8, 16]]]), torch.tensor([[1]])
        >>> assign_fcos(grid, boxes, labels).positive.tolist()
        [[False, True, False, False]]
    """
    distances, strides = _edge_distances(locations, boxes), locations.strides[:, None]
    reach = distances.amax(-1)
    chosen = distances.amin(-1) > 0
    chosen &= ((reach > 4 * strides) | (strides == strides[0])) & ((reach <= 8 * strides) | (strides == strides[-1]))
    if centre_radius is not None:
        chosen &= _centre_offsets(distances).abs().amax(-1) < centre_radius * strides
    areas = (boxes[..., 2:] - boxes[..., :2]).prod(-1)
    return _targets(locations, distances, labels, chosen, cost=areas[:, None].expand_as(chosen))


def assign_atss(locations: Locations, boxes: Tensor, labels: Tensor, top: int = 9) -> Targets:
    """ATSS: of the ``top`` nearest anchors per level (squares of 8 strides), those with IoU >= mean + deviation.

    Examples:
        >>> grid = pyramid_locations([torch.zeros(1, 1, 2, 2)], strides=[8])
        >>> boxes, labels = torch.tensor([[[0.0, 8, 8, 16]]]), torch.tensor([[1]])
        >>> assign_atss(grid, boxes, labels).positive.tolist()
        [[False, True, False, False]]
    """
    distances, half = _edge_distances(locations, boxes), 4 * locations.strides[:, None]
    anchors = torch.cat([locations.centres - half, locations.centres + half], -1)
    iou = paired_iou(anchors[:, None], boxes[:, None])
    nearest, start = [], 0
    for level in _centre_offsets(distances).norm(dim=-1).split(locations.counts, 1):
        nearest.append(level.topk(min(top, level.shape[1]), 1, largest=False).indices + start)
        start += level.shape[1]
    candidates = torch.cat(nearest, 1)
    deviation, mean = torch.std_mean(iou.gather(1, candidates), 1, keepdim=True)
    chosen = torch.zeros_like(iou, dtype=torch.bool).scatter(1, candidates, True)
    return _targets(locations, distances, labels, chosen & (iou >= mean + deviation) & (distances.amin(-1) > 0), -iou)


def _edge_distances(locations: Locations, boxes: Tensor) -> Tensor:
    """``(B, N, M, 4)``, negative outside a box."""
    centres = locations.centres[:, None]
    return torch.cat([centres - boxes[:, None, :, :2], boxes[:, None, :, 2:] - centres], -1)


def _centre_offsets(distances: Tensor) -> Tensor:
    return (distances[..., :2] - distances[..., 2:]) / 2


def _targets(locations: Locations, distances: Tensor, labels: Tensor, chosen: Tensor, cost: Tensor) -> Targets:
    # A lesion that falls between locations takes the nearest one of the finest level.
    nearest = _centre_offsets(distances[:, : locations.counts[0]]).norm(dim=-1).argmin(1, keepdim=True)
    chosen = chosen | torch.zeros_like(chosen).scatter(1, nearest, ~chosen.any(1, keepdim=True))
    chosen &= (labels == LESION)[:, None]
    positive, lesion = chosen.any(-1), cost.masked_fill(~chosen, math.inf).argmin(-1)
    own = distances.take_along_dim(lesion[..., None, None], 2)[:, :, 0].clamp(min=0.5)
    ignored = ((distances.amin(-1) > 0) & (labels == IGNORED)[:, None]).any(-1)
    return Targets(positive, positive | ~ignored, torch.where(positive[..., None], own, 1.0))
