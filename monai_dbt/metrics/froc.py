"""The FROC curve, on plain arrays."""

import numpy as np
from numpy.typing import ArrayLike

from monai_dbt.core.errors import InputError
from monai_dbt.metrics.staircase import Staircase, mean_height


class FrocCurve:
    """Sensitivity against false positives per volume, as the threshold falls.

    A mark is kept when its score is at or above the threshold. The curve is straight between thresholds, which only
    matters for tied scores, and stays level after the last mark.

    Args:
        lesion_scores: ``(lesions,)``, the score of each lesion's best hit; minus infinity for a lesion without one.
        false_scores: ``(false positives,)``.
        volumes: the number of volumes searched, with or without marks.

    Example:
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
