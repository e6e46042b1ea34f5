"""Volumes of interest: 26-connected components of the added views, each at its plane of focus."""

from typing import Literal

import numpy as np
from scipy import ndimage

AreaRule = Literal["least_area", "greatest_area"]


def components_in_focus(
    votes: np.ndarray, agreement: float = 0.0, rule: AreaRule = "least_area"
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """``(N, 4)`` boxes, ``(N,)`` planes of focus and ``(N,)`` mean votes there, of the components of ``votes``.

    ``votes`` is ``(Z, Y, X)``: the share of views in which each voxel is suspicious. A voxel counts where it is
    above ``agreement``. What *any* view supports is a starburst, with its least area in focus. What *all* views
    support is a spindle, with its greatest area there. Among planes of equal area the middle one is taken.
    """
    labels, count = ndimage.label(votes > agreement, np.ones((3, 3, 3)))
    boxes, planes, scores = np.empty((count, 4), np.float32), np.empty(count, int), np.empty(count)
    for index, extent in enumerate(ndimage.find_objects(labels)):
        component = labels[extent] == index + 1
        areas = component.sum(axis=(1, 2))
        tied = np.flatnonzero(areas == (areas.min() if rule == "least_area" else areas.max()))
        plane = tied[len(tied) // 2]
        rows, columns = np.nonzero(component[plane])
        corner = np.tile([extent[1].start, extent[2].start], 2)
        boxes[index] = corner + np.array([rows.min(), columns.min(), rows.max() + 1, columns.max() + 1])
        planes[index] = extent[0].start + plane
        scores[index] = votes[extent][plane][component[plane]].mean()
    return boxes, planes, scores
