"""The curve that a falling threshold traces through positives and negatives. ROC, AFROC and FROC only scale it."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike

from monai_dbt.metrics.bootstrap import blocks


class Staircase:
    """Cumulative counts at the corners of the curve, from (0, 0) to the totals.

    Each distinct positive score gives two corners: just above it, and at it. Between corners the curve is straight,
    so negatives tied with a positive make a diagonal, the average over all ways to break the tie.

    Attributes:
        false, found: ``(corners,)`` negatives and (weighted) positives passed.
        positive_corner, negative_corner: the corner at which each has been passed.
    """

    def __init__(self, positives: ArrayLike, negatives: ArrayLike, weights: ArrayLike | None = None) -> None:
        levels, level = np.unique(-np.asarray(positives, np.float64), return_inverse=True)
        falling = -np.asarray(negatives, np.float64)
        self.corners = 2 * len(levels) + 2
        self.weights = np.ones(len(level)) if weights is None else np.asarray(weights, np.float64)
        self.positive_corner = 2 * level + 2
        self.negative_corner = np.searchsorted(levels, falling, "left") + np.searchsorted(levels, falling, "right") + 1
        self.found = np.bincount(self.positive_corner, self.weights, self.corners).cumsum()
        self.false = np.bincount(self.negative_corner, minlength=self.corners).cumsum()

    def resampled(
        self, positive_patient: np.ndarray, negative_patient: np.ndarray, draws: np.ndarray
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """``(false, found)`` for each row of ``draws``, the ``(samples, patients)`` times each patient was drawn.

        Nothing is sorted again: a sample only reweights what each patient adds at each corner.
        """
        from scipy.sparse import csr_array

        shape = (self.corners, draws.shape[1])
        false = csr_array((np.ones(len(negative_patient)), (self.negative_corner, negative_patient)), shape)
        found = csr_array((self.weights, (self.positive_corner, positive_patient)), shape)
        for block in blocks(len(draws), max(shape)):
            times = np.ascontiguousarray(draws[block].T, np.float64)
            yield from zip(*(np.ascontiguousarray((adds @ times).T).cumsum(1) for adds in (false, found)), strict=True)


def mean_height(x: np.ndarray, y: np.ndarray, start: float, stop: float) -> float:
    """The area under a polyline from ``start`` to ``stop``, over that width. It stays level after its last point."""
    first, last = np.searchsorted(x, start, "left"), np.searchsorted(x, stop, "right")
    at_start, at_stop = np.interp([start, stop], x, y)
    x, y = np.concatenate([[start], x[first:last], [stop]]), np.concatenate([[at_start], y[first:last], [at_stop]])
    return float((np.diff(x) * (y[1:] + y[:-1])).sum() / 2 / (stop - start))
