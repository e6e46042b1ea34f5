"""Decides what each mark is: a hit, a repeated hit or a false positive. No statistic is computed here."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from monai_dbt.core.dataset import Dataset
from monai_dbt.core.errors import InputError
from monai_dbt.core.results import Results
from monai_dbt.metrics.exams import group_cases
from monai_dbt.metrics.hit_rules import assign_marks
from monai_dbt.metrics.scope import check_results, held_out_scope, image_sizes, name_some, numbers, require_same_frame
from monai_dbt.metrics.scope import scope_of as scope_of


@dataclass(frozen=True, eq=False)
class Matches:
    """The cases, lesions and marks that are scored, and which mark hits which lesion.

    ``match_results`` makes it. The arrays link the three tables by the position of their rows.

    Examples:
        >>> from monai_dbt import io
        >>> matches = match_results(io.read_dataset("cohort"), io.read_results("results"))
        >>> table = matches.marks.assign(outcome=matches.outcome)
        >>> set(table["outcome"]) <= {"hit", "repeat", "false", "ignored"}
        True
    """

    rule: str
    scope: str
    cases: pd.DataFrame
    lesions: pd.DataFrame
    ignored_lesions: pd.DataFrame
    marks: pd.DataFrame
    status: np.ndarray  #: per case: ``ok``, ``failed``, ``skipped`` or ``missing``
    slices: np.ndarray  #: per case; NaN where unknown
    lesion_case: np.ndarray
    mark_case: np.ndarray
    mark_lesion: np.ndarray  #: per mark: the counted lesion that it hits, or -1
    false: np.ndarray  #: per mark: it hits no lesion, counted or ignored
    notes: tuple[str, ...]  #: what a reader of the figures must be told
    training_patients_left_out: int
    exams: Dataset  #: the cases in scope, together with the unlabelled cases of their patients
    results: Results

    @cached_property
    def scored(self) -> np.ndarray:
        """Per case: the detector gave an answer."""
        return self.status == "ok"

    @cached_property
    def positive(self) -> np.ndarray:
        """Per case: it has a counted lesion."""
        return np.bincount(self.lesion_case, minlength=len(self.cases)) > 0

    @cached_property
    def normal(self) -> np.ndarray:
        """Per case: it was scored and has no lesion, not even an ignored one."""
        return self.scored & ~self.positive & ~self.cases["case"].isin(self.ignored_lesions["case"]).to_numpy()

    @cached_property
    def patient(self) -> np.ndarray:
        """Per case: its patient's number, which does not depend on the order of rows."""
        return pd.factorize(self.cases["patient"], sort=True)[0]

    @cached_property
    def breast(self) -> np.ndarray | None:
        """Per case: the number of its breast in one study. None unless the table gives every case's side."""
        keys, number = group_cases(self.cases, "breast")
        return number if keys["side"].notna().all() else None

    def units(self, unit: str) -> np.ndarray:
        """Per case: the number of its breast where the unit is ``breast``, and else its own."""
        if unit != "breast":
            return np.arange(len(self.cases))
        if self.breast is None:
            raise InputError("Scoring per breast needs each case's side: a 'view' such as lcc, or a 'side' column.")
        return self.breast

    @cached_property
    def scores(self) -> np.ndarray:
        """Per mark."""
        return self.marks["score"].to_numpy(np.float64)

    @cached_property
    def best_mark(self) -> np.ndarray:
        """Per lesion: its highest-scoring hit, or -1."""
        hits = np.flatnonzero(self.mark_lesion >= 0)
        hits = hits[np.argsort(-self.scores[hits], kind="stable")]
        found, first = np.unique(self.mark_lesion[hits], return_index=True)
        best = np.full(len(self.lesions), -1)
        best[found] = hits[first]
        return best

    @cached_property
    def lesion_scores(self) -> np.ndarray:
        """Per lesion: the score of its best hit, or minus infinity."""
        return np.append(self.scores, -np.inf)[self.best_mark]

    @cached_property
    def outcome(self) -> np.ndarray:
        """Per mark: ``hit``, ``repeat`` (a weaker hit on the same lesion), ``ignored`` or ``false``."""
        best = np.isin(np.arange(len(self.marks)), self.best_mark)
        return np.select([best, self.mark_lesion >= 0, self.false], ["hit", "repeat", "false"], "ignored")

    def case_values(self, column: str) -> np.ndarray:
        """A numeric column of ``cases``, NaN where it is empty or absent."""
        return numbers(self.cases, column)


def highest(scores: np.ndarray, groups: np.ndarray, count: int) -> np.ndarray:
    """``(count,)``: the highest score of each group, or minus infinity."""
    top = np.full(count, -np.inf)
    np.maximum.at(top, groups, scores)
    return top


def match_results(
    dataset: Dataset,
    results: Results,
    rule: str = "centre",
    split: str | None = None,
    training_patients: Collection[str] = (),
) -> Matches:
    """Decide for every mark which lesion it hits, if any. The arguments are those of ``evaluate``.

    Training patients and unlabelled cases are left out with their marks. A case that failed, was skipped or is
    missing from the results keeps its lesions, as misses, and does not count as a volume free of false positives.

    Raises:
        InputError: for unknown cases, marks that are not finite or not in the frame of the lesions, or a set
            without lesions or without any answer.

    Examples:
        >>> from monai_dbt import io
        >>> match_results(io.read_dataset("cohort"), io.read_results("results"), rule="iou").scope
        'split test'
    """
    check_results(dataset, results)
    in_scope, scope, left_out, scope_notes = held_out_scope(dataset, results, split, training_patients)
    labelled = in_scope.labelled()
    cases, ignore = labelled.cases, labelled.lesions["ignore"].to_numpy(bool)
    if ignore.all():
        raise InputError(
            f"Dataset {dataset.name!r} ({scope}) has no lesions to find in its {len(cases):,} labelled cases, so "
            "sensitivity is undefined. Check lesions.csv and the split."
        )
    answers = results.cases.set_index("case").reindex(cases["case"])
    status = answers["status"].astype(object).fillna("missing").to_numpy(str)
    if not (status == "ok").any():
        raise InputError(f"None of the {len(cases):,} labelled cases of {dataset.name!r} ({scope}) has a result.")

    ids, sizes = pd.Index(cases["case"]), image_sizes(cases, answers)
    marks = results.marks[results.marks["case"].isin(ids[status == "ok"])].reset_index(drop=True)
    lesion_case, mark_case = ids.get_indexer(labelled.lesions["case"]), ids.get_indexer(marks["case"])
    require_same_frame(marks, labelled.lesions, sizes[mark_case])
    assigned = assign_marks(marks, labelled.lesions, sizes[lesion_case, 0], rule)
    counted_position = np.append(np.where(ignore, -1, np.cumsum(~ignore) - 1), -1)

    notes = _unanswered_notes(ids, status, lesion_case[~ignore])
    if unlabelled := len(in_scope) - len(labelled):
        notes.append(f"Unlabelled cases are left out, with their marks: {unlabelled:,}.")
    if ignore.any():
        notes.append(f"Ignored lesions count neither as misses nor, when marked, as false positives: {ignore.sum():,}.")
    if len(marks) and (assigned < 0).all():
        notes.append(
            "No mark hits a lesion. If the marks come from another program, check that they are in pixels of the "
            "image as it is stored, with x the column and y the row of the top left corner, and slices from 0."
        )
    unread = dataset.cases[~dataset.cases["labelled"].astype(bool)]
    unread = unread.loc[unread["patient"].isin(in_scope.cases["patient"]), "case"] if len(unread) else []
    return Matches(
        rule=rule,
        scope=scope,
        cases=cases,
        lesions=labelled.lesions[~ignore].reset_index(drop=True),
        ignored_lesions=labelled.lesions[ignore].reset_index(drop=True),
        marks=marks,
        status=status,
        slices=sizes[:, 0],
        lesion_case=lesion_case[~ignore],
        mark_case=mark_case,
        mark_lesion=counted_position[assigned],
        false=assigned < 0,
        notes=(*scope_notes, *notes),
        training_patients_left_out=left_out,
        exams=dataset.select([*ids, *unread]) if len(unread) else labelled,
        results=results,
    )


def _unanswered_notes(ids: pd.Index, status: np.ndarray, lesion_case: np.ndarray) -> list[str]:
    phrases = {"failed": "failed", "skipped": "were skipped", "missing": "are missing from the results"}
    return [
        f"{(status == kind).sum():,} of {len(ids):,} cases {phrase} ({name_some(ids[status == kind])}). Their lesions "
        f"({(status[lesion_case] == kind).sum():,}) count as missed, and they are left out of the false-positive rate."
        for kind, phrase in phrases.items()
        if (status == kind).any()
    ]
