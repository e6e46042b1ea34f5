"""The breast's edge, by the optimal threshold between background and foreground."""

import numpy as np
from scipy import ndimage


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
