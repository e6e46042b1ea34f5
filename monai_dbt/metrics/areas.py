"""A detector's ROC and JAFROC areas, on the same patient draws as its FROC curve."""

from dataclasses import replace

import numpy as np

from monai_dbt.metrics.curves import HIGH_SENSITIVITY, Staircase, area_above
from monai_dbt.metrics.evaluation import Evaluation
from monai_dbt.metrics.intervals import Estimate, fraction_estimate
from monai_dbt.metrics.jafroc import Ratings, jafroc_tables, ratings_of


def area_estimates(evaluation: Evaluation) -> dict[str, Estimate]:
    """Each area with its interval.

    With normal volumes: ``wafroc``, ``afroc``, and ``roc_area`` and ``partial_roc_area`` of each volume's highest
    score. Without: ``wafroc1`` and ``afroc1``.
    """
    marks, truth = jafroc_tables(evaluation.matches)
    patient = truth["patient"].unique()  # ratings number the patients in order of appearance
    figures: dict[str, Estimate] = {}
    for figure in ("wafroc", "afroc", "roc") if evaluation.matches.normal.any() else ("wafroc1", "afroc1"):
        rated = ratings_of(marks, truth, figure)
        rated = replace(
            rated, positive_patient=patient[rated.positive_patient], negative_patient=patient[rated.negative_patient]
        )
        limits = {"roc_area": 0.0, "partial_roc_area": HIGH_SENSITIVITY} if figure == "roc" else {figure: 0.0}
        figures |= _areas(rated, limits, evaluation.draws)
    return figures


def _areas(rated: Ratings, limits: dict[str, float], draws: np.ndarray) -> dict[str, Estimate]:
    stairs = Staircase(rated.positives, rated.negatives, rated.weights)
    samples = stairs.resampled(rated.positive_patient, rated.negative_patient, draws)
    areas = [[area_above(false, found, limit) for limit in limits.values()] for false, found in samples if false[-1]]
    drawn, diseased = np.reshape(areas, (-1, len(limits))), len(np.unique(rated.positive_patient))
    return {
        name: fraction_estimate(area_above(stairs.false, stairs.found, limit), drawn[:, i], diseased)
        for i, (name, limit) in enumerate(limits.items())
    }
