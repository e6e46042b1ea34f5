"""How well the score of a breast or an exam tells cancer from the rest."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from monai_dbt.core.dataset import Dataset
from monai_dbt.core.pathology import CANCER, EMPTY, OTHER, UNKNOWN, read_pathology
from monai_dbt.core.results import Results
from monai_dbt.metrics.curves import Staircase, bootstrap_areas, roc_curve
from monai_dbt.metrics.exams import LEVELS, group_cases, score_groups
from monai_dbt.metrics.intervals import Bootstrapped, draw_patients
from monai_dbt.metrics.matching import Matches
from monai_dbt.metrics.scope import name_some

CAVEAT = (
    "This library's detectors are not taught benign from malignant. They mark both, "
    "so a benign lesion that is found lowers the ROC area for cancer."
)
_BCS_DBT_LABELS = {"normal", "actionable", "benign", "cancer"}
_REASONS = {
    "contradictory": "one row says cancer and another says that there is none",
    "other side": "cancer is stated, but only the other breast has a lesion",
    "unknown": "the pathology is not understood or, for a lesion, not given",
    "unlabelled": "a view is unlabelled, and so is never a negative",
    "no side": "the side of a view is not known",
    "incomplete": "a view failed, was skipped or is missing from the results",
}


@dataclass(frozen=True, eq=False)
class CancerRoc:
    """The ROC curve of the breasts, or of the exams, with cancer against all others."""

    table: pd.DataFrame  #: ``patient, study``, ``side`` for breasts, ``cancer`` and ``score``
    area: Bootstrapped

    def curve(self) -> tuple[np.ndarray, np.ndarray]:
        """The false-positive and true-positive fractions at its corners."""
        return roc_curve(self.table["cancer"], self.table["score"])


@dataclass(frozen=True, eq=False)
class Pathology:
    """The ROC curves that the cases allow, under ``breast`` and ``exam``, and what was left out of them."""

    rocs: dict[str, CancerRoc]
    notes: list[str]


def cancer_rocs(matches: Matches, samples: int, seed: int, others: Sequence[Results] = ()) -> Pathology | None:
    """Set each breast's and each exam's score against its pathology. None if the dataset states no pathology.

    Only those count that the ``others`` answered too, so that several results are scored on the same draws.
    """
    cases, everyone = matches.exams.cases, [matches.results, *others]
    stated, of_lesions, strange = _stated_pathology(matches.exams)
    if (stated == EMPTY).all() and (of_lesions == EMPTY).all():
        return None
    ids, labelled = cases["case"], cases["labelled"].to_numpy(bool)
    groups = {per: group_cases(cases, per) for per in LEVELS}
    (sided, breast), (_, exam) = groups["breast"], groups["exam"]
    truth = _breast_truth(
        stated, labelled, of_lesions, pd.Index(ids).get_indexer(matches.exams.lesions["case"]), breast, exam
    )
    known = np.isin(truth, [CANCER, OTHER])
    reason_of_exam = pd.Series(truth).mask(known).groupby(exam).transform("first").fillna(OTHER)
    states = {
        "breast": np.where(_any(sided["side"].isna().to_numpy(), exam), "no side", truth),
        "exam": np.where(_any(truth == CANCER, exam), CANCER, reason_of_exam.to_numpy(str)),
    }

    asked = labelled | np.all([ids.isin(each.cases["case"]) for each in everyone], axis=0)
    answered = np.all([ids.isin(each.cases.loc[each.cases["status"] == "ok", "case"]) for each in everyone], axis=0)
    rocs, notes = {}, []
    for per, (keys, group) in groups.items():
        complete = _any(asked, group) & ~_any(asked & ~answered, group)
        states[per] = state = np.where(np.isin(states[per], [CANCER, OTHER]) & ~complete, "incomplete", states[per])
        used = np.isin(state, [CANCER, OTHER]) & asked
        _, first, number = np.unique(group[used], return_index=True, return_inverse=True)
        table = keys[used].assign(cancer=state[used] == CANCER).iloc[first].reset_index(drop=True)
        if table["cancer"].nunique() == 2:
            table["score"] = score_groups(matches.results, ids[used], number)["score"]
            rocs[per] = CancerRoc(table, _area(table, samples, seed))
        elif len(table):
            notes.append(
                f"There is no ROC curve per {per}, as {'all' if table['cancer'].any() else 'none'} have cancer."
            )
    for reason, words in _REASONS.items():
        left_out = {per: state == reason for per, state in states.items() if (state == reason).any()}
        if left_out:
            counts = ", ".join(f"{per}s: {len(np.unique(groups[per][1][rows])):,}" for per, rows in left_out.items())
            named = name_some(ids[next(iter(left_out.values()))])
            notes.append(f"Left out of the ROC curve for cancer ({counts}), as {words}: {named}.")
    if strange:
        notes.append(f"Pathology that is not understood: {name_some(strange, 10)}. Write cancer, benign or normal.")
    return Pathology(rocs, notes)


def _area(table: pd.DataFrame, samples: int, seed: int) -> Bootstrapped:
    cancer, scores = table["cancer"].to_numpy(), table["score"].to_numpy()
    patient = pd.factorize(table["patient"], sort=True)[0]
    stairs, draws = Staircase(scores[cancer], scores[~cancer]), draw_patients(patient, cancer, samples, seed)
    return bootstrap_areas(stairs, patient[cancer], patient[~cancer], draws)[0]


def _any(flags: np.ndarray, group: np.ndarray) -> np.ndarray:
    """Per row: some row of its group has the flag."""
    return (np.bincount(group, flags) > 0)[group]


def _breast_truth(
    stated: np.ndarray,
    labelled: np.ndarray,
    of_lesions: np.ndarray,
    lesion_case: np.ndarray,
    breast: np.ndarray,
    exam: np.ndarray,
) -> np.ndarray:
    """Per case: ``CANCER`` or ``OTHER`` for its breast, or the key of the reason why that cannot be said."""
    says = {kind: _any(stated == kind, breast) for kind in (CANCER, OTHER, UNKNOWN)}
    shows = {kind: np.isin(breast, breast[lesion_case[of_lesions == kind]]) for kind in (CANCER, OTHER, UNKNOWN, EMPTY)}
    cancer, has_lesion = says[CANCER] | shows[CANCER], np.isin(breast, breast[lesion_case])
    only_benign = has_lesion & ~(shows[CANCER] | shows[UNKNOWN] | shows[EMPTY])
    contradictory = cancer & (says[OTHER] | only_benign)
    # A patient's diagnosis is often copied to all four of her views.
    copied = cancer & ~has_lesion & _any(cancer & has_lesion & ~contradictory, exam)
    unknown = says[UNKNOWN] | shows[UNKNOWN] | (shows[EMPTY] & ~says[OTHER])
    conditions = [contradictory, copied, cancer, unknown, _any(~labelled, breast)]
    return np.select(conditions, ["contradictory", "other side", CANCER, "unknown", "unlabelled"], OTHER)


def _stated_pathology(dataset: Dataset) -> tuple[np.ndarray, np.ndarray, list[str]]:
    """What each case's and each lesion's cell means, and the cells that are not understood."""
    of_cases, of_lesions = (_column(table, "pathology") for table in (dataset.cases, dataset.lesions))
    if set((labels := _column(dataset.cases, "label")).str.lower()) <= {"", *_BCS_DBT_LABELS}:
        of_cases = of_cases.where(of_cases != "", labels)
    meanings, strange = [], []
    for cells in (of_cases, of_lesions):
        meaning = {cell: read_pathology(cell) for cell in cells.unique()}
        if not any(re.fullmatch(r"-1|[2-9]", cell) for cell in meaning):  # else the numbers are some other code
            meaning |= {"1": CANCER, "0": OTHER}
        meanings.append(cells.map(meaning).to_numpy(str))
        strange += cells[meanings[-1] == UNKNOWN].tolist()
    return meanings[0], meanings[1], strange


def _column(table: pd.DataFrame, name: str) -> pd.Series:
    """The cells, as text, of the column with this name in any letter case; all empty if there is none."""
    found = next((column for column in table if str(column).strip().lower() == name), None)
    cells = pd.Series("", table.index) if found is None else table[found]
    return (
        cells.astype("string")
        .fillna("")
        .str.normalize("NFKC")
        .str.strip()
        .str.replace(r"^(-?\d)[.,]0+$", r"\1", regex=True)
    )
