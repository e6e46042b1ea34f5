"""FROC and ROC curves, on plain arrays. Labels are true or 1 for positives, and ties count half."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import ArrayLike

from monai_dbt.core.errors import InputError
from monai_dbt.metrics.intervals import Bootstrapped, blocks

HIGH_SENSITIVITY = 0.9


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


class FrocCurve:
    """Sensitivity against false positives per volume, as the threshold falls.

    A mark is kept when its score is at or above the threshold. The curve is straight between thresholds, which only
    matters for tied scores, and stays level after the last mark.

    Args:
        lesion_scores: ``(lesions,)``, the score of each lesion's best hit; minus infinity for a lesion without one.
        false_scores: ``(false positives,)``.
        volumes: the number of volumes searched, with or without marks.

    Examples:
        >>> curve = FrocCurve([0.9, 0.4, -np.inf], [0.7, 0.2], volumes=2)
        >>> curve.sensitivity([0, 0.5]).round(2).tolist(), curve.threshold(0.5)
        ([0.33, 0.67], 0.4)
    """

    def __init__(self, lesion_scores: ArrayLike, false_scores: ArrayLike, volumes: float) -> None:
        self.lesion_scores = np.asarray(lesion_scores, np.float64)
        self.false_scores = np.asarray(false_scores, np.float64)
        self.volumes = volumes
        if not len(self.lesion_scores) or volumes <= 0:
            raise InputError("A FROC curve needs at least one lesion and one volume with a result.")
        if not ((self.lesion_scores < np.inf).all() and np.isfinite(self.false_scores).all()):
            raise InputError("Scores must be finite; only a lesion without a hit has minus infinity.")
        self.marked = np.isfinite(self.lesion_scores)
        self.stairs = Staircase(self.lesion_scores[self.marked], self.false_scores)
        self.fps = self.stairs.false / volumes
        self.sensitivities = self.stairs.found / len(self.lesion_scores)

    def sensitivity(self, fps: ArrayLike) -> np.ndarray:
        """The fraction of lesions found at each rate."""
        return np.interp(np.asarray(fps, np.float64), self.fps, self.sensitivities)

    def partial_area(self, max_fps: float, min_fps: float = 0.0) -> float:
        """The area under the curve between two rates, divided by their distance: 1 is perfect."""
        if not 0 <= min_fps < max_fps:
            raise InputError(f"A partial area needs 0 <= min_fps < max_fps, not {min_fps} and {max_fps}.")
        return mean_height(self.fps, self.sensitivities, min_fps, max_fps)

    def thresholds(self) -> np.ndarray:
        """Every score at which the counts change, falling."""
        return np.unique(np.concatenate([self.lesion_scores[self.marked], self.false_scores]))[::-1]

    def counts(self, thresholds: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        """The lesions found and the false positives kept at each threshold."""
        return count_kept(self.lesion_scores[self.marked], thresholds), count_kept(self.false_scores, thresholds)

    def threshold(self, fps: float) -> float:
        """The lowest score that keeps at most this many false positives per volume; infinite if none does."""
        thresholds = self.thresholds()
        return float(thresholds[self.counts(thresholds)[1] / self.volumes <= fps].min(initial=np.inf))


def count_kept(scores: np.ndarray, thresholds: ArrayLike) -> np.ndarray:
    """How many of the scores are at or above each threshold."""
    return len(scores) - np.searchsorted(np.sort(scores), np.asarray(thresholds, np.float64), "left")


def roc_curve(labels: ArrayLike, scores: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """Compute the false-positive and true-positive fractions at the corners of the ROC curve, from (0, 0) to (1, 1).

    Args:
        labels: 1 or true for each positive, and 0 or false for each negative.
        scores: a score for each, where higher means more likely positive.

    Examples:
        >>> false, true = roc_curve([0, 1], [0.2, 0.9])
        >>> false.tolist(), true.tolist()
        ([0.0, 0.0, 0.0, 1.0], [0.0, 0.0, 1.0, 1.0])
    """
    labels, scores = np.asarray(labels), np.asarray(scores, np.float64)
    if labels.shape != scores.shape:
        raise InputError(f"Labels of shape {labels.shape} do not match scores of shape {scores.shape}.")
    positive, negative = labels == 1, labels == 0
    if not ((positive | negative).all() and positive.any() and negative.any()):
        raise InputError("An ROC curve needs labels of 0 and 1, and at least one of each.")
    if np.isnan(scores).any():
        raise InputError(f"{np.isnan(scores).sum():,} of the scores are NaN.")
    stairs = Staircase(scores[positive], scores[negative])
    return stairs.false / stairs.false[-1], stairs.found / stairs.found[-1]


def area_above(false: np.ndarray, found: np.ndarray, min_sensitivity: float = 0.0) -> float:
    """The mean specificity above a sensitivity, from cumulative counts or fractions. From 0 it is the whole area."""
    return mean_height(found / found[-1], 1 - false / false[-1], min_sensitivity, 1.0)


def bootstrap_areas(
    stairs: Staircase,
    positive_patient: np.ndarray,
    negative_patient: np.ndarray,
    draws: np.ndarray,
    limits: Sequence[float] = (0.0,),
) -> list[Bootstrapped]:
    """The ``area_above`` each of the limits, and its value in each draw of patients."""
    drawn = np.full((len(draws), len(limits)), np.nan)
    for row, (false, found) in zip(drawn, stairs.resampled(positive_patient, negative_patient, draws), strict=True):
        if false[-1]:  # where negatives belong to positive patients, a draw may hold none
            row[:] = [area_above(false, found, limit) for limit in limits]
    patients = min(len(np.unique(positive_patient)), len(np.unique(negative_patient)))
    return [
        Bootstrapped(area_above(stairs.false, stairs.found, limit), samples, patients)
        for limit, samples in zip(limits, drawn.T, strict=True)
    ]


def roc_area(labels: ArrayLike, scores: ArrayLike) -> float:
    """Compute the area under the ROC curve: the chance that a positive scores above a negative, with ties as half.

    Examples:
        >>> roc_area([0, 0, 1, 1], [0.1, 0.6, 0.5, 0.9])
        0.75
    """
    return area_above(*roc_curve(labels, scores))


def partial_roc_area(labels: ArrayLike, scores: ArrayLike, min_sensitivity: float = HIGH_SENSITIVITY) -> float:
    """Compute the part of the ROC area that lies above ``min_sensitivity``, as a share of the most it could be.

    A perfect score gives 1, and guessing gives 0.05 at the default of 90%.

    Examples:
        >>> round(partial_roc_area([0, 0, 1, 1], [0.1, 0.6, 0.5, 0.9]), 3)
        0.5
    """
    if not 0 <= min_sensitivity < 1:
        raise InputError(f"min_sensitivity must be at least 0 and below 1, not {min_sensitivity}.")
    return area_above(*roc_curve(labels, scores), min_sensitivity)
