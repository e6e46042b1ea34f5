"""From an opened file to the slices that a network sees: window, breast mask, canvas."""

from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np
import torch
from pydantic import Field

from monai_dbt.core.canvas import CanvasMap
from monai_dbt.core.settings import Settings
from monai_dbt.core.volume import Volume
from monai_dbt.io.source import VolumeSource
from monai_dbt.transforms.breast import Tissue, measure_tissue, segment_breast
from monai_dbt.transforms.canvas import draw_on_canvas, plan_canvas
from monai_dbt.transforms.stacking import stack_indices

_Side = Annotated[int, Field(ge=32, le=4096)]
_SURVEY_SLICES = 5  # The breast's outline and brightness are measured on this many slices,
_SURVEY_SIDE = 256  # thinned to about this many pixels a side.


class Preparation(Settings):
    """How volumes are prepared. A model stores this, so inference cannot drift from training."""

    size: tuple[_Side, _Side] = (1000, 500)  #: the most rows and columns of the canvas
    pixel_mm: float | None = Field(None, gt=0)  #: of the canvas; None scales each breast to fill ``size``
    context_mm: float = Field(0.0, ge=0)  #: from a slice to the two stacked with it; 0 takes its neighbours


@dataclass(frozen=True, eq=False)
class PreparedVolume:
    """``image`` is ``(Z, rows, columns)`` float16 in 0..1 on the canvas; ``image[i]`` is stored slice ``order[i]``."""

    image: np.ndarray
    canvas: CanvasMap
    tissue: Tissue
    shape: tuple[int, int, int]  #: as stored
    spacing: tuple[float, float, float]  #: as stored, in mm
    order: list[int]
    gap: int  #: slices between the channels of a stack

    def stacks(self, centres: int | np.ndarray) -> torch.Tensor:
        """``(..., 3, rows, columns)`` float32 in 0..1. Only those slices are read."""
        return torch.from_numpy(np.asarray(self.image[stack_indices(centres, len(self.image), self.gap)])).float()


def prepare_volume(source: VolumeSource, preparation: Preparation, around: int | None = None) -> PreparedVolume:
    """Prepare a volume a few slices at a time, so that memory does not depend on its stored size.

    With ``around``, only the stack around that stored slice is decoded, and the other slices stay black.
    """
    count, rows, columns = source.shape
    order, positions = np.array(source.order), np.argsort(source.order)
    survey = _survey(source)
    mask = segment_breast(survey)
    canvas = plan_canvas(mask, (rows, columns), preparation.size, source.spacing[1:], preparation.pixel_mm)
    gap = max(round(preparation.context_mm / source.spacing[0]), 1)

    image, done = np.zeros((count, *canvas.size), np.float16), 0
    if around is None:
        for part in source.chunks():
            image[positions[done : done + len(part.array)]] = _on_canvas(part, canvas)
            done += len(part.array)
    else:
        stack = np.unique(stack_indices(positions[around], count, gap))
        image[stack] = _on_canvas(source.read(order[stack]), canvas)
    return PreparedVolume(image, canvas, measure_tissue(survey, mask), source.shape, source.spacing, source.order, gap)


def _survey(source: VolumeSource) -> np.ndarray:
    """A few evenly spread slices, windowed and thinned."""
    count, rows, columns = source.shape
    chosen = np.unique(((np.arange(_SURVEY_SLICES) + 0.5) / _SURVEY_SLICES * count).astype(int))
    step = min(max(max(rows, columns) // _SURVEY_SIDE, 1), rows, columns)
    return source.read(np.array(source.order)[chosen]).windowed()[:, step // 2 :: step, step // 2 :: step].copy()


def _on_canvas(part: Volume, canvas: CanvasMap) -> np.ndarray:
    row0, col0, row1, col1 = canvas.window
    if all(window.limits for window in part.windows):
        cropped = replace(part, array=part.array[:, row0:row1, col0:col1]).windowed()
    else:  # The window is the range of the whole image, so it comes before the crop.
        cropped = part.windowed()[:, row0:row1, col0:col1]
    return draw_on_canvas(torch.from_numpy(cropped), canvas).half().numpy()
