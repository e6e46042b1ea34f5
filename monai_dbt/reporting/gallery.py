"""Chooses the lesions and marks that a report pictures."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from monai_dbt.core.errors import InputError
from monai_dbt.metrics.evaluation import Evaluation

PICTURES, MOST_PICTURES = 12, 200  # Those with a stack of slices.
SINGLE_PICTURES, MOST_NEEDED = 200, 1000  # Those without: as a rule, and where there are more misses or marked cases.

Row = dict[Any, Any]


@dataclass(frozen=True, eq=False)
class Finding:
    """A mark, a lesion, or a lesion with its best hit. ``lesions`` are all those of the case, drawn for context."""

    case: str
    mark: Row | None = None
    lesion: Row | None = None
    lesions: tuple[Row, ...] = ()
    answered: bool = True  #: the detector gave a result for the case
    stack: bool = True  #: the slices around it are pictured too
    missed: bool = False  #: a lesion without a hit at the threshold at which the report opens

    @property
    def subject(self) -> Row:
        """The row on whose slice the picture opens."""
        return (self.lesion if self.missed else self.mark or self.lesion) or {}


def lesion_findings(evaluation: Evaluation, threshold: float, stacks: int = PICTURES) -> list[Finding]:
    """Every miss and as many hits as there is room for, by falling score. ``stacks`` of each get a stack of slices."""
    matches = evaluation.matches
    order = np.argsort(-matches.lesion_scores, kind="stable")
    found = matches.lesion_scores >= threshold
    misses = spread(order[~found[order]], MOST_NEEDED)
    hits = spread(order[found[order]], max(SINGLE_PICTURES - len(misses), stacks))
    stacked = {*spread(hits, stacks), *spread(misses, stacks)}
    return [
        _finding(evaluation, matches.lesion_case[i], matches.best_mark[i], i, stack=i in stacked, missed=not found[i])
        for i in ([*hits, *misses] if stacks else [])
    ]


def false_findings(evaluation: Evaluation, count: int = PICTURES) -> list[Finding]:
    """The false positives with the highest scores."""
    matches, false = evaluation.matches, np.flatnonzero(evaluation.counted_false)
    worst = false[np.argsort(-matches.scores[false], kind="stable")[:count]]
    return [_finding(evaluation, matches.mark_case[i], i, -1) for i in worst]


def leading_findings(marks: pd.DataFrame, threshold: float, stacks: int = 2 * PICTURES) -> list[Finding]:
    """The marks to picture without labels, by falling score.

    First chosen is the best mark of each case that reaches the threshold, then the other marks that reach it, then the
    best mark of each remaining case. The first ``stacks`` of them get a stack of slices.
    """
    ranked = marks.sort_values("score", ascending=False, kind="stable").reset_index(drop=True)
    best, reaches = ~ranked["case"].duplicated(), ranked["score"] >= threshold
    wanted = np.concatenate([np.flatnonzero(part) for part in (best & reaches, ~best & reaches, best & ~reaches)])
    chosen = wanted[: np.clip((best & reaches).sum(), SINGLE_PICTURES, MOST_NEEDED) if stacks else 0]
    rows, stacked = ranked.loc[np.sort(chosen)].to_dict("index"), set(chosen[:stacks])
    return [Finding(mark["case"], mark, stack=place in stacked) for place, mark in rows.items()]


def require_count(pictures: int) -> None:
    """Raise ``InputError`` for a number of pictures that a report cannot hold."""
    if not 0 <= pictures <= MOST_PICTURES:
        raise InputError(f"A gallery holds 0 to {MOST_PICTURES} pictures, not {pictures}.")


def spread(items: np.ndarray, count: int) -> np.ndarray:
    """Up to ``count`` of the items, evenly from the first to the last."""
    return items[np.linspace(0, len(items) - 1, min(count, len(items))).round().astype(int)]


def _finding(evaluation: Evaluation, case_row: int, mark_row: int, lesion_row: int, **how: bool) -> Finding:
    matches = evaluation.matches
    case = matches.cases["case"].iloc[case_row]
    tables = (matches.lesions, matches.ignored_lesions)
    return Finding(
        case,
        mark=matches.marks.iloc[mark_row].to_dict() if mark_row >= 0 else None,
        lesion=matches.lesions.iloc[lesion_row].to_dict() if lesion_row >= 0 else None,
        lesions=tuple(row for table in tables for row in table[table["case"] == case].to_dict("records")),
        answered=bool(matches.scored[case_row]),
        **how,
    )
