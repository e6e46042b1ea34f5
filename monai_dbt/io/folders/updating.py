"""Imports into a dataset that may have been edited since, and keeps the edits.

``imported.json`` records what the imports wrote. A cell or lesion that still has that value follows the new import;
one that differs, or is gone, was edited and stays so.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from monai_dbt.core.boxes import box_iou
from monai_dbt.core.dataset import Case, Dataset
from monai_dbt.core.errors import InputError, raise_problems, reading
from monai_dbt.core.files import fingerprint, write_json
from monai_dbt.io.folders.dataset import BOX_COLUMNS, leaks, read_dataset, write_dataset

Row = dict[Any, Any]

RECORD = "imported.json"
_BOX = ("x", "y", "width", "height", "slice")
_SAME_LESION_IOU, _SAME_LESION_SLICES = 0.3, 5  # the second where the depth is unknown


class DatasetUpdate:
    """The tables in a folder, which may be empty, while an import changes them. Nothing is stored until ``write``.

    ``added`` collects the ids of the new cases, and ``notes`` what the user should know.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.added: list[str] = []
        self.notes: list[str] = []
        self._dataset = read_dataset(folder) if (folder / "cases.csv").exists() else None
        self._record: dict[str, dict[str, Any]] = {"cases": {}, "lesions": {}}
        self._cases: dict[str, Row] = {}
        self._lesions: dict[str, list[Row]] = {}
        if self._dataset is None:
            if (folder / "lesions.csv").exists():
                raise InputError(
                    f"{folder} has a lesions.csv but no cases.csv. Restore that, or choose another folder."
                )
            return
        self._cases = {row["case"]: row for row in _rows(self._dataset.cases)}
        self._lesions = _by_case(self._dataset.lesions)
        if (folder / RECORD).exists():
            with reading(folder / RECORD):
                stored = json.loads((folder / RECORD).read_bytes())
                self._record = {name: dict(stored[name]) for name in self._record}

    def present(self) -> list[tuple[Case, Row]]:
        """The cases that the folder held, each with its row."""
        return [(case, self._cases[case.id]) for case in self._dataset or ()]

    def removed(self) -> dict[str, Row]:
        """The rows that were imported and have since been deleted. They are not imported again."""
        return {case: row for case, row in self._record["cases"].items() if case not in self._cases}

    def cell(self, case: str, column: str) -> Any:
        """A cell of ``cases.csv``; None if it is empty."""
        return self._cases.get(case, {}).get(column)

    def has_lesions(self, case: str) -> bool:
        """Whether a case has a lesion by now."""
        return bool(self._lesions.get(case))

    def was_annotated(self, case: str) -> bool:
        """Whether this or an earlier import had an annotation for the case, even one without lesions."""
        return bool(self._record["lesions"].get(case))

    def set_case(self, case: str, cells: Mapping[str, Any]) -> None:
        """Add a case, which is unlabelled by default, or update it. An ``image`` is always taken; None says nothing."""
        if self._is_removed(case):
            return
        cells = _filled(cells)
        if case not in self._cases:
            self.added.append(case)
            self._cases[case], cells = {"case": case}, cells | {"labelled": cells.get("labelled", False)}
        if "image" in cells:
            self._cases[case]["image"] = cells.pop("image")
        _merge(self._cases[case], self._record["cases"].setdefault(case, {}), cells)

    def set_lesions(self, case: str, by_origin: Mapping[Any, Sequence[Mapping[str, Any]]]) -> None:
        """Take the lesions that each origin, such as a file, now gives a case. Those of other origins stay."""
        if not by_origin or self._is_removed(case):
            return
        rows, recorded = self._lesions.setdefault(case, []), self._record["lesions"].setdefault(case, {})
        given = {fingerprint(str(origin))[:12]: list(map(_filled, own)) for origin, own in by_origin.items()}
        before = {_box(lesion): lesion for own in recorded.values() for lesion in own}
        now = {_box(lesion) for own in given.values() for lesion in own}
        unchanged = {_box(row): row for row in rows if _box(row) in before}
        replaceable = [row for box, row in unchanged.items() if box not in now]
        for own in given.values():
            boxes = set(map(_box, own))
            for lesion in own:
                alike = [row for row in rows if _box(row) not in boxes and _same_lesion(row, lesion)]
                if _box(lesion) in before:
                    _merge(unchanged.get(_box(lesion), {}), before[_box(lesion)], lesion)
                elif old := next((row for row in alike if row in replaceable), None):
                    replaceable.remove(old)
                    _merge(old, dict(before[_box(old)]), lesion)
                elif alike:
                    self.notes.append(
                        f"Case {case!r}: the lesion at x {lesion['x']:g}, y {lesion['y']:g} is already there with a "
                        "somewhat different box, edited or from another file. That box is kept."
                    )
                elif _box(lesion) not in map(_box, rows):
                    rows.append(dict(lesion))
        withdrawn = {_box(lesion) for origin in given for lesion in recorded.get(origin, ())}
        recorded |= given
        withdrawn -= {_box(lesion) for own in recorded.values() for lesion in own}
        rows[:] = [row for row in rows if _box(row) not in withdrawn]

    def set_dataset(self, imported: Dataset) -> None:
        """Take all the cases and lesions of a dataset that was made anew."""
        lesions = _by_case(imported.lesions)
        for row in _rows(imported.cases):
            self.set_lesions(case := row.pop("case"), {"tables": lesions.get(case, [])})
            self.set_case(case, row)

    def write(self) -> Dataset:
        """Store the tables and the record, and return the dataset. A patient in two splits stops it beforehand."""
        for case, row in self._cases.items():
            row["labelled"] = bool(row.get("labelled")) or self.has_lesions(case)
        cases = self._with_parts(_table(list(self._cases.values()), self._dataset and self._dataset.cases))
        raise_problems(leaks(cases))
        rows = [{"case": case, **lesion} for case in self._cases for lesion in self._lesions.get(case, ())]
        lesions = _table(rows, self._dataset.lesions if self._dataset else pd.DataFrame(columns=list(BOX_COLUMNS)))
        dataset = replace(self._dataset, cases=cases, lesions=lesions) if self._dataset else Dataset(cases, lesions)
        write_dataset(dataset, self.folder)
        write_json(self.folder / RECORD, {"format_version": 1, **self._record})
        return read_dataset(self.folder)

    def _is_removed(self, case: str) -> bool:
        return case in self._record["cases"] and case not in self._cases

    def _with_parts(self, cases: pd.DataFrame) -> pd.DataFrame:
        """Further exams join their patient's split and fold. Other labelled cases train, so no test set changes."""
        for part in cases.columns.intersection(["split", "fold"]):
            cases[part] = cases[part].fillna(cases.groupby("patient")[part].transform("first"))
            if count := (empty := cases[part].isna() & cases["labelled"]).sum():
                cases[part] = cases[part].mask(empty, "train") if part == "split" else cases[part]
                fate = "were put in the split 'train'" if part == "split" else "are not cross-validated"
                self.notes.append(f"{count:,} labelled cases had no {part}, and {fate}. You can change cases.csv.")
        return cases


def _rows(table: pd.DataFrame) -> list[Row]:
    return [_filled(row) for row in table.to_dict("records")]


def _by_case(lesions: pd.DataFrame) -> dict[str, list[Row]]:
    grouped: dict[str, list[Row]] = {}
    for lesion in _rows(lesions):
        grouped.setdefault(lesion.pop("case"), []).append(lesion)
    return grouped


def _filled(cells: Mapping[Any, Any]) -> Row:
    """The cells that have a value, as plain Python values."""
    plain = {name: cell.item() if isinstance(cell, np.generic) else cell for name, cell in cells.items()}
    return {name: cell for name, cell in plain.items() if not pd.isna(cell) and cell != ""}


def _table(rows: list[Row], earlier: pd.DataFrame | None) -> pd.DataFrame:
    """The rows under the earlier columns and then the new, with whole numbers written as such."""
    columns = dict.fromkeys([*(() if earlier is None else earlier.columns), *(name for row in rows for name in row)])
    return pd.DataFrame(rows, columns=list(columns)).convert_dtypes()


def _merge(row: Row, recorded: Row, cells: Mapping[str, Any]) -> None:
    """Put cells into a row where it is as recorded, and record them."""
    for name, cell in cells.items():
        unedited = _text(row.get(name)) == _text(recorded.get(name))
        if unedited or (name in ("labelled", "ignore") and name not in recorded and cell):  # these are never empty
            row[name] = cell
        recorded[name] = cell


def _text(cell: object) -> str:
    """A cell in a form that saving it from a spreadsheet does not change."""
    try:
        return f"{float(cell):.9g}"  # type: ignore[arg-type]
    except (TypeError, ValueError):
        return "" if cell is None else str(cell).casefold()


def _box(lesion: Mapping[str, Any]) -> tuple[float, ...]:
    return tuple(round(float(lesion[name]), 3) for name in _BOX)


def _same_lesion(one: Mapping[str, Any], other: Mapping[str, Any]) -> bool:
    boxes = np.array([[each["y"], each["x"], each["height"], each["width"]] for each in (one, other)], float)
    boxes[:, 2:] += boxes[:, :2]
    reach = sum(each.get("depth", _SAME_LESION_SLICES) for each in (one, other)) / 2
    return bool(box_iou(*boxes) > _SAME_LESION_IOU and abs(one["slice"] - other["slice"]) < reach)
