"""Reads COCO annotations and detections.

COCO knows only pictures. The files that ``export_coco`` writes add ``case``, ``slice`` and ``slices`` to each image, so
that slices find their volume again; any other image is a case of one slice, named after its file.
"""

import contextlib
import json
import logging
import re
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import pandas as pd

from monai_dbt.core.dataset import Dataset
from monai_dbt.core.errors import InputError, reading
from monai_dbt.core.files import PathLike
from monai_dbt.core.results import MARK_COLUMNS
from monai_dbt.io.folders.validation import require_sound

logger = logging.getLogger(__name__)

CASE_FIELDS = ("patient", "study", "view", "split", "fold", "pixel_mm", "slice_mm")

_BOX = ["x", "y", "width", "height"]


def read_coco_results(detections: PathLike, annotations: PathLike) -> pd.DataFrame:
    """Another detector's COCO detections as marks of one slice each, in the columns of ``marks.csv``.

    ``annotations`` is the COCO file whose images the detections refer to. ``metrics.merge_runs`` joins them in depth.
    """
    images = _images(_load(annotations), annotations)
    content = _load(detections)
    entries = content.get("annotations") if isinstance(content, dict) else content
    marks = _boxes(entries, images, detections, numbers=("score",))
    return marks.assign(z=marks["slice"], depth=1)[list(MARK_COLUMNS)]


def read_coco_cases(annotations: PathLike) -> pd.DataFrame:
    """The cases that a COCO file's images belong to, as the ``cases`` table of results."""
    images = _images(_load(annotations), annotations)
    if (partial := ~_is_whole(images)).any():
        raise InputError(
            f"{annotations} has only some slices of the case {images['case'][partial].iloc[0]!r}, so its false marks "
            "cannot be counted. Predict on val.json or test.json, or export with --all-slices."
        )
    cases = images.drop_duplicates("case", ignore_index=True)
    cases = cases.rename(columns={"height": "rows", "width": "columns"}).assign(status="ok", reason="")
    return cases.reindex(columns=["case", "status", "reason", "slices", "rows", "columns"])


def import_coco(annotations: PathLike, images: PathLike | None = None, patient_pattern: str | None = None) -> Dataset:
    """A dataset from COCO annotations. The category becomes ``kind``, and ``iscrowd`` becomes ``ignore``.

    ``images`` is the folder that file names start from; by default that of the annotations, or ``images`` in it.
    ``patient_pattern`` is a regular expression whose first group, found in a file name, is the patient.
    """
    content = _load(annotations)
    table = _images(content, annotations)
    folder = Path(images).absolute() if images else _image_folder(Path(annotations).absolute().parent, table)
    lesions = _boxes(content.get("annotations", []), table, annotations)
    with reading(annotations):
        kinds = {category["id"]: str(category["name"]).lower() for category in content.get("categories", [])}
        lesions = lesions.reindex(columns=lesions.columns.union(["category_id", "iscrowd", "depth", "central_slice"]))
        lesions = lesions.assign(kind=lesions["category_id"].map(kinds), ignore=lesions["iscrowd"] == 1)
        lesions["depth"] = lesions["depth"].astype(float)

    # A volume is rebuilt if all its slices are there; otherwise each picture is a case.
    whole = _is_whole(table)
    table["patient"] = _patients(table, patient_pattern)
    table["image"] = [str(folder / name) for name in table["file_name"]]
    stacked = whole & (table["slices"] > 1)
    table.loc[stacked, "image"] = [str(Path(image).parent) for image in table.loc[stacked, "image"]]
    table["case"] = table["case"].where(whole, table["case"] + "_s" + table["slice"].astype(str))
    in_volume = lesions["image_id"].map(stacked).astype(bool)
    repeated = in_volume & (lesions["central_slice"].fillna(lesions["slice"]) != lesions["slice"])
    lesions = lesions.assign(
        case=lesions["image_id"].map(table["case"]),
        slice=lesions["slice"].where(in_volume, 0),
        depth=lesions["depth"].where(in_volume),
    )[~repeated].drop_duplicates(["case", *_BOX, "slice"])
    if (empty := lesions[["width", "height"]].min(axis=1) <= 0).any():
        raise InputError(f"{annotations}: the box of annotation number {empty.idxmax() + 1} has no area.")

    cases = table.drop_duplicates("case", ignore_index=True).rename(columns={"height": "rows", "width": "columns"})
    cases = cases[["case", "image", *cases.columns.intersection([*CASE_FIELDS, "rows", "columns"])]]
    lesions = lesions[["case", *_BOX, "slice", "depth", "kind", "ignore"]].reset_index(drop=True)
    dataset = Dataset(cases.assign(labelled="annotations" in content), lesions, Path(annotations).stem)
    require_sound(dataset)
    return dataset


def _load(path: PathLike) -> Any:
    with reading(path):
        return json.loads(Path(path).read_bytes())


def _records(entries: Any, fields: tuple[str, ...], path: PathLike, what: str) -> pd.DataFrame:
    if not isinstance(entries, list):
        raise InputError(f"{path} is not the COCO file that is needed here: it has no list of {what}s.")
    for number, entry in enumerate(entries, start=1):
        if missing := [name for name in fields if not isinstance(entry, dict) or entry.get(name) is None]:
            raise InputError(f"{path}: {what} number {number} has no {missing[0]!r}.")
    return pd.DataFrame(entries, columns=None if entries else list(fields))


def _images(content: Any, path: PathLike) -> pd.DataFrame:
    """A row for each image, indexed by its id as text, with ``case``, ``slice`` and ``slices``."""
    images = _records(content.get("images") if isinstance(content, dict) else None, ("id", "file_name"), path, "image")
    if images.empty:
        raise InputError(f"{path} lists no images.")
    with reading(path):
        images = images.mask(images == "")
        images.index = pd.Index([str(entry["id"]) for entry in content["images"]])
        images["file_name"] = [str(name).replace("\\", "/") for name in images["file_name"]]
        paths = [PurePosixPath(name).with_suffix("") for name in images["file_name"]]
        names = [path.name for path in paths]
        defaults = {"case": names if len(set(names)) == len(names) else list(map(str, paths)), "slice": 0, "slices": 1}
        for column, default in defaults.items():
            default = pd.Series(default, images.index)
            images[column] = images.get(column, default).fillna(default).astype(default.dtype)
        for column in images.columns.intersection(["patient", "study", "view", "split"]):
            images[column] = images[column].map(str, na_action="ignore")
        sizes = images.columns.intersection(["width", "height", "fold", "pixel_mm", "slice_mm"])
        images = images.astype(dict.fromkeys(sizes, float))
    if (twice := images.index.duplicated() | images.duplicated(["case", "slice"])).any():
        raise InputError(f"{path}: the image with the id {images.index[twice][0]} is listed twice.")
    return images


def _is_whole(images: pd.DataFrame) -> pd.Series:
    """Which images belong to a case that has all its slices in the file."""
    return images["case"].map(images["case"].value_counts()) == images["slices"]


def _boxes(entries: Any, images: pd.DataFrame, path: PathLike, numbers: tuple[str, ...] = ()) -> pd.DataFrame:
    """A row for each annotation or detection, with its box and its image's ``case`` and ``slice``."""
    table = _records(entries, ("image_id", "bbox", *numbers), path, "box")
    table["image_id"] = pd.Series([str(entry["image_id"]) for entry in entries], dtype=str)
    if not (known := table["image_id"].isin(images.index)).all():
        raise InputError(
            f"{path}: no image has the id {table['image_id'][~known].iloc[0]}. Use files that belong together."
        )
    values = np.full((len(table), 4 + len(numbers)), np.nan)
    for row, entry in zip(values, entries, strict=True):
        with contextlib.suppress(TypeError, ValueError, OverflowError):
            row[:] = np.array([*entry["bbox"], *(entry[name] for name in numbers)], float).reshape(row.shape)
    if (bad := ~np.isfinite(values).all(axis=1) | (values[:, 2:4] < 0).any(axis=1)).any():
        expected = " and a ".join(["[x, y, width, height]", *numbers])
        raise InputError(f"{path}: box number {bad.argmax() + 1} does not have the numbers {expected}.")
    table[[*_BOX, *numbers]] = values
    owners = images.loc[table["image_id"]]
    return table.assign(case=owners["case"].to_numpy(), slice=owners["slice"].to_numpy())


def _image_folder(beside: Path, images: pd.DataFrame) -> Path:
    first = images["file_name"].iloc[0]
    for folder in (beside, beside / "images"):
        with reading(folder / first):
            if (folder / first).exists():
                return folder
    raise InputError(f"The image {first} is not in {beside} or its folder 'images'. Give its folder with --images.")


def _patients(images: pd.DataFrame, pattern: str | None) -> pd.Series:
    if pattern is None:
        if "patient" not in images:
            logger.warning(
                "COCO names no patients, so each image counts as one. Use --patient-pattern before you split."
            )
        return images.get("patient", images["case"]).fillna(images["case"]).astype(str)
    try:
        matches = [re.search(pattern, name) for name in images["file_name"]]
    except re.error as error:
        raise InputError(f"The patient pattern {pattern!r} is not a regular expression: {error}.") from error
    if None in matches:
        raise InputError(
            f"The patient pattern {pattern!r} is not in {images['file_name'].iloc[matches.index(None)]!r}."
        )
    return pd.Series([match[min(1, match.re.groups)] for match in matches if match], images.index, dtype=str)
