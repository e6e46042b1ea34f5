"""The paper's thresholds, of the breast's edge and of each filtered view, and what the added views then enclose."""

from typing import Literal

import numba
import numpy as np
from scipy import ndimage

ThresholdRule = Literal["global", "regional"]
AreaRule = Literal["least_area", "greatest_area"]


def optimal_threshold(image: np.ndarray) -> float:
    """The grey value midway between the means of the pixels below it and above it (Ridler and Calvard).

    Examples:
        >>> import numpy as np
        >>> from monai_dbt.detectors.featureless import optimal_threshold
        >>> optimal_threshold(np.array([0, 0, 0, 10]))
        5.0
    """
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
    """The breast in one projection: the largest region above the optimal threshold, with its holes filled.

    Examples:
        >>> import numpy as np
        >>> from monai_dbt.detectors.featureless import breast_mask
        >>> breast_mask(np.array([[9, 8, 0, 7]])).tolist()
        [[True, True, False, False]]
    """
    labels, count = ndimage.label(image > optimal_threshold(image))
    if count == 0:
        return np.zeros(image.shape, bool)
    return ndimage.binary_fill_holes(labels == 1 + np.bincount(labels.ravel())[1:].argmax())


def adaptive_threshold(
    image: np.ndarray, mask: np.ndarray, rule: ThresholdRule = "global", start: float = 0.1, stop: float = 0.5
) -> np.ndarray:
    """Lower a threshold on a filtered image until regions would merge, and return the pixels above it.

    Args:
        image: an array of shape (Y, X).
        mask: the pixels that count.
        rule: under the paper's ``global`` rule the threshold halts everywhere before the first two 8-connected regions
            would merge. Under ``regional`` only the regions that would merge halt, and the others grow on.
        start: the share of the pixels that lie above the threshold at first.
        stop: the greatest share that it ever takes in.

    Examples:
        >>> import numpy as np
        >>> from monai_dbt.detectors.featureless import adaptive_threshold
        >>> image = np.array([[9, 7, 6, 8, 0, 1, 0, 0, 0, 0]])
        >>> adaptive_threshold(image, image >= 0).astype(int).tolist()
        [[1, 1, 0, 1, 0, 0, 0, 0, 0, 0]]
    """
    inside = np.flatnonzero(mask)
    ranked = inside[np.argsort(-image.ravel()[inside], kind="stable")]
    values = image.ravel()[ranked]
    if len(values) == 0 or values[0] == values[-1]:
        return np.zeros(image.shape, bool)
    first, last = (values[max(round(share * len(values)), 1) - 1] for share in (start, max(start, stop)))
    taken = values >= last
    ranked, values = ranked[taken], values[taken]
    merged = _flood(ranked, values, first, *image.shape)
    if rule == "global" and merged.any():
        merged = values <= values[merged.argmax()]
    suspicious = np.zeros(image.size, bool)
    suspicious[ranked[~merged]] = True
    return suspicious.reshape(image.shape)


@numba.njit(cache=True, nogil=True)
def _flood(ranked: np.ndarray, values: np.ndarray, start: float, rows: int, columns: int) -> np.ndarray:
    """For each pixel, from the highest down: does it fall in a region formed by a merge below ``start``?

    One pass of union-find builds the component tree, so no level is ever labelled. Pixels go by their rank, and a
    region's root is its peak.
    """
    rank_at = np.full((rows + 2, columns + 2), -1, np.int32)
    parent = np.arange(len(ranked), dtype=np.int32)
    halted, merged = np.zeros(len(ranked), np.bool_), np.zeros(len(ranked), np.bool_)
    for rank in range(len(ranked)):
        row, column = divmod(ranked[rank], columns)
        root = rank
        for near_row in range(row, row + 3):
            for near_column in range(column, column + 3):
                other = rank_at[near_row, near_column]
                if other < 0:
                    continue
                while parent[other] != other:
                    parent[other] = parent[parent[other]]
                    other = parent[other]
                if other != root:
                    root, lower = min(root, other), max(root, other)
                    parent[lower] = root
                    # Parts of one plateau are no two regions: both must have stood above this level.
                    halted[root] |= halted[lower] or values[rank] < min(start, values[lower])
        rank_at[row + 1, column + 1] = rank
        merged[rank] = halted[root]
    return merged


def components_in_focus(
    votes: np.ndarray, agreement: float = 0.0, rule: AreaRule = "least_area"
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Find the connected parts of a volume of votes, and return their boxes, planes of focus and mean votes there.

    Args:
        votes: the share of views in which each voxel is suspicious, as (Z, Y, X).
        agreement: a voxel counts where its share is above this.
        rule: which plane of a part is in focus. What *any* view supports is a starburst, with its ``least_area`` in
            focus. What *all* views support is a spindle, with its ``greatest_area`` there. Among planes of equal area
            the middle one is taken.

    Examples:
        >>> import numpy as np
        >>> from monai_dbt.detectors.featureless import components_in_focus
        >>> spindle = np.array([[[0, 1, 0]], [[1, 1, 1]], [[0, 1, 0]]])
        >>> boxes, planes, _ = components_in_focus(spindle, 0.9, "greatest_area")
        >>> boxes.tolist(), planes.tolist()
        ([[0.0, 0.0, 1.0, 3.0]], [1])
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
