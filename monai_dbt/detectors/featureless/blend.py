"""Joins a detector's own score and the decision index. The paper uses the index alone."""

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from monai_dbt.core.errors import InputError
from monai_dbt.core.settings import Settings


class Blend(Settings):
    """``sigmoid(first * score + index * decision index + bias)``: about the chance that a mark is a mass."""

    first: float
    index: float
    bias: float

    def __call__(self, scores: np.ndarray, indices: np.ndarray) -> np.ndarray:
        return expit(self.first * scores + self.index * indices + self.bias)

    @classmethod
    def fit(cls, scores: np.ndarray, indices: np.ndarray, hits: np.ndarray) -> "Blend":
        """Logistic regression on ``(N,)`` marks. No weight is negative, and few marks keep both near equal."""
        if hits.all() or not hits.any():
            raise InputError("Weighing the decision index needs marks that hit a lesion and marks that do not.")
        cues = np.column_stack([scores, indices])
        mean, spread = cues.mean(axis=0), np.where(np.ptp(cues, axis=0) > 0, cues.std(axis=0), 1)
        design = np.column_stack([(cues - mean) / spread, np.ones(len(cues))])

        def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
            logits, off_prior = design @ weights, (weights - 1) * (1, 1, 0)
            value = (np.logaddexp(0, logits) - hits * logits).sum() + off_prior @ off_prior / 2
            return value, design.T @ (expit(logits) - hits) + off_prior

        *weights, bias = minimize(loss, np.zeros(3), jac=True, bounds=[(0, None), (0, None), (None, None)]).x
        first, index = weights / spread
        return cls(first=first, index=index, bias=bias - mean @ (first, index))
