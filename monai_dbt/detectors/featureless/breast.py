"""The breast's edge: in a view by the optimal threshold, in slices by their air."""

import numpy as np
from scipy import ndimage

from monai_dbt.transforms.breast import segment_breast

_SKIN_MM = 3.0


def optimal_threshold(image: np.ndarray) -> float:
    """The grey value midway between the means of the pixels below it and above it (Ridler and Calvard)."""
    threshold = float(image.mean())
    for _ in range(100):
        above = image > threshold
        if above.all() or not above.any():
            break
        previous, threshold = threshold, float(image[above].mean() + image[~above].mean()) / 2
        if threshold == previous:
            break
    return threshold


def breast_mask(image: np.ndarray) -> np.ndarray:
    """The largest region of a ``(Y, X)`` image above its optimal threshold, with holes filled."""
    labels, count = ndimage.label(image > optimal_threshold(image))
    if count == 0:
        return np.zeros(image.shape, bool)
    return ndimage.binary_fill_holes(labels == 1 + np.bincount(labels.ravel())[1:].argmax())


def inner_tissue(slices: np.ndarray, pixel_mm: float) -> np.ndarray:
    """The ``(Y, X)`` pixels that lie under the skin in four of five ``(Z, Y, X)`` slices.

    The optimal threshold fails on slices: there it parts gland from fat.
    """
    breast = segment_breast(np.sort(slices, axis=0)[None, len(slices) // 5])
    return breast if breast.all() else ndimage.distance_transform_edt(breast, pixel_mm) > _SKIN_MM
