"""Where the breast is in windowed slices, and how bright."""

from typing import NamedTuple, TypeVar

import numpy as np
from scipy import ndimage
from torch import Tensor

_Image = TypeVar("_Image", np.ndarray, Tensor)


class Tissue(NamedTuple):
    """The mean and the standard deviation of brightness inside the breast."""

    mean: float
    deviation: float

    def normalise(self, image: _Image) -> _Image:
        """``(image - mean) / deviation``."""
        return (image - self.mean) / self.deviation


def segment_breast(slices: np.ndarray, level: float = 0.1) -> np.ndarray:
    """The ``(Y, X)`` mask of the breast in ``(Z, Y, X)`` windowed slices; everything, if they are flat.

    Tissue is what lies, in any slice, above ``level`` of the way from air to the typical bright pixel. The threshold
    is low because fat is dark. Pieces under a tenth of the largest, such as labels, are dropped.
    """
    image = ndimage.uniform_filter(slices.max(axis=0).astype(np.float32), 3)
    air = np.quantile(image, 0.01)
    bright = image[image > max(image.mean(), air)]
    if not bright.size:
        return np.ones(image.shape, bool)
    pieces, _ = ndimage.label(image > air + level * (np.median(bright) - air))
    areas = np.bincount(pieces.ravel())
    areas[0] = 0
    return ndimage.binary_fill_holes((areas >= areas.max() / 10)[pieces])


def measure_tissue(slices: np.ndarray, mask: np.ndarray) -> Tissue:
    """The statistics of ``slices[:, mask]``. The deviation is at least 0.05, so flat tissue is not amplified."""
    values = slices[:, mask].astype(np.float64)
    return Tissue(float(values.mean()), max(float(values.std()), 0.05))
