"""The steps from slices to a network's input: crop, resize and mirror onto a canvas, stack three, and pad.

The MONAI transforms and the streaming reader both call these. They need no MONAI, whose import takes seconds.
"""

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

    Examples:
        >>> plan_canvas(np.ones((10, 5), bool), (1000, 500), spacing=(0.1, 0.1), pixel_mm=0.5).size
        (200, 100)
    """
    rows, columns = (np.flatnonzero(mask.any(axis=1 - axis)) for axis in (0, 1))
    start = np.floor((np.array([rows[0], columns[0]]) / mask.shape - MARGIN) * shape).clip(0).astype(int)
    end = np.ceil(((np.array([rows[-1], columns[-1]]) + 1) / mask.shape + MARGIN) * shape).clip(0, shape).astype(int)
    extent_mm = (end - start) * spacing
    fitted = np.rint(extent_mm / max(pixel_mm or 0, *(extent_mm / size))).clip(1).astype(int)
    mirror = np.average(np.arange(mask.shape[1]), weights=mask.sum(axis=0)) > (columns[0] + columns[-1]) / 2
    return CanvasMap((*start.tolist(), *end.tolist()), tuple(fitted.tolist()), bool(mirror))


def draw_on_canvas(cropped: Tensor, canvas: CanvasMap) -> Tensor:
    """Resize, with antialiasing, and mirror ``(Z, Y, X)`` slices that are already cropped to ``canvas.window``.

    Examples:
        >>> import torch
        >>> draw_on_canvas(torch.ones(2, 100, 50), CanvasMap((0, 0, 100, 50), (20, 10))).shape
        torch.Size([2, 20, 10])
    """
    resized = F.interpolate(cropped[:, None], canvas.size, mode="bilinear", antialias=True)[:, 0]
    return resized.flip(-1) if canvas.mirror else resized


def pad_canvas(images: Tensor, value: float, size: tuple[int, int] | None = None) -> Tensor:
    """Pad below and to the right, up to ``size`` and on to a multiple of 32, the networks' coarsest stride.

    Examples:
        >>> import torch
        >>> pad_canvas(torch.ones(3, 40, 20), 0).shape
        torch.Size([3, 64, 32])
    """
    rows, columns = (-(-side // 32) * 32 for side in size or images.shape[-2:])
    return F.pad(images, (0, columns - images.shape[-1], 0, rows - images.shape[-2]), value=value)


def stack_gap(context_mm: float | None, slice_mm: float) -> int:
    """How many slices apart the channels of a stack are: the nearest to ``context_mm``, and at least one.

    None gives 0, which puts the same slice into all three.
    """
    return 0 if context_mm is None else max(round(context_mm / slice_mm), 1)


def stack_indices(centres: int | np.ndarray, count: int, gap: int = 1) -> np.ndarray:
    """``(..., 3)``: each centre between the slices ``gap`` before and after it. The ends of a volume repeat."""
    return (np.asarray(centres)[..., None] + np.array([-gap, 0, gap])).clip(0, count - 1)
