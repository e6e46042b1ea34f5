"""Sensitivity within subgroups, at the operating points of the whole set."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from monai_dbt.core.errors import InputError, unknown_name
from monai_dbt.metrics.evaluation import Evaluation
from monai_dbt.metrics.intervals import blocks, fraction_estimate
from monai_dbt.metrics.matching import Matches

MOST_AUTOMATIC_GROUPS, MOST_GROUPS = 8, 200
_SIZE_EDGES_MM = (0, 10, 20, np.inf)
_NOT_AUTOMATIC = {
    *("case", "image", "patient", "study", "projections", "labelled", "pixel_mm", "slice_mm", "slices", "rows"),
    *("columns", "x", "y", "z", "width", "height", "slice", "depth", "ignore", "seed", "size", "mass_number"),
}


def subgroups(evaluation: Evaluation, by: Sequence[str] | None = None) -> pd.DataFrame:
    """Give the sensitivity within each subgroup, such as small lesions or dense breasts, as a table.

    Every subgroup is read at the thresholds of the whole set, as a deployed detector would be. The evaluation's
    ``unit`` holds here too: a volume or a breast belongs to every group that one of its lesions belongs to.

    Args:
        evaluation: as ``evaluate`` returns it.
        by: ``size`` (the box's longer side) or columns of either table; write ``cases.NAME`` where both have it.
            Numbers with many values are cut into quartiles. By default: size, and each column that sorts the
            patients into a few groups.

    Returns:
        ``column, group, lesions, targets, patients``, where targets are counted in the evaluation's unit. Then come
        the sensitivity under each rate's name and ``mean_sensitivity, low, high``. Columns of the cases also get
        ``volumes`` and the group's own false-positive rates, ``fps_at_RATE``.

    Examples:
        >>> from monai_dbt import io, metrics
        >>> evaluation = metrics.evaluate(io.read_dataset("cohort"), io.read_results("results"), bootstrap=0)
        >>> set(subgroups(evaluation, ["size", "density"])["column"]) == {"size", "density"}
        True
    """
    matches, patient = evaluation.matches, evaluation.target_patient
    corner = np.interp(evaluation.fps, evaluation.curve.fps, np.arange(evaluation.curve.stairs.corners))
    found = _credit(evaluation, corner)  # (rates, targets)
    kept = matches.scores[evaluation.counted_false] >= np.c_[[evaluation.threshold(rate) for rate in evaluation.fps]]
    false_case = matches.mark_case[evaluation.counted_false]

    rows, members = [], []
    for column in automatic_columns(matches) if by is None else dict.fromkeys(by):
        groups, of_cases = _groups(matches, column)
        for code, name in enumerate(groups.categories):
            within = groups.codes == code
            lesions = within[matches.lesion_case] if of_cases else within
            member = np.bincount(evaluation.lesion_target, lesions) > 0
            row = {"column": column, "group": name, "lesions": lesions.sum(), "targets": member.sum()}
            row["patients"] = len(set(patient[member]))
            if member.any():
                row |= {f"{r:g}": value for r, value in zip(evaluation.fps, found[:, member].mean(1), strict=True)}
            if of_cases:
                row["volumes"] = np.count_nonzero(evaluation.case_share[within])
                rates = kept[:, within[false_case]].sum(axis=1) / (evaluation.case_share[within].sum() or np.nan)
                row |= {f"fps_at_{r:g}": value for r, value in zip(evaluation.fps, rates, strict=True)}
            rows.append(row)
            members.append(member)

    drawn = _drawn_means(evaluation, np.array(members, np.float32).reshape(len(rows), len(patient)))
    for row, member, samples in zip(rows, members, drawn.T, strict=True):
        if member.any():
            mean = fraction_estimate(found[:, member].mean(), samples, row["patients"])
            row |= {"mean_sensitivity": mean.value, "low": mean.low, "high": mean.high}
    names = [f"{rate:g}" for rate in evaluation.fps]
    columns = [
        "column",
        "group",
        "lesions",
        "targets",
        "patients",
        *names,
        "mean_sensitivity",
        "low",
        "high",
        "volumes",
    ]
    return pd.DataFrame(rows, columns=[*columns, *(f"fps_at_{name}" for name in names)]).astype({"volumes": "Int64"})


def automatic_columns(matches: Matches) -> list[str]:
    """Size, and the columns with a few values that patients share. A name or an id is never one of them."""
    columns = ["size"]
    for table, patient in ((matches.lesions, matches.patient[matches.lesion_case]), (matches.cases, matches.patient)):
        for column in table.columns.difference(_NOT_AUTOMATIC, sort=False):
            values = table[column].replace("", np.nan).nunique()
            few = values <= min(MOST_AUTOMATIC_GROUPS, len(np.unique(patient)) / 2)
            if values > 1 and (few or column == "kind"):
                columns.append(f"cases.{column}" if table is matches.cases and column in matches.lesions else column)
    return columns


def _groups(matches: Matches, column: str) -> tuple[pd.Categorical, bool]:
    """The group of each row, and whether the rows are cases rather than lesions."""
    if column == "size" and column not in matches.lesions:
        return _size_groups(matches), False
    of_cases = column not in matches.lesions
    table, name = (matches.cases, column.removeprefix("cases.")) if of_cases else (matches.lesions, column)
    if name not in table:
        raise unknown_name("column for subgroups", column, {"size", *matches.lesions, *matches.cases})
    values = table[name].replace("", np.nan)
    numbers = pd.to_numeric(values, errors="coerce")
    numeric = numbers.count() == values.count() and name not in ("case", "patient", "study")
    if numeric and numbers.nunique() > MOST_AUTOMATIC_GROUPS:
        return _with_unknown(_quantile_groups(numbers, 4)), of_cases
    if values.nunique() > MOST_GROUPS:
        raise InputError(f"Column {column!r} has {values.nunique():,} values; subgroups take up to {MOST_GROUPS}.")
    text = values.astype("string").str.removesuffix(".0") if numeric else values.astype("string")
    order = text.iloc[np.argsort(numbers.to_numpy(np.float64, na_value=np.nan))] if numeric else text.sort_values()
    return _with_unknown(pd.Categorical(text, order.dropna().unique())), of_cases


def _size_groups(matches: Matches) -> pd.Categorical:
    pixels = matches.lesions[["width", "height"]].max(axis=1)
    size = pixels * matches.case_values("pixel_mm")[matches.lesion_case]
    if size.isna().all():
        return _quantile_groups(pixels, 3, " px")
    names = ["under 10 mm", "10 to 20 mm", "20 mm and over"]
    return _with_unknown(pd.cut(size.round(6), _SIZE_EDGES_MM, right=False, labels=names).array)


def _quantile_groups(numbers: pd.Series, count: int, unit: str = "") -> pd.Categorical:
    """About equally large groups, named by the least and greatest value in each."""
    part = np.ceil(numbers.rank(method="max", pct=True) * count - 1e-9)
    ranges = numbers.groupby(part).agg(["min", "max"])
    names = {key: f"{low:g} to {high:g}{unit}" for key, low, high in ranges.itertuples()}
    return pd.Categorical(part.map(names), list(dict.fromkeys(names.values())))


def _with_unknown(groups: pd.Categorical) -> pd.Categorical:
    return groups.add_categories("(not given)").fillna("(not given)").remove_unused_categories()


def _credit(evaluation: Evaluation, corner: np.ndarray) -> np.ndarray:
    """``(..., targets)``: 1 for a target found by this point of the staircase, a fraction within a tie, else 0."""
    begins = np.full(len(evaluation.curve.marked), np.inf)
    begins[evaluation.curve.marked] = evaluation.curve.stairs.positive_corner - 1
    return (corner[..., None] - begins).clip(0, 1)


def _drawn_means(evaluation: Evaluation, members: np.ndarray) -> np.ndarray:
    """``(samples, groups)`` mean sensitivities; NaN where a sample holds none of a group's targets."""
    means = np.empty((len(evaluation.draws), len(members)))
    for block in blocks(len(means), members.shape[1] * len(evaluation.fps)):
        times = evaluation.draws[block][:, evaluation.target_patient].astype(np.float32)
        found = _credit(evaluation, evaluation.samples.corner[block]).mean(axis=1, dtype=np.float32)
        with np.errstate(invalid="ignore"):
            means[block] = (times * found) @ members.T / (times @ members.T)
    return means
