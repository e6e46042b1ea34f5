"""Breasts and exams: which cases belong together, and one score for each."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from monai_dbt.core.dataset import Case, Dataset, side_and_view
from monai_dbt.core.errors import unknown_name
from monai_dbt.core.results import Results

LEVELS = ("breast", "exam")


def exam_scores(results: Results, cases: Dataset | Iterable[Case] | None = None, per: str = "exam") -> pd.DataFrame:
    """Give each exam, or each breast in an exam, the score of the highest mark in any of its views.

    The table has ``patient, study``, then ``side`` for breasts, then ``views, status, score`` and the ``case`` that
    holds the best mark. The highest score comes first. Where a view failed, was skipped or is missing, the status is
    ``incomplete`` and the score is empty, so that it cannot be read as a low one. Views without any mark score 0, or
    less than every mark where some marks score 0 or less. A case whose side is unknown has a row of its own.

    Args:
        results: the marks of any detector.
        cases: a dataset or a list of cases, which says what belongs together. Exams that the results do not touch
            are left out. By default the ``patient``, ``study`` and ``side`` in the results' own table are used.
        per: ``exam`` or ``breast``.

    Examples:
        >>> from monai_dbt import io
        >>> scores = exam_scores(io.read_results("results"), io.read_dataset("cohort"), per="breast")
        >>> list(scores)
        ['patient', 'study', 'side', 'views', 'status', 'score', 'case']
    """
    if per not in LEVELS:
        raise unknown_name("level", per, LEVELS)
    if cases is None:
        table = results.cases[results.cases["status"] != "skipped"]  # these are other objects, such as 2D images
    elif isinstance(cases, Dataset):
        table = cases.cases
    else:
        rows = [(case.id, case.patient, case.study, case.side) for case in cases]
        table = pd.DataFrame(rows, columns=["case", "patient", "study", "side"])
    keys, group = group_cases(table, per)
    scores = score_groups(results, table["case"], group)
    if per == "breast":  # a failed view of unknown side may be one of either breast
        exam = group_cases(table, "exam")[1]
        lost = (scores["status"].to_numpy() != "ok")[group] & keys["side"].isna().to_numpy()
        scores.loc[group[np.isin(exam, exam[lost])], ["status", "score"]] = ["incomplete", np.nan]
    scores = keys.groupby(group).first().join(scores).loc[np.unique(group[table["case"].isin(results.cases["case"])])]
    return scores.sort_values("score", ascending=False, kind="stable", ignore_index=True)


def group_cases(cases: pd.DataFrame, per: str) -> tuple[pd.DataFrame, np.ndarray]:
    """What identifies each case's exam or breast, and its number, which does not depend on the order of rows."""
    keys = cases.reindex(columns=["patient", "study"]).astype("string").replace("", pd.NA).reset_index(drop=True)
    alone = keys.isna().all(axis=1)
    if per == "breast":
        keys["side"] = pd.array(sides(cases), "string")
        alone |= keys["side"].isna()
    apart = keys.assign(case=np.where(alone, cases["case"], ""))
    return keys, apart.groupby(list(apart), dropna=False).ngroup().to_numpy()


def sides(cases: pd.DataFrame) -> list[str | None]:
    """``left``, ``right`` or None for each case, from the columns ``view`` and ``side`` or ``laterality``."""
    view, side, laterality = cases.reindex(columns=["view", "side", "laterality"]).to_numpy(object, na_value="").T
    cells = list(zip(view, np.where(side == "", laterality, side), strict=True))
    known = {pair: side_and_view(*pair)["side"] for pair in set(cells)}
    return [known[pair] for pair in cells]


def score_groups(results: Results, ids: pd.Series, group: np.ndarray) -> pd.DataFrame:
    """``views, status, score, case`` for each number in ``group``, which has an entry for each of the cases ``ids``."""
    views = np.bincount(group)
    answered = ids.isin(results.cases.loc[results.cases["status"] == "ok", "case"]).to_numpy()
    complete = np.bincount(group, answered) == views
    position, scores = pd.Index(ids).get_indexer(results.marks["case"]), results.marks["score"].to_numpy(np.float64)
    falling = np.argsort(-scores, kind="stable")
    falling = falling[np.append(answered, False)[position[falling]]]
    marked, first = np.unique(group[position[falling]], return_index=True)
    score, case = np.full(len(views), np.ceil(scores.min(initial=1)) - 1), np.full(len(views), None, object)
    score[marked], case[marked] = scores[falling[first]], ids.to_numpy()[position[falling[first]]]
    status = np.where(complete, "ok", "incomplete")
    return pd.DataFrame({"views": views, "status": status, "score": np.where(complete, score, np.nan), "case": case})
