"""A dataset folder: ``cases.csv``, ``lesions.csv`` and, if a reader rejected places, ``negatives.csv``."""

import os
import shutil
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from monai_dbt.core.dataset import SPLITS, Dataset
from monai_dbt.core.errors import InputError, raise_problems
from monai_dbt.core.files import PathLike, atomic_path
from monai_dbt.io.folders.tables import ColumnType, read_table, write_table

BOX_COLUMNS: dict[str, ColumnType] = {
    "case": "text",
    **dict.fromkeys(("x", "y", "width", "height"), "number"),
    "slice": "integer",
}

CASE_OPTIONS: dict[str, ColumnType] = {
    **dict.fromkeys(("patient", "patient_id", "study", "view", "split", "projections"), "text"),
    **dict.fromkeys(("series_uid", "sop_uid"), "text"),
    **dict.fromkeys(("pixel_mm", "slice_mm"), "number"),
    **dict.fromkeys(("fold", "slices", "rows", "columns"), "integer"),
    **dict.fromkeys(("labelled", "labeled", "turned"), "flag"),
}
LESION_OPTIONS: dict[str, ColumnType] = {"depth": "number", "kind": "text", "ignore": "flag"}
_OTHER_NAMES = {"labeled": "labelled", "patient_id": "patient"}  # missed, these would leak or make false negatives
_PATH_COLUMNS = ("image", "projections")
_SPLIT_SPELLINGS = {"training": "train", "valid": "val", "validation": "val", "testing": "test"}


def read_dataset(folder: PathLike, problems: list[str] | None = None) -> Dataset:
    """Read and check the tables of a dataset. No image is opened.

    Args:
        folder: the folder that holds ``cases.csv`` and ``lesions.csv``.
        problems: a list that receives a message for each bad row, which is then left out. Without it, one
            ``InputError`` lists all that is wrong.

    Examples:
        >>> from monai_dbt import io
        >>> dataset = io.read_dataset("cohort")
        >>> len(dataset), next(iter(dataset)).id
        (8, 'sim0-00000')
    """
    table = cases_table(folder)
    found: list[str] = []
    cases = _read_cases(table, found)
    lesions = _read_lesions(table.with_name("lesions.csv"), cases, found, cases_are_sound=not found)
    negatives = _read_negatives(table.with_name("negatives.csv"), cases, found, cases_are_sound=not found)
    found += leaks(cases)
    if problems is None:
        raise_problems(found)
    else:
        problems += found
    rows: dict[str, list[int]] = {}
    for row, case in lesions["case"].items():
        rows.setdefault(case, []).append(row)
    dataset = Dataset(cases.reset_index(drop=True), lesions.reset_index(drop=True), table.resolve().parent.name, rows)
    return dataset if negatives is None else replace(dataset, negatives=negatives.reset_index(drop=True))


def read_cases(folder: PathLike) -> Dataset:
    """Only the cases of a dataset, as prediction needs them; ``lesions.csv`` may be absent."""
    table = cases_table(folder)
    found: list[str] = []
    cases = _read_cases(table, found).reset_index(drop=True)
    raise_problems(found)
    return Dataset(cases, _completed(pd.DataFrame(columns=list(BOX_COLUMNS))), table.resolve().parent.name)


def write_dataset(dataset: Dataset, folder: PathLike) -> None:
    """Write the tables of a dataset. Paths inside the folder become relative, so that it can be moved.

    Examples:
        >>> from monai_dbt import io
        >>> io.write_dataset(io.read_dataset("cohort").split("train"), "training_cases")
    """
    folder = Path(os.path.abspath(folder))  # noqa: PTH100 - links stay as the user named them
    cases, lesions = dataset.cases.copy(), dataset.lesions
    for column in cases.columns.intersection(_PATH_COLUMNS):
        cases[column] = cases[column].map(lambda path: _relative(str(path), folder), na_action="ignore")
    unused = [name for name in ("depth", "ignore") if name in lesions and not lesions[name].dropna().any()]
    tables = {"cases.csv": cases, "lesions.csv": lesions.drop(columns=unused), "negatives.csv": dataset.negatives}
    if dataset.negatives.empty:
        del tables["negatives.csv"]
    with ExitStack() as together:  # On a full disk, no new table is left beside an old one.
        for name, table in tables.items():
            write_table(table, together.enter_context(atomic_path(folder / name)))
    if dataset.negatives.empty:
        (folder / "negatives.csv").unlink(missing_ok=True)


def image_path(files: Sequence[Path], links: Path) -> Path:
    """What ``cases.csv`` gives as the image of DICOM files. A series that shares its folder is linked in ``links``."""
    if len(files) == 1:
        return files[0]
    folder, own = files[0].parent, set(files)
    if {file.parent for file in own} == {folder} and all(file in own for file in folder.glob("[!.]*")):
        return folder
    wanted = {links / f"{number:04}.dcm": file for number, file in enumerate(files)}
    links.mkdir(parents=True, exist_ok=True)
    for link in set(links.glob("*.dcm")) - set(wanted):
        link.unlink()
    for link, file in wanted.items():
        if link.resolve() != file.resolve():
            link.unlink(missing_ok=True)
            try:
                link.symlink_to(file)
            except OSError:  # Windows lets few users make links
                shutil.copyfile(file, link)
    return links


def cases_table(folder: PathLike) -> Path:
    """The ``cases.csv`` of a dataset that is named by its folder or by that file."""
    folder = Path(folder)
    if not folder.exists():
        raise InputError(f"The dataset {folder} does not exist.")
    table = folder if folder.is_file() else folder / "cases.csv"
    if not table.is_file():
        raise InputError(f"{folder} is not a dataset: it has no cases.csv.")
    return table


def leaks(cases: pd.DataFrame) -> list[str]:
    """A message for each patient, and each image, that is in two splits or folds."""
    problems = []
    for part in cases.columns.intersection(["split", "fold"]):
        for column in ("patient", "image"):
            pairs = cases[[column, part]].dropna().drop_duplicates()
            for name, group in pairs[pairs.duplicated(column, keep=False)].groupby(column):
                parts = " and ".join(str(value).removesuffix(".0") for value in group[part])
                problems.append(f"The {column} {name!r} is in the {part}s {parts}. Keep each {column} in one {part}.")
    return problems


def flag_rows(table: pd.DataFrame, bad: pd.Series, path: PathLike, message: str) -> list[str]:
    """A message for each bad row; ``message`` is a format string over the row's columns."""
    rows = table[bad].to_dict("index")
    return [f"{path}, row {number}: {message.format_map(row)}" for number, row in rows.items()]


def standard_splits(table: pd.DataFrame, path: PathLike, problems: list[str]) -> pd.Series:
    """The ``split`` column as ``train``, ``val`` and ``test``. Each other word adds a problem."""
    splits = table["split"].str.lower().replace(_SPLIT_SPELLINGS)
    unknown = splits.notna() & ~splits.isin(SPLITS)
    problems += flag_rows(table, unknown, path, "the split {split!r} is not train, val or test.")
    return splits


def _read_cases(path: Path, problems: list[str]) -> pd.DataFrame:
    cases = read_table(path, {"case": "text", "image": "text"}, CASE_OPTIONS, problems)
    if cases.empty and not problems:
        raise InputError(f"{path} lists no cases.")
    cases = cases.rename(columns={other: name for other, name in _OTHER_NAMES.items() if name not in cases})
    cases = cases.drop(columns=[name for name in ("split", "fold") if name in cases and cases[name].isna().all()])
    cases["patient"] = cases["patient"].fillna(cases["case"]) if "patient" in cases else cases["case"]
    cases["labelled"] = cases["labelled"].fillna(1).astype(bool) if "labelled" in cases else True
    folder = path.absolute().parent
    for column in cases.columns.intersection(_PATH_COLUMNS):
        cases[column] = cases[column].map(lambda text: _absolute(text, folder), na_action="ignore")

    twice = cases["case"].duplicated()
    problems += flag_rows(cases, twice, path, "the case {case!r} is listed twice. Give each volume its own id.")
    for column in cases.columns.intersection(["pixel_mm", "slice_mm"]):
        bad = cases[column] <= 0
        problems += flag_rows(cases, bad, path, f"{column!r} must be above 0, or empty.")
        cases[column] = cases[column].mask(bad)
    if "split" in cases:
        cases["split"] = standard_splits(cases, path, problems)
        empty = cases["split"].isna()
        problems += flag_rows(cases, empty & cases["labelled"], path, "'split' is empty. Write train, val or test.")
    return cases[~twice]


def _read_lesions(path: Path, cases: pd.DataFrame, problems: list[str], cases_are_sound: bool) -> pd.DataFrame:
    if not path.exists():
        if cases["labelled"].any():
            problems.append(
                f"{path} does not exist. If every case is normal, give it only the header {','.join(BOX_COLUMNS)}; "
                "if nobody has looked, set 'labelled' to false in cases.csv."
            )
        return _completed(pd.DataFrame(columns=list(BOX_COLUMNS)))
    lesions = _completed(read_table(path, BOX_COLUMNS, LESION_OPTIONS, problems))
    if "kind" in lesions:
        lesions["kind"] = lesions["kind"].str.lower()
    unlabelled = lesions["case"].isin(cases.loc[~cases["labelled"], "case"])
    faults = {
        "the case {case!r} has a lesion, but cases.csv says that it is not labelled.": unlabelled,
        "'depth' is {depth:g}; it must be above 0, or empty.": lesions["depth"] <= 0,
        "this lesion of {case!r} is listed twice.": lesions.duplicated(list(BOX_COLUMNS)),
    }
    return _sound_boxes(lesions, path, cases, problems, cases_are_sound, faults)


def _read_negatives(path: Path, cases: pd.DataFrame, problems: list[str], cases_are_sound: bool) -> pd.DataFrame | None:
    if not path.exists():
        return None
    return _sound_boxes(read_table(path, BOX_COLUMNS, problems=problems), path, cases, problems, cases_are_sound, {})


def _sound_boxes(
    boxes: pd.DataFrame,
    path: Path,
    cases: pd.DataFrame,
    problems: list[str],
    cases_are_sound: bool,
    own_faults: dict[str, pd.Series],
) -> pd.DataFrame:
    """The rows without a fault. Each fault is a message, with the rows that have it."""
    known = boxes["case"].isin(cases["case"])
    alike = boxes["case"].str.lstrip("0").isin(cases["case"].str.lstrip("0"))
    faults = {
        "the case {case!r} is not in cases.csv.": ~known & ~alike & cases_are_sound,
        "the case {case!r} is in cases.csv only with other leading zeros. Format both columns as text.": ~known & alike,
        "the box is {width:g} x {height:g} pixels; both must be above 0.": boxes[["width", "height"]].min(axis=1) <= 0,
        "'slice' is {slice}; slices count from 0.": boxes["slice"] < 0,
    }
    for message, bad in (faults | own_faults).items():
        problems += flag_rows(boxes, bad, path, message)
        known &= ~bad
    return boxes[known]


def _completed(lesions: pd.DataFrame) -> pd.DataFrame:
    lesions = lesions.astype({"case": str, "slice": np.int64} | dict.fromkeys(("x", "y", "width", "height"), float))
    ignore = lesions["ignore"].fillna(0).astype(bool) if "ignore" in lesions else False
    return lesions.assign(depth=lesions.get("depth", np.nan), ignore=ignore)


def _absolute(text: str, folder: Path) -> str:
    """Tables made on Windows part their folders with backslashes."""
    if "\\" in text and not os.path.exists(folder / text):  # noqa: PTH110 - never raises on an odd name
        text = text.replace("\\", "/")
    return str(folder / text)


def _relative(path: str, folder: Path) -> str:
    return path.removeprefix(f"{folder}{os.sep}").replace(os.sep, "/")
