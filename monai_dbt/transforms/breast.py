"""Where the breast is in windowed slices, and how bright."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage
from torch import Tensor

from monai_dbt.core.volume import foreign_level

_SURVEY_SLICES = 5  # The breast's outline and brightness are measured on this many slices,
_SURVEY_SIDE = 256  # thinned to about this many pixels a side.


class Tissue(NamedTuple):
    """The mean and the standard deviation of brightness inside the breast.

    Examples:
        >>> Tissue(mean=0.5, deviation=0.25).normalise(np.array([0.0, 1.0])).tolist()
        [-2.0, 2.0]
    """

    mean: float
    deviation: float

    def normalise[Image: (np.ndarray, Tensor)](self, image: Image) -> Image:
        """``(image - mean) / deviation``."""
        return (image - self.mean) / self.deviation


def survey_plan(shape: tuple[int, ...]) -> tuple[np.ndarray, slice]:
    """Where a volume of ``shape`` is measured: a few evenly spread slices, and a thinning of rows and columns."""
    count, rows, columns = shape
    step = min(max(max(rows, columns) // _SURVEY_SIDE, 1), rows, columns)
    return np.unique(((np.arange(_SURVEY_SLICES) + 0.5) / _SURVEY_SLICES * count).astype(int)), np.s_[step // 2 :: step]


def survey_breast(slices: np.ndarray, robust: bool = True) -> tuple[np.ndarray, Tissue]:
    """The breast's mask and its statistics, from ``(Z, Y, X)`` windowed slices."""
    mask = segment_breast(slices, robust=robust)
    return mask, measure_tissue(slices, mask, robust)


def segment_breast(slices: np.ndarray, level: float = 0.1, robust: bool = True) -> np.ndarray:
    """The ``(Y, X)`` mask of the breast in ``(Z, Y, X)`` windowed slices; everything, if they are flat.

    Pieces under a tenth of the largest, such as labels, are dropped.

    Args:
        level: tissue is what lies, in any slice, above this share of the way from air to the typical bright pixel.
            It is low because fat is dark.
        robust: count an implant or a paddle as air, unless tissue surrounds it.

    Examples:
        >>> slices = np.pad(np.full((1, 40, 30), 0.5), [(0, 0), (10, 10), (0, 30)])
        >>> segment_breast(slices)[30, [0, 50]].tolist()
        [True, False]
    """
    tissue = np.where(slices < foreign_level(slices), slices, slices.min()) if robust else slices
    image = ndimage.uniform_filter(tissue.max(axis=0).astype(np.float32), 3)
    air = np.quantile(image, 0.01)
    bright = image[image > max(image.mean(), air)]
    if not bright.size:
        return np.ones(image.shape, bool)
    pieces, _ = ndimage.label(image > air + level * (np.median(bright) - air))
    areas = np.bincount(pieces.ravel())
    areas[0] = 0
    return ndimage.binary_fill_holes((areas >= areas.max() / 10)[pieces])


def measure_tissue(slices: np.ndarray, mask: np.ndarray, robust: bool = True) -> Tissue:
    """The statistics of ``slices[:, mask]``. The deviation is at least 0.05, so that flat tissue is not amplified.

    Args:
        robust: leave out implants, paddles and metal.

    Examples:
        >>> measure_tissue(np.array([[[0.25, 0.75, 0.0]]]), np.array([[True, True, False]]))
        Tissue(mean=0.5, deviation=0.25)
    """
    values = slices[:, mask].astype(np.float64)
    if robust and (tissue := values < foreign_level(slices)).any():
        values = values[tissue]
    return Tissue(float(values.mean()), max(float(values.std()), 0.05))
