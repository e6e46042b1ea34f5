"""Checks results against a dataset and decides what each mark is. No statistic is computed here."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from monai_dbt.core.dataset import Dataset
from monai_dbt.core.errors import InputError
from monai_dbt.core.results import Results
from monai_dbt.metrics.hit_rules import assign_marks

_SIDE_OF_VIEW = r"^([lr])[-_ ]?(?:cc|ml|lm|xcc|fb|sio|iso)"


@dataclass(frozen=True, eq=False)
class Matches:
    """The labelled cases in scope, their counted lesions and their marks, with arrays that link them by position."""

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
        """Per case: the number of its breast in one study. None unless ``laterality`` or ``view`` gives every side."""
        for column, pattern in (("laterality", r"^([lr])"), ("view", _SIDE_OF_VIEW)):
            if column in self.cases:
                side = self.cases[column].astype("string").str.lower().str.extract(pattern)[0]
                if side.notna().all():
                    keys = self.cases.filter(["patient", "study"]).assign(side=side)
                    return keys.groupby(list(keys), dropna=False).ngroup().to_numpy()
        return None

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
        return _numbers(self.cases, column)


def highest(scores: np.ndarray, groups: np.ndarray, count: int) -> np.ndarray:
    """``(count,)``: the highest score of each group, or minus infinity."""
    top = np.full(count, -np.inf)
    np.maximum.at(top, groups, scores)
    return top


def require_finite(table: pd.DataFrame, columns: list[str], what: str) -> None:
    """Raise ``InputError`` unless the table has these columns and they hold only finite numbers."""
    for column in columns:
        if column not in table:
            raise InputError(f"The {what} have no {column!r} column.")
        bad = ~np.isfinite(_numbers(table, column))
        if bad.any():
            row = int(bad.argmax())
            case = f", case {str(table['case'].iloc[row])!r}" if "case" in table else ""
            raise InputError(
                f"In {bad.sum():,} of the {what}, {column!r} is not a finite number "
                f"(the first is {table[column].iloc[row]} in data row {row + 1}{case}). Correct or remove those rows."
            )


def match_results(dataset: Dataset, results: Results, rule: str = "centre", split: str | None = None) -> Matches:
    """Match marks to lesions.

    Unlabelled cases are left out with their marks. A case that failed, was skipped or is missing from the results
    keeps its lesions, as misses, and does not count as a volume free of false positives.

    Raises:
        InputError: for unknown cases, non-finite marks, or a set without lesions or without any answer.
    """
    _check_results(dataset, results)
    in_scope, scope = scope_of(dataset, results, split)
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
    slices = _numbers(answers, "slices")
    slices = np.where(np.isnan(slices), _numbers(cases, "slices"), slices)

    ids = pd.Index(cases["case"])
    marks = results.marks[results.marks["case"].isin(ids[status == "ok"])].reset_index(drop=True)
    lesion_case = ids.get_indexer(labelled.lesions["case"])
    assigned = assign_marks(marks, labelled.lesions, slices[lesion_case], rule)
    counted_position = np.append(np.where(ignore, -1, np.cumsum(~ignore) - 1), -1)

    notes = _unanswered_notes(ids, status, lesion_case[~ignore])
    if unlabelled := len(in_scope) - len(labelled):
        notes.append(f"Unlabelled cases are left out, with their marks: {unlabelled:,}.")
    if ignore.any():
        notes.append(f"Ignored lesions count neither as misses nor, when marked, as false positives: {ignore.sum():,}.")
    held_out = scope.startswith("fold") or results.about.get("split") not in (None, "train")
    if "split" in cases and not held_out and (trained := (cases["split"] == "train").sum()):
        notes.append(f"Cases of the train split are included: {trained:,}. A model trained on them scores too well.")
    return Matches(
        rule=rule,
        scope=scope,
        cases=cases,
        lesions=labelled.lesions[~ignore].reset_index(drop=True),
        ignored_lesions=labelled.lesions[ignore].reset_index(drop=True),
        marks=marks,
        status=status,
        slices=slices,
        lesion_case=lesion_case[~ignore],
        mark_case=ids.get_indexer(marks["case"]),
        mark_lesion=counted_position[assigned],
        false=assigned < 0,
        notes=tuple(notes),
    )


def _numbers(table: pd.DataFrame, column: str) -> np.ndarray:
    if column not in table:
        return np.full(len(table), np.nan)
    return pd.to_numeric(table[column], errors="coerce").to_numpy(np.float64, na_value=np.nan)


def _check_results(dataset: Dataset, results: Results) -> None:
    marks, listed = results.marks, results.cases["case"]
    require_finite(marks, ["score", "x", "y", "width", "height", "slice"], "marks")
    marked = marks["case"].drop_duplicates()
    for names in (marked, listed[results.cases["status"] == "ok"]):
        unknown = names[~names.isin(dataset.cases["case"])]
        if len(unknown):
            raise InputError(
                f"The results name cases that dataset {dataset.name!r} does not have: {name_some(unknown)}. "
                f"Its cases are named like {name_some(dataset.cases['case'][:1])}; ids must match exactly."
            )
    if listed.duplicated().any():
        raise InputError(f"The results list a case twice: {name_some(listed[listed.duplicated()])}.")
    if len(unlisted := marked[~marked.isin(listed)]):
        raise InputError(f"The results have marks for cases that their cases.csv does not list: {name_some(unlisted)}.")


def _unanswered_notes(ids: pd.Index, status: np.ndarray, lesion_case: np.ndarray) -> list[str]:
    phrases = {"failed": "failed", "skipped": "were skipped", "missing": "are missing from the results"}
    return [
        f"{(status == kind).sum():,} of {len(ids):,} cases {phrase} ({name_some(ids[status == kind])}). Their lesions "
        f"({(status[lesion_case] == kind).sum():,}) count as missed, and they are left out of the false-positive rate."
        for kind, phrase in phrases.items()
        if (status == kind).any()
    ]


def name_some(names: Iterable[object], most: int = 3) -> str:
    """``'a', 'b', 'c' and 7 more``, for messages."""
    distinct = list(dict.fromkeys(names))
    rest = f" and {len(distinct) - most:,} more" if len(distinct) > most else ""
    return ", ".join(repr(str(name)) for name in distinct[:most]) + rest


def scope_of(dataset: Dataset, results: Results, split: str | None = None) -> tuple[Dataset, str]:
    """The part of the dataset to score, and a phrase for it.

    That is ``split`` if given. Otherwise it is the smallest set of whole splits, or of whole folds, that holds every
    case of the results, so that a case left out of them is noticed. Only results that name a split which the dataset
    does not record (one drawn by a training run) are taken at their word.
    """
    cases = dataset.cases
    if split is not None:
        chosen = dataset.split(split)
        if not len(chosen):
            known = f"It has {name_some(cases['split'])}." if "split" in cases else "It has no 'split' column."
            raise InputError(f"Dataset {dataset.name!r} has no cases in split {split!r}. {known}")
        return chosen, f"split {split}"

    listed = cases["case"].isin(results.cases["case"])
    options = [(pd.Series(True, cases.index), "all cases")]
    for column in ("split", "fold"):
        if column in cases and listed.any():
            values = cases.loc[listed, column].drop_duplicates()
            names = ", ".join(sorted(str(value).removesuffix(".0") for value in values.dropna())) or "unset"
            options.append((cases[column].isin(values), f"{column} {names}"))
    drawn_by_run = "split" not in cases or (results.about.get("fold") is not None and "fold" not in cases)
    if results.about.get("split") and drawn_by_run:
        options.append((listed, f"the run's own split {results.about['split']}"))
    members, phrase = min(options, key=lambda option: option[0].sum())
    return dataset.select(cases.loc[members, "case"]), phrase
