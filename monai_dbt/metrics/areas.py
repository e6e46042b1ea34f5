"""A detector's ROC and JAFROC areas, on the same patient draws as its FROC curve."""

from dataclasses import replace

import numpy as np

from monai_dbt.metrics.evaluation import Evaluation
from monai_dbt.metrics.jafroc import Ratings, jafroc_tables, ratings_of
from monai_dbt.metrics.matching import Matches
from monai_dbt.metrics.roc import HIGH_SENSITIVITY, area_above
from monai_dbt.metrics.staircase import Staircase


def available_figures(matches: Matches) -> tuple[str, ...]:
    """The figures of merit that these cases allow, the preferred one first."""
    return ("wafroc", "afroc", "roc") if matches.normal.any() else ("wafroc1", "afroc1")


def area_figures(evaluation: Evaluation) -> dict[str, tuple[float, np.ndarray]]:
    """Each area with its bootstrap samples, NaN for a sample without negatives.

    With normal volumes: ``wafroc``, ``afroc``, and ``roc_area`` and ``partial_roc_area`` of each volume's highest
    score. Without: ``wafroc1`` and ``afroc1``.
    """
    marks, truth = jafroc_tables(evaluation.matches)
    patient = truth["patient"].unique()  # ratings number the patients in order of appearance
    figures = {}
    for figure in available_figures(evaluation.matches):
        rated = ratings_of(marks, truth, figure)
        rated = replace(
            rated, positive_patient=patient[rated.positive_patient], negative_patient=patient[rated.negative_patient]
        )
        limits = {"roc_area": 0.0, "partial_roc_area": HIGH_SENSITIVITY} if figure == "roc" else {figure: 0.0}
        figures |= _areas(rated, limits, evaluation.draws)
    return figures


def _areas(rated: Ratings, limits: dict[str, float], draws: np.ndarray) -> dict[str, tuple[float, np.ndarray]]:
    stairs = Staircase(rated.positives, rated.negatives, rated.weights)
    drawn = np.full((len(draws), len(limits)), np.nan)
    for i, (false, found) in enumerate(stairs.resampled(rated.positive_patient, rated.negative_patient, draws)):
        if false[-1]:
            drawn[i] = [area_above(false, found, limit) for limit in limits.values()]
    return {
        name: (area_above(stairs.false, stairs.found, limit), drawn[:, i])
        for i, (name, limit) in enumerate(limits.items())
    }
