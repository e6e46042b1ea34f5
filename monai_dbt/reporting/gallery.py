"""Chooses the lesions and marks that a report pictures."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from monai_dbt.core.errors import InputError
from monai_dbt.metrics.evaluation import Evaluation

PICTURES, MOST_PICTURES = 12, 200

Row = dict[Any, Any]


@dataclass(frozen=True, eq=False)
class Finding:
    """A mark, a lesion, or a lesion with its best hit. ``lesions`` are all those of the case, drawn for context."""

    case: str
    mark: Row | None = None
    lesion: Row | None = None
    lesions: tuple[Row, ...] = ()
    answered: bool = True  #: the detector gave a result for the case

    @property
    def subject(self) -> Row:
        """The row on whose slice the picture opens."""
        return self.mark or self.lesion or {}


def lesion_findings(evaluation: Evaluation, threshold: float, count: int = PICTURES) -> list[Finding]:
    """Up to ``count`` hits and as many misses, each spread evenly from the highest score to the lowest."""
    matches = evaluation.matches
    order = np.argsort(-matches.lesion_scores, kind="stable")
    found = matches.lesion_scores[order] >= threshold
    chosen = [*spread(order[found], count), *spread(order[~found], count)]
    return [_finding(evaluation, matches.lesion_case[i], matches.best_mark[i], i) for i in chosen]


def false_findings(evaluation: Evaluation, count: int = PICTURES) -> list[Finding]:
    """The false positives with the highest scores."""
    matches, false = evaluation.matches, np.flatnonzero(evaluation.counted_false)
    worst = false[np.argsort(-matches.scores[false], kind="stable")[:count]]
    return [_finding(evaluation, matches.mark_case[i], i, -1) for i in worst]


def leading_findings(marks: pd.DataFrame, count: int) -> list[Finding]:
    """Each case's best mark, then each case's second best and so on, up to ``count``; listed by falling score."""
    ranked = marks.sort_values("score", ascending=False, kind="stable").reset_index(drop=True)
    chosen = ranked.groupby("case").cumcount().sort_values(kind="stable").index[:count].sort_values()
    return [Finding(mark["case"], mark) for mark in ranked.loc[chosen].to_dict("records")]


def require_count(pictures: int) -> None:
    """Raise ``InputError`` for a number of pictures that a report cannot hold."""
    if not 0 <= pictures <= MOST_PICTURES:
        raise InputError(f"A gallery holds 0 to {MOST_PICTURES} pictures, not {pictures}.")


def spread(items: np.ndarray, count: int) -> np.ndarray:
    """Up to ``count`` of the items, evenly from the first to the last."""
    return items[np.linspace(0, len(items) - 1, min(count, len(items))).round().astype(int)]


def _finding(evaluation: Evaluation, case_row: int, mark_row: int, lesion_row: int) -> Finding:
    matches = evaluation.matches
    case = matches.cases["case"].iloc[case_row]
    tables = (matches.lesions, matches.ignored_lesions)
    return Finding(
        case,
        mark=matches.marks.iloc[mark_row].to_dict() if mark_row >= 0 else None,
        lesion=matches.lesions.iloc[lesion_row].to_dict() if lesion_row >= 0 else None,
        lesions=tuple(row for table in tables for row in table[table["case"] == case].to_dict("records")),
        answered=bool(matches.scored[case_row]),
    )
