"""Nonparametric ROC analysis, on plain arrays. ``labels`` is true or 1 for positives; ties count half."""

import numpy as np
from numpy.typing import ArrayLike

from monai_dbt.core.errors import InputError
from monai_dbt.metrics.staircase import Staircase, mean_height

HIGH_SENSITIVITY = 0.9


def roc_curve(labels: ArrayLike, scores: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """The false-positive and true-positive fractions at the curve's corners, from (0, 0) to (1, 1)."""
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


def roc_area(labels: ArrayLike, scores: ArrayLike) -> float:
    """The area under the ROC curve (Wilcoxon's statistic)."""
    return area_above(*roc_curve(labels, scores))


def partial_roc_area(labels: ArrayLike, scores: ArrayLike, min_sensitivity: float = HIGH_SENSITIVITY) -> float:
    """The area above ``min_sensitivity``, over the most it could be: 1 is perfect, and guessing gives 0.05 at 90%."""
    if not 0 <= min_sensitivity < 1:
        raise InputError(f"min_sensitivity must be at least 0 and below 1, not {min_sensitivity}.")
    return area_above(*roc_curve(labels, scores), min_sensitivity)
