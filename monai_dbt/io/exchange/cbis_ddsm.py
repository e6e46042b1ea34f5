"""Turns the mammograms with masses of CBIS-DDSM, their masks and their tables into a dataset."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from monai_dbt.core.dataset import Dataset, side_and_view
from monai_dbt.core.errors import InputError, raise_problems
from monai_dbt.core.parallel import map_in_threads
from monai_dbt.io.folders.dataset import BOX_COLUMNS, flag_rows
from monai_dbt.io.folders.tables import read_table
from monai_dbt.io.volumes import open_volume

PIXEL_MM = 0.046  #: The files do not say. The films were scanned at 0.042, 0.0435 or 0.05 mm.
SERIES = ["image", "crop", "mask"]

_COLUMNS = {
    "patient_id": "patient",
    "left or right breast": "side",
    "image view": "view",
    "pathology": "pathology",
    "image file path": "image",
    "cropped image file path": "crop",
    "ROI mask file path": "mask",
}
_OF_A_MASS = {"mass shape": "shape", "mass margins": "margins", "assessment": "assessment", "subtlety": "subtlety"}


def read_masses(folder: Path) -> pd.DataFrame:
    """A row for each mass in a folder's ``mass_case_description`` tables, with the UID of each of its ``SERIES``."""
    tables = []
    for path in sorted(file for file in folder.iterdir() if file.name.lower().startswith("mass_case_description")):
        optional = dict.fromkeys([*_OF_A_MASS, "breast_density"], "text")
        table = read_table(path, dict.fromkeys(_COLUMNS, "text"), optional)  # type: ignore[arg-type]
        table = table.rename(columns=_COLUMNS | _OF_A_MASS | {"breast_density": "density"})
        table["split"] = table["image"].str.extract("^Mass-(Train|Test)")[0].str.lower()
        table[SERIES] = table[SERIES].apply(lambda paths: paths.str.replace("\\", "/").str.split("/").str[-2])
        unlike = table[[*SERIES, "split"]].isna().any(axis=1)
        raise_problems(flag_rows(table, unlike, path, "its paths are not those of the collection's own table."))
        tables.append(table)
    if not tables:
        raise InputError(f"{folder} holds no table named mass_case_description_*.csv. Get them from TCIA's page.")
    masses = pd.concat(tables, ignore_index=True).drop_duplicates(SERIES, ignore_index=True)
    malignant = masses["pathology"].str.upper() == "MALIGNANT"
    words = {True: "cancer", False: "benign"}
    return masses.assign(
        case=masses["patient"] + "_" + masses["side"] + "_" + masses["view"],
        pathology=malignant.map(words),
        of_breast=malignant.groupby([masses["patient"], masses["side"]]).transform("any").map(words),
    )


def import_masses(masses: pd.DataFrame, files_of: Callable[[str], Sequence[Path]]) -> tuple[Dataset, dict[str, str]]:
    """The dataset, and why each case that has no boxes in it has none. Such a case is unlabelled."""
    records = masses.to_dict("records")
    boxes = map_in_threads(lambda mass: _box(mass, files_of), records, progress="Reading masks")
    failed = {mass["case"]: box for mass, box in zip(records, boxes, strict=True) if isinstance(box, str)}
    cases, lesions = {}, []
    for mass, box in zip(records, boxes, strict=True):
        cases[mass["case"]] = {
            **{name: mass.get(name) for name in ("case", "patient", "split", "density")},
            **side_and_view(mass["view"], mass["side"]),
            "image": str(files_of(mass["image"])[0]),
            "study": mass["patient"],
            "pathology": mass["of_breast"],
            "pixel_mm": PIXEL_MM,
            "labelled": mass["case"] not in failed,
        }
        if isinstance(box, dict) and mass["case"] not in failed:
            kind = "distortion" if mass.get("shape") == "ARCHITECTURAL_DISTORTION" else "mass"
            described = {name: mass.get(name) for name in ("pathology", *_OF_A_MASS.values())}
            lesions.append({"case": mass["case"], **box, "kind": kind, **described})
    return Dataset(
        pd.DataFrame(cases.values()), pd.DataFrame(lesions, columns=None if lesions else [*BOX_COLUMNS])
    ), failed


def _box(mass: dict[Any, Any], files_of: Callable[[str], Sequence[Path]]) -> dict[str, int] | str:
    """A mass's box, or why it has none. The tables often exchange mask and crop, so the mask is told by its size."""
    try:
        image = open_volume(files_of(mass["image"])[0])
        others = [open_volume(file) for uid in dict.fromkeys([mass["mask"], mass["crop"]]) for file in files_of(uid)]
        if not (masks := [source for source in others if source.shape == image.shape]):
            _, rows, columns = max((source.shape for source in others), default=(0, 0, 0))
            return f"its mask has {rows} x {columns} pixels and its image {image.shape[1]} x {image.shape[2]}."
        stored = min(masks, key=lambda source: source.dtype.itemsize).read().array[0]
    except InputError as error:
        return str(error)
    inside = stored > stored.max() / 2
    (y, *_, last_row), (x, *_, last_column) = (np.flatnonzero(inside.any(axis=axis)).tolist() * 2 for axis in (1, 0))
    return {"x": x, "y": y, "width": last_column - x + 1, "height": last_row - y + 1, "slice": 0}
