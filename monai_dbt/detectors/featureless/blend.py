"""Joins a detector's own cues and the decision index. The paper uses the index alone."""

import numpy as np
import pandas as pd
from scipy.optimize import minimize
from scipy.special import expit

from monai_dbt.core.errors import InputError
from monai_dbt.core.settings import Settings

SCORES = ("first_score", "decision_index")


class Blend(Settings):
    """Joins columns of a table of marks into one score, which is about the chance that each mark is a mass.

    The score is the logistic function of ``bias`` plus the sum of each column times its entry in ``weights``.

    Examples:
        >>> import pandas as pd
        >>> from monai_dbt.detectors.featureless import Blend
        >>> Blend(weights={"first_score": 2}, bias=-1)(pd.DataFrame({"first_score": [0.5]})).tolist()
        [0.5]
    """

    weights: dict[str, float]
    bias: float

    def __call__(self, marks: pd.DataFrame) -> np.ndarray:
        cues = marks.reindex(columns=list(self.weights), fill_value=0).to_numpy(np.float64)
        return expit(cues @ list(self.weights.values()) + self.bias)

    @classmethod
    def fit(cls, cues: pd.DataFrame, hits: np.ndarray) -> "Blend":
        """Logistic regression on every column of ``cues``, for ``(N,)`` marks that hit a lesion or did not.

        The two ``SCORES`` never count against a mark. Few marks keep them near equal weight, and the others near none.
        """
        if hits.all() or not hits.any():
            raise InputError("Weighing the decision index needs marks that hit a lesion and marks that do not.")
        values, is_score = cues.to_numpy(np.float64), np.append(cues.columns.isin(SCORES), False)
        mean, spread = values.mean(axis=0), np.where(np.ptp(values, axis=0) > 0, values.std(axis=0), 1)
        design = np.column_stack([(values - mean) / spread, np.ones(len(values))])

        def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
            logits, off_prior = design @ weights, np.append((weights - is_score)[:-1], 0)
            value = (np.logaddexp(0, logits) - hits * logits).sum() + off_prior @ off_prior / 2
            return value, design.T @ (expit(logits) - hits) + off_prior

        fitted = minimize(
            loss, np.zeros(len(is_score)), jac=True, bounds=[(0 if each else None, None) for each in is_score]
        ).x
        weights = fitted[:-1] / spread
        return cls(weights=dict(zip(cues.columns, weights, strict=True)), bias=fitted[-1] - mean @ weights)
