"""How well the hits fit their lesions."""

import numpy as np
import pandas as pd

from monai_dbt.metrics.hit_rules import paired_iou
from monai_dbt.metrics.matching import Matches


def localisation(matches: Matches, threshold: float = -np.inf) -> pd.DataFrame:
    """``depth_error_slices, depth_error_mm, iou`` of the best hit on each lesion found at the threshold.

    The index is the lesion's position in ``matches.lesions``. Millimetres are NaN without ``slice_mm``.
    """
    found = np.flatnonzero((matches.best_mark >= 0) & (matches.lesion_scores >= threshold))
    lesions, marks = matches.lesions.iloc[found], matches.marks.iloc[matches.best_mark[found]]
    error = np.abs(marks["slice"].to_numpy(np.float64) - lesions["slice"].to_numpy(np.float64))
    slice_mm = matches.case_values("slice_mm")[matches.lesion_case[found]]
    return pd.DataFrame(
        {"depth_error_slices": error, "depth_error_mm": error * slice_mm, "iou": paired_iou(marks, lesions)}, found
    )
