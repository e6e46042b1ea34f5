"""The JAFROC figures of merit, with their jackknife pseudovalues and bootstrap samples.

``truth`` has ``case, lesion`` and optionally ``weight`` and ``patient``: a row per lesion, numbered from 1, and a row
with lesion 0 for each normal case. ``marks`` has ``case, lesion, rating``, where lesion 0 is a false mark. A lesion
without a mark has no row.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from monai_dbt.core.errors import InputError, unknown_name
from monai_dbt.metrics.curves import HIGH_SENSITIVITY, Staircase, bootstrap_areas
from monai_dbt.metrics.hit_rules import pairs_within
from monai_dbt.metrics.intervals import Bootstrapped
from monai_dbt.metrics.matching import Matches, highest
from monai_dbt.metrics.scope import name_some, require_finite

FIGURES = ("wafroc", "afroc", "wafroc1", "afroc1", "roc")


@dataclass(frozen=True, eq=False)
class Ratings:
    """The ratings behind a figure of merit, which is the weighted share of pairs with the positive rated higher."""

    positives: np.ndarray
    weights: np.ndarray
    negatives: np.ndarray
    positive_patient: np.ndarray
    negative_patient: np.ndarray
    patients: int

    def figure(self) -> float:
        """The figure of merit. Ties count half."""
        return float(self._wins().sum() / self.weights.sum() / len(self.negatives))

    def pseudovalues(self) -> np.ndarray:
        """``(patients,)`` jackknife pseudovalues, centred on the figure. Each pair is counted once, not per patient."""
        if min(len(np.unique(self.positive_patient)), len(np.unique(self.negative_patient))) < 2:
            raise InputError("The jackknife needs at least two patients with lesions and two normal ones.")
        wins, count = self._wins(), self.patients
        losses = _weight_below(-self.positives, self.weights, -self.negatives)
        i, j = pairs_within(self.positive_patient, self.negative_patient)
        own = self.weights[i] * (
            (self.positives[i] > self.negatives[j]) / 2 + (self.positives[i] >= self.negatives[j]) / 2
        )
        removed = (
            np.bincount(self.positive_patient, wins, count)
            + np.bincount(self.negative_patient, losses, count)
            - np.bincount(self.positive_patient[i], own, count)
        )
        weight_left = self.weights.sum() - np.bincount(self.positive_patient, self.weights, count)
        negatives_left = len(self.negatives) - np.bincount(self.negative_patient, minlength=count)
        without = (wins.sum() - removed) / weight_left / negatives_left
        return self.figure() + (count - 1) * (without.mean() - without)

    def _wins(self) -> np.ndarray:
        return self.weights * _weight_below(self.negatives, np.ones(len(self.negatives)), self.positives)


def ratings_of(marks: pd.DataFrame, truth: pd.DataFrame, figure: str = "wafroc") -> Ratings:
    """The ratings that define a figure, from one reader's marks in one modality."""
    if figure not in FIGURES:
        raise unknown_name("figure of merit", figure, FIGURES)
    _check_tables(marks, truth)
    case_of_row, cases = pd.factorize(truth["case"])
    patient = np.arange(len(cases))
    if "patient" in truth:
        patient[case_of_row] = pd.factorize(truth["patient"])[0]
    is_lesion = truth["lesion"].to_numpy() > 0
    lesions, lesion_case = truth[is_lesion], case_of_row[is_lesion]
    diseased = np.bincount(lesion_case, minlength=len(cases)) > 0

    rating, mark_case = marks["rating"].to_numpy(np.float64), cases.get_indexer(marks["case"])
    hit = marks["lesion"].to_numpy() > 0
    keys = ["case", "lesion"]
    mark_lesion = pd.MultiIndex.from_frame(lesions[keys]).get_indexer(pd.MultiIndex.from_frame(marks.loc[hit, keys]))
    if (mark_lesion < 0).any():
        raise InputError(
            f"Marks name lesions that the truth lacks, in {name_some(marks['case'][hit][mark_lesion < 0])}."
        )

    negative = np.ones(len(cases), bool) if figure.endswith("1") else ~diseased
    if not diseased.any() or not negative.any():
        raise InputError(f"{figure} needs cases with lesions and normal cases. wafroc1 and afroc1 need no normal ones.")
    if figure == "roc":
        positive_case = np.flatnonzero(diseased)
        positives = highest(rating, mark_case, len(cases))[diseased]
    else:
        positive_case, positives = lesion_case, highest(rating[hit], mark_lesion, len(lesions))
    return Ratings(
        positives=positives,
        weights=_lesion_weights(lesions, lesion_case) if figure.startswith("w") else np.ones(len(positives)),
        negatives=highest(rating[~hit], mark_case[~hit], len(cases))[negative],
        positive_patient=patient[positive_case],
        negative_patient=patient[negative],
        patients=int(patient.max()) + 1,
    )


def figure_of_merit(marks: pd.DataFrame, truth: pd.DataFrame, figure: str = "wafroc") -> float:
    """Compute one reader's, or one detector's, figure of merit.

    ``afroc`` is the chance that a lesion is rated above the highest false mark of a normal case. ``wafroc`` gives each
    case with lesions the same weight. ``afroc1`` and ``wafroc1`` use the false marks of every case, so they need no
    normal ones. ``roc`` is the ROC area of each case's highest rating.

    Args:
        marks: ``case, lesion, rating``, where lesion 0 is a false mark.
        truth: ``case, lesion``, with lesions numbered from 1 and lesion 0 for a normal case. ``weight`` is optional.
        figure: ``wafroc``, ``afroc``, ``wafroc1``, ``afroc1`` or ``roc``.

    Examples:
        >>> import pandas as pd
        >>> truth = pd.DataFrame({"case": [1, 2, 3], "lesion": [0, 1, 1]})
        >>> marks = pd.DataFrame({"case": [1, 2, 3], "lesion": [0, 1, 0], "rating": [3, 5, 4]})
        >>> figure_of_merit(marks, truth, "roc"), figure_of_merit(marks, truth, "afroc")
        (1.0, 0.5)
    """
    return ratings_of(marks, truth, figure).figure()


def wafroc(marks: pd.DataFrame, truth: pd.DataFrame) -> float:
    """Compute the area under one reader's weighted AFROC curve, from the tables of ``figure_of_merit``.

    Examples:
        >>> import pandas as pd
        >>> truth = pd.DataFrame({"case": [1, 2, 2], "lesion": [0, 1, 2], "weight": [0, 0.75, 0.25]})
        >>> wafroc(pd.DataFrame({"case": [1, 2], "lesion": [0, 1], "rating": [3, 5]}), truth)
        0.75
    """
    return figure_of_merit(marks, truth, "wafroc")


def afroc(marks: pd.DataFrame, truth: pd.DataFrame) -> float:
    """Compute the area under one reader's AFROC curve, from the tables of ``figure_of_merit``.

    Examples:
        >>> import pandas as pd
        >>> truth = pd.DataFrame({"case": [1, 2, 2], "lesion": [0, 1, 2]})
        >>> afroc(pd.DataFrame({"case": [1, 2], "lesion": [0, 1], "rating": [3, 5]}), truth)
        0.5
    """
    return figure_of_merit(marks, truth, "afroc")


def jafroc_tables(matches: Matches, unit: str = "lesion") -> tuple[pd.DataFrame, pd.DataFrame]:
    """Turn a detector's matches into the tables ``marks, truth`` of a reader study.

    Cases that have no counted lesion and are not scored as normal are left out.

    Args:
        matches: as ``match_results`` returns them.
        unit: with ``volume`` or ``breast``, each of those is a case whose lesions count as one. A breast takes the
            id of its first view, and is normal when all its views are.

    Examples:
        >>> from monai_dbt import io, metrics
        >>> marks, truth = jafroc_tables(metrics.match_results(io.read_dataset("cohort"), io.read_results("results")))
        >>> list(marks), list(truth)
        (['case', 'lesion', 'rating'], ['case', 'lesion', 'patient'])
    """
    group = matches.units(unit)
    first = np.unique(group, return_index=True)[1]
    ids, normal = matches.cases["case"].to_numpy()[first], np.bincount(group, ~matches.normal) == 0
    kept, lesion_group = normal | (np.bincount(group, matches.positive) > 0), group[matches.lesion_case]
    number = pd.Series(lesion_group).groupby(lesion_group).cumcount().to_numpy() * (unit == "lesion") + 1
    case = np.concatenate([lesion_group, np.flatnonzero(normal)])
    lesion = np.concatenate([number, np.zeros(normal.sum(), int)])
    truth = pd.DataFrame({"case": ids[case], "lesion": lesion, "patient": matches.patient[first][case]})
    mark_group = group[matches.mark_case]
    marks = pd.DataFrame(
        {"case": ids[mark_group], "lesion": np.append(number, 0)[matches.mark_lesion], "rating": matches.scores}
    )
    marks = marks[kept[mark_group] & (matches.outcome != "ignored")]
    return marks.reset_index(drop=True), truth.drop_duplicates(ignore_index=True)


def detector_areas(matches: Matches, unit: str, draws: np.ndarray) -> dict[str, Bootstrapped]:
    """A detector's areas on the given draws of patients; see ``Evaluation.areas``."""
    marks, truth = jafroc_tables(matches, unit)
    patient = truth["patient"].unique()  # ratings number the patients in order of appearance
    areas: dict[str, Bootstrapped] = {}
    for figure in ("wafroc", "afroc", "roc") if (truth["lesion"] == 0).any() else ("wafroc1", "afroc1"):
        rated = ratings_of(marks, truth, figure)
        limits = {"roc_area": 0.0, "partial_roc_area": HIGH_SENSITIVITY} if figure == "roc" else {figure: 0.0}
        stairs = Staircase(rated.positives, rated.negatives, rated.weights)
        patients = patient[rated.positive_patient], patient[rated.negative_patient]
        areas.update(zip(limits, bootstrap_areas(stairs, *patients, draws, list(limits.values())), strict=True))
    return areas


def _weight_below(values: np.ndarray, weights: np.ndarray, limits: np.ndarray) -> np.ndarray:
    """For each limit, the weight of the values below it plus half that of those equal to it."""
    order = np.argsort(values)
    total = np.concatenate([[0], weights[order].cumsum()])
    return (total[np.searchsorted(values[order], limits)] + total[np.searchsorted(values[order], limits, "right")]) / 2


def _lesion_weights(lesions: pd.DataFrame, lesion_case: np.ndarray) -> np.ndarray:
    """Weights that sum to 1 in each case; equal where none are given."""
    weights = np.zeros(len(lesions))
    if "weight" in lesions:
        require_finite(lesions, ["weight"], "lesions")
        weights = lesions["weight"].to_numpy(np.float64)
    if (weights < 0).any():
        raise InputError(f"Lesion weights must not be negative, but are in {name_some(lesions['case'][weights < 0])}.")
    weights = np.where(np.bincount(lesion_case, weights)[lesion_case] > 0, weights, 1.0)
    return weights / np.bincount(lesion_case, weights)[lesion_case]


def _check_tables(marks: pd.DataFrame, truth: pd.DataFrame) -> None:
    if "case" not in marks or "case" not in truth:
        raise InputError("The marks and the truth each need a 'case' column.")
    require_finite(marks, ["lesion", "rating"], "marks")
    require_finite(truth, ["lesion"], "rows of the truth")
    for column in ("modality", "reader"):
        if column in marks and marks[column].nunique() > 1:
            raise InputError(f"The marks mix several values of {column!r}. Select one, or call dbm_test.")
    if len(unknown := marks.loc[~marks["case"].isin(truth["case"]), "case"]):
        raise InputError(f"Marks name cases that the truth lacks: {name_some(unknown)}.")
    if len(twice := truth.loc[truth.duplicated(["case", "lesion"]), "case"]):
        raise InputError(f"The truth lists a lesion twice, in {name_some(twice)}.")
