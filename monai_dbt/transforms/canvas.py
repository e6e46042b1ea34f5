"""Crops, resizes and mirrors slices onto a network's canvas."""

import numpy as np
import torch.nn.functional as F
from torch import Tensor

from monai_dbt.core.boxes import CanvasMap

MARGIN = 0.02  # Kept around the breast, as a share of the image's side.


def plan_canvas(
    mask: np.ndarray,
    shape: tuple[int, int],
    size: tuple[int, int] = (1000, 500),
    spacing: tuple[float, float] = (1.0, 1.0),
    pixel_mm: float | None = None,
) -> CanvasMap:
    """The map that crops an image of ``shape`` to the breast, makes its pixels square and puts the chest wall left.

    The breast gets pixels of ``pixel_mm`` if that fits within ``size`` (rows, columns); otherwise it is scaled to fit.
    ``mask`` may be coarser than the image. ``spacing`` is the image's (row, column) spacing in mm.
    """
    rows, columns = (np.flatnonzero(mask.any(axis=1 - axis)) for axis in (0, 1))
    start = np.floor((np.array([rows[0], columns[0]]) / mask.shape - MARGIN) * shape).clip(0).astype(int)
    end = np.ceil(((np.array([rows[-1], columns[-1]]) + 1) / mask.shape + MARGIN) * shape).clip(0, shape).astype(int)
    extent_mm = (end - start) * spacing
    fitted = np.rint(extent_mm / max(pixel_mm or 0, *(extent_mm / size))).clip(1).astype(int)
    mirror = np.average(np.arange(mask.shape[1]), weights=mask.sum(axis=0)) > (columns[0] + columns[-1]) / 2
    return CanvasMap((*start.tolist(), *end.tolist()), tuple(fitted.tolist()), bool(mirror))


def draw_on_canvas(cropped: Tensor, canvas: CanvasMap) -> Tensor:
    """Resize, with antialiasing, and mirror ``(Z, Y, X)`` slices that are already cropped to ``canvas.window``."""
    resized = F.interpolate(cropped[:, None], canvas.size, mode="bilinear", antialias=True)[:, 0]
    return resized.flip(-1) if canvas.mirror else resized


def pad_canvas(images: Tensor, value: float, size: tuple[int, int] | None = None) -> Tensor:
    """Pad below and to the right, up to ``size`` and on to a multiple of 32, the networks' coarsest stride."""
    rows, columns = (-(-side // 32) * 32 for side in size or images.shape[-2:])
    return F.pad(images, (0, columns - images.shape[-1], 0, rows - images.shape[-2]), value=value)
