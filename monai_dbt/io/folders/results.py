"""A results folder: ``marks.csv``, ``cases.csv`` and ``about.json``. What it held before is never lost."""

import json
import logging
import shutil
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from monai_dbt.core.errors import InputError, raise_problems, reading
from monai_dbt.core.files import PathLike, file_name, write_json
from monai_dbt.core.results import EXAM_COLUMNS, MARK_COLUMNS, STATUS_COLUMNS, Results
from monai_dbt.io.folders.dataset import BOX_COLUMNS, flag_rows
from monai_dbt.io.folders.tables import ColumnType, read_table, write_table

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1
VIEWER_FILES = {
    "sr": "report.dcm",
    "gsps": "presentation.dcm",
    "slicer": "marks.mrk.json",
    "nifti": "mask.nii.gz",
    "png": "slice-[0-9][0-9][0-9]*.png",
}
VIEWER_IMAGE = "image.nii.gz"
_TABLES = ("about.json", "marks.csv", "cases.csv")
_DERIVED = ("metrics.json", "metrics.tex", "froc.csv", "roc.csv", "report.html", "breasts.csv", "exams.csv")
OWN_NAMES = (*_TABLES, *_DERIVED, "viewer", "earlier")
_NOT_OF_THE_MODEL = ("format_version", "version", "input_keys", "data", "split", "fold", "notes")
_SAME_WITHIN = {"x": 0.1, "y": 0.1, "width": 0.1, "height": 0.1, "slice": 0, "z": 0, "depth": 0, "score": 1e-3}
_SIZES: dict[str, ColumnType] = dict.fromkeys(("slices", "rows", "columns"), "integer")
_FACTS: dict[str, ColumnType] = {
    **dict.fromkeys(("reason", *EXAM_COLUMNS, "pixel_source", "slice_source", "image_key"), "text"),
    **dict.fromkeys(("pixel_mm", "slice_mm"), "number"),
    "seen_in_training": "flag",
}


def read_results(folder: PathLike) -> Results:
    """Read and check a results folder. Another detector's results need no ``z``, ``depth`` or ``about.json``.

    Examples:
        >>> list(read_results("results").marks.columns[:6])
        ['case', 'x', 'y', 'width', 'height', 'slice']
    """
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
    optional: dict[str, ColumnType] = {"z": "number", "depth": "number", "pair": "integer", "pair_case": "text"}
    marks = _columns_first(read_table(path, required, optional), MARK_COLUMNS)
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
    """Write a results folder. An interrupted write never reads as whole, and loses nothing.

    If the folder holds marks that the new results do not repeat, the old results are first copied to ``earlier/``.
    Scores, a report and files for viewers that are no longer true go there with them.

    Examples:
        >>> write_results(read_results("results"), "copy-of-results")
    """
    folder = Path(folder)
    require_results_folder(folder)
    _finish_writing(folder)
    partial = folder / ".partial-results"
    try:
        write_json(partial / "about.json", {"format_version": FORMAT_VERSION, **results.about})
        write_table(_columns_first(results.marks, MARK_COLUMNS), partial / "marks.csv")
        cases = _columns_first(results.cases, STATUS_COLUMNS)
        write_table(cases.astype(dict.fromkeys(_SIZES, "Int64")), partial / "cases.csv")
        if (folder / "marks.csv").exists():
            _keep_earlier(results, folder)
        partial.rename(folder / ".next")
    finally:
        shutil.rmtree(partial, ignore_errors=True)
    _finish_writing(folder)


def require_results_folder(folder: PathLike) -> None:
    """Raise ``InputError`` for a folder where results would overwrite a dataset's ``cases.csv``.

    Examples:
        >>> require_results_folder("results")
    """
    if holds_dataset(Path(folder)):
        raise InputError(f"{folder} holds a cases.csv that is not one of results. Choose another output folder.")


def holds_dataset(folder: Path) -> bool:
    """Whether a folder has a ``cases.csv`` that is not merely that of results."""
    table = folder / "cases.csv"
    return table.is_file() and (
        not table.with_name("marks.csv").exists() or "image" in read_table(table, optional={"image": "text"})
    )


def earlier_results(folder: Path) -> Results | None:
    """What a folder holds before it is written to, if that can be read. Only the folder's writer may call this."""
    _finish_writing(folder)
    with suppress(InputError):
        return read_results(folder)
    return None


def continued(results: Results, earlier: Results) -> Results:
    """New results as the continuation of a model's earlier ones.

    A case whose marks differ only by rounding keeps the earlier numbers, and so its DICOM objects. A case that has
    left a searched folder (``input_keys`` of ``about``) keeps its row and its marks.
    """
    if not same_model(results.about, earlier.about):
        return results
    same, done = _unchanged(results, earlier), earlier.cases[earlier.cases["status"] == "ok"]
    gone = done[~done["case"].isin(results.cases["case"])]
    if "image_key" in gone and "image_key" in results.cases:  # An image with a new id has not left.
        gone = gone[~gone["image_key"].isin(results.cases["image_key"].dropna())]
    if not set(results.about.get("input_keys", ())) & set(earlier.about.get("input_keys", ())):
        gone = gone[:0]
    if len(gone):
        logger.info(f"{len(gone):,} earlier cases are no longer in the input. They stay in the results.")
    marks = results.marks.reset_index(drop=True).astype({name: float for name, by in _SAME_WITHIN.items() if by})
    if len(pairs := _paired(marks, earlier.marks).loc[lambda table: table["case"].isin(same)]):
        for name in (name for name, by in _SAME_WITHIN.items() if by):
            marks.loc[pairs["row"].astype(int), name] = pairs[f"{name}_earlier"].to_numpy(float)
    marks, cases = (
        _stacked(marks, earlier.marks[earlier.marks["case"].isin(gone["case"])]),
        _stacked(results.cases, gone),
    )
    return Results(marks, cases, results.about)


def viewer_files(folder: Path, formats: Iterable[str] = VIEWER_FILES) -> list[Path]:
    """The files of these formats in one case's folder for viewers."""
    return [path for name in formats for path in sorted(folder.glob(VIEWER_FILES[name]))]


def new_earlier_folder(folder: Path) -> Path:
    """Make an empty folder under ``earlier/``, named after the present moment."""
    stamp, earlier = time.strftime("%Y-%m-%d_%H%M%S"), folder / "earlier"
    target = earlier / f"{stamp}_{len(list(earlier.glob(f'{stamp}*'))) + 1}"
    target.mkdir(parents=True)
    return target


def _finish_writing(folder: Path) -> None:
    """Move whole new tables into place. ``cases.csv`` goes first and comes back last, so no mixture is ever read."""
    if (folder / ".next/cases.csv").exists():
        (folder / "cases.csv").unlink(missing_ok=True)
        for name in _TABLES:
            with suppress(FileNotFoundError):
                (folder / ".next" / name).replace(folder / name)
    shutil.rmtree(folder / ".next", ignore_errors=True)


def _keep_earlier(results: Results, folder: Path) -> None:
    earlier, same = earlier_results(folder), set[str]()
    if earlier is not None:
        same = _unchanged(results, earlier) if same_model(results.about, earlier.about) else same
        before, after = (set(zip(each.cases["case"], each.cases["status"], strict=True)) for each in (earlier, results))
        if same == {case for case, status in before if status == "ok"}:
            if before == after:
                return
            if not (folder / "metrics.json").exists():  # The new results hold all that the old ones did.
                for name in _DERIVED:
                    (folder / name).unlink(missing_ok=True)
                return
    target, current = new_earlier_folder(folder), set(map(file_name, same))
    for name in _TABLES:
        with suppress(FileNotFoundError):
            shutil.copy2(folder / name, target)
    stale = [each for each in folder.glob("viewer/*") if each.name not in current]
    shown = [path for each in stale for path in (*viewer_files(each), each / VIEWER_IMAGE)]
    for path in (*(folder / name for name in _DERIVED), *shown):
        if path.exists():
            (moved := target / path.relative_to(folder)).parent.mkdir(parents=True, exist_ok=True)
            shutil.move(path, moved)
    for each in stale:
        with suppress(OSError):  # It stays if it holds files of the user's.
            each.rmdir()
    logger.info(f"{folder} held other results. They are now in {target}.")


def same_model(*abouts: Mapping[str, Any]) -> bool:
    """Whether the ``about`` of two results describes one model with the same settings."""
    one, other = ({name: about[name] for name in about if name not in _NOT_OF_THE_MODEL} for about in abouts)
    return json.loads(json.dumps(one)) == json.loads(json.dumps(other))


def _unchanged(results: Results, earlier: Results) -> set[str]:
    """The cases that succeeded both times, on the same image and with the same marks."""
    new, old = (each.cases[each.cases["status"] == "ok"] for each in (results, earlier))
    cases = pd.merge(*(each.reindex(columns=["case", "image_key"]).astype(object) for each in (new, old)), on="case")
    other_image = cases["image_key_y"].notna() & (cases["image_key_x"] != cases["image_key_y"])
    pairs = _paired(results.marks, earlier.marks)
    alike = np.all([(pairs[name] - pairs[f"{name}_earlier"]).abs() <= by for name, by in _SAME_WITHIN.items()], axis=0)
    return set(cases["case"][~other_image]) - set(pairs["case"][~alike])


def _paired(marks: pd.DataFrame, earlier: pd.DataFrame) -> pd.DataFrame:
    """Each case's first mark beside its earlier first, and so on. ``row`` is the position among ``marks``."""
    new, old = (
        each.reindex(columns=list(_SAME_WITHIN))
        .astype(float)
        .assign(case=each["case"].astype(object), place=each.groupby("case").cumcount(), row=range(len(each)))
        for each in (marks.reset_index(drop=True), earlier)
    )
    return new.merge(old, "outer", ["case", "place"], suffixes=("", "_earlier"))


def _stacked(first: pd.DataFrame, second: pd.DataFrame) -> pd.DataFrame:
    return pd.concat([each for each in (first, second) if len(each)] or [first], ignore_index=True)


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
