"""A results folder: ``marks.csv``, ``cases.csv`` and ``about.json``."""

import json
from pathlib import Path
from typing import Any

import pandas as pd

from monai_dbt.core.errors import InputError, raise_problems, reading
from monai_dbt.core.files import PathLike, write_json
from monai_dbt.core.results import EXAM_COLUMNS, MARK_COLUMNS, STATUS_COLUMNS, Results
from monai_dbt.io.folders.dataset import BOX_COLUMNS, flag_rows
from monai_dbt.io.folders.tables import ColumnType, read_table, write_table

FORMAT_VERSION = 1

_DERIVED = ("metrics.json", "froc.csv", "report.html")
_SIZES: dict[str, ColumnType] = dict.fromkeys(("slices", "rows", "columns"), "integer")
_FACTS: dict[str, ColumnType] = {
    **dict.fromkeys(("reason", *EXAM_COLUMNS, "pixel_source", "slice_source", "image_key"), "text"),
    **dict.fromkeys(("pixel_mm", "slice_mm"), "number"),
    "seen_in_training": "flag",
}


def read_results(folder: PathLike) -> Results:
    """Read and check a results folder. Other detectors' marks need no ``z``, ``depth`` or ``about.json``."""
    folder = Path(folder)
    for name in ("marks.csv", "cases.csv"):
        if not (folder / name).is_file():
            raise InputError(
                f"{folder} is not a results folder: it has no {name}. It needs marks.csv, and a cases.csv that gives "
                "the 'status' (ok, failed or skipped) of every case."
            )
    about = _read_about(folder / "about.json")
    problems: list[str] = []
    path = folder / "cases.csv"
    cases = read_table(path, {"case": "text", "status": "text"}, _FACTS | _SIZES)
    cases = _columns_first(cases, STATUS_COLUMNS)
    cases = cases.assign(
        status=cases["status"].str.lower(), reason=cases["reason"].astype(object).fillna("").astype(str)
    )
    unknown = ~cases["status"].isin(["ok", "failed", "skipped"])
    problems += flag_rows(cases, unknown, path, "the status {status!r} is not ok, failed or skipped.")
    problems += flag_rows(cases, cases["case"].duplicated(), path, "the case {case!r} is listed twice.")

    path = folder / "marks.csv"
    required: dict[str, ColumnType] = {**BOX_COLUMNS, "slice": "number", "score": "number"}
    marks = _columns_first(read_table(path, required, {"z": "number", "depth": "number"}), MARK_COLUMNS)
    marks["depth"] = marks["depth"].fillna(1)
    marks["z"] = marks["z"].fillna((marks["slice"] - marks["depth"] // 2).clip(lower=0))
    marks = marks.astype({name: int for name in ("slice", "z", "depth") if (marks[name] % 1 == 0).all()})
    stray = ~marks["case"].isin(cases["case"]) & ~marks["case"].duplicated()
    problems += flag_rows(marks, stray, path, "the case {case!r} is not in cases.csv.")
    negative = marks[["width", "height"]].min(axis=1) < 0
    problems += flag_rows(marks, negative, path, "the box is {width:g} x {height:g} pixels; neither can be negative.")
    raise_problems(problems)
    return Results(marks.reset_index(drop=True), cases.reset_index(drop=True), about)


def write_results(results: Results, folder: PathLike) -> None:
    """Write a results folder. ``cases.csv`` goes first and comes back last, so a half-written one is never read.

    The scores and the report of marks that are replaced go with them.
    """
    folder = Path(folder)
    require_results_folder(folder)
    replaced = ("cases.csv", *_DERIVED) if (folder / "marks.csv").exists() else ()
    for name in replaced:
        (folder / name).unlink(missing_ok=True)
    write_json(folder / "about.json", {"format_version": FORMAT_VERSION, **results.about})
    write_table(_columns_first(results.marks, MARK_COLUMNS), folder / "marks.csv")
    cases = _columns_first(results.cases, STATUS_COLUMNS)
    write_table(cases.astype(dict.fromkeys(_SIZES, "Int64")), folder / "cases.csv")


def require_results_folder(folder: PathLike) -> None:
    """Refuse a folder where results would overwrite a dataset's ``cases.csv``."""
    table = Path(folder) / "cases.csv"
    if not table.exists():
        return
    if not table.with_name("marks.csv").exists() or "image" in read_table(table, optional={"image": "text"}):
        raise InputError(f"{folder} holds a cases.csv that is not one of results. Choose another output folder.")


def _read_about(path: Path) -> dict[str, Any]:
    if not path.exists():
        return {}
    with reading(path):
        about = dict(json.loads(path.read_bytes()))
    if (version := about.pop("format_version", FORMAT_VERSION)) != FORMAT_VERSION:
        raise InputError(f"{path} has the format version {version}; this release reads {FORMAT_VERSION}. Upgrade it.")
    return about


def _columns_first(table: pd.DataFrame, columns: tuple[str, ...]) -> pd.DataFrame:
    return table.reindex(columns=[*columns, *(name for name in table if name not in columns)])
