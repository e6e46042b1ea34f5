"""Why a network made a mark: Grad-CAM (section 4.5), the density map and the edges' distributions."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from torch import Tensor

from monai_dbt.core.boxes import boxes_from_table
from monai_dbt.core.results import Explanation
from monai_dbt.data.preparation import PreparedVolume
from monai_dbt.detectors.slicewise.plan import SlicePass, network_input
from monai_dbt.losses.functional import boxes_around, paired_iou
from monai_dbt.losses.modules import DenseOutput
from monai_dbt.networks.dense import DenseDetector, DetectionNetwork


def explain_mark(
    network: torch.nn.Module, volume: PreparedVolume, mark: Mapping[str, Any] | pd.Series
) -> Explanation | None:
    """Explain the candidate that best combines score and overlap with a mark, on the mark's slice."""
    if not isinstance(network, DetectionNetwork):
        return None
    stored, canvas, device = int(mark["slice"]), volume.canvas, next(network.parameters()).device
    box = torch.from_numpy(canvas.to_canvas(boxes_from_table(pd.DataFrame([dict(mark)])))).to(device)
    image = network_input(volume, [SlicePass(volume.order.index(stored))]).to(device)

    with torch.no_grad():
        features = network.eval().backbone(image)
    with torch.enable_grad():
        levels, density = network.pyramid([level.requires_grad_() for level in features])
        candidates = network.candidates(levels)[0].T
        chosen = int((paired_iou(candidates[:, :4], box) * candidates[:, 4]).argmax())
        heat = grad_cam(candidates[chosen, 4], features, elementwise=True)

    def as_stored(coarse: Tensor) -> np.ndarray:
        fine = F.interpolate(coarse.detach(), image.shape[2:], mode="bilinear")[
            0, 0, : canvas.size[0], : canvas.size[1]
        ]
        return (fine.flip(1) if canvas.mirror else fine).cpu().numpy()

    edges: tuple[np.ndarray, np.ndarray] | tuple[None, None] = (None, None)
    if isinstance(network, DenseDetector):
        with torch.no_grad():
            edges = _edge_distributions(network.predictions(levels), chosen, volume)
    return Explanation(stored, canvas.window, as_stored(heat), None if density is None else as_stored(density), *edges)


def grad_cam(score: Tensor, features: list[Tensor], elementwise: bool = False) -> Tensor:
    """``ReLU(sum over levels and channels of mean gradient * map)`` at the finest level's size, scaled to 0..1.

    ``features`` are ``(1, C, H, W)`` maps that the scalar ``score`` was computed from, finest first. The mean
    gradient lights every region that resembles the mark; ``elementwise`` keeps each position's own gradient, and so
    shows what this mark rests on.

    Examples:
        >>> maps = torch.eye(2).reshape(1, 1, 2, 2).requires_grad_()
        >>> grad_cam(maps.sum(), [maps])[0, 0].tolist()
        [[1.0, 0.0], [0.0, 1.0]]
    """
    heat = torch.zeros_like(features[0][:, :1])
    for level, gradient in zip(features, torch.autograd.grad(score, features, materialize_grads=True), strict=True):
        weights = gradient if elementwise else gradient.mean((2, 3), keepdim=True)
        weighted = (weights * level.detach()).sum(1, keepdim=True)
        heat += F.interpolate(weighted * level[0, 0].numel(), heat.shape[2:], mode="bilinear")
    return heat.relu() / heat.max().clamp(min=1e-12)


def _edge_distributions(
    output: DenseOutput, chosen: int, volume: PreparedVolume
) -> tuple[np.ndarray, np.ndarray] | tuple[None, None]:
    if output.edge_logits is None:
        return None, None
    probabilities = output.edge_logits[0, chosen].softmax(-1).cpu().numpy()
    centre, stride = output.locations.centres[chosen].cpu(), output.locations.strides[chosen].cpu()
    distances = torch.arange(probabilities.shape[1])[:, None].expand(-1, 4) * output.bin_strides * stride
    positions = volume.canvas.to_stored(boxes_around(centre, distances).numpy()).T
    return positions, probabilities[[0, 3, 2, 1]] if volume.canvas.mirror else probabilities
