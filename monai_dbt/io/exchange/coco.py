"""Reads COCO annotations and detections.

COCO knows only pictures. The files that ``export_coco`` writes add ``case``, ``slice`` and ``slices`` to each image, so
that slices find their volume again; any other image is a case of one slice, named after its file.
"""

import contextlib
import json
import logging
import os
import re
from itertools import takewhile
from pathlib import Path, PurePosixPath
from typing import Any, Literal

import numpy as np
import pandas as pd

from monai_dbt.core.dataset import Dataset
from monai_dbt.core.errors import InputError, reading
from monai_dbt.core.files import PathLike
from monai_dbt.core.results import MARK_COLUMNS
from monai_dbt.io.folders.validation import require_sound

logger = logging.getLogger(__name__)

CASE_FIELDS = ("patient", "study", "view", "split", "fold", "pixel_mm", "slice_mm")

ImageIds = Literal["id", "name"] | None

_BOX = ["x", "y", "width", "height"]


def read_coco_results(detections: PathLike, annotations: PathLike, image_ids: ImageIds = None) -> pd.DataFrame:
    """Read another detector's COCO detections as marks of one slice each, in the columns of ``marks.csv``.

    ``metrics.merge_runs`` joins them in depth. A detection that has a ``file_name`` belongs to that picture.

    Args:
        detections: the JSON file of detections.
        annotations: the COCO file that lists the pictures.
        image_ids: whether each ``image_id`` is an ``id`` of that file, as COCO has it, or a picture's ``name``
            without its extension, as YOLO writes it. It is needed only where both fit and disagree.

    Examples:
        >>> import json, pathlib
        >>> from monai_dbt import io
        >>> pictures = {"images": [{"id": 0, "file_name": "0001.png"}, {"id": 1, "file_name": "0002.png"}]}
        >>> found = [{"image_id": 1, "file_name": "0001.png", "bbox": [5, 6, 7, 8], "score": 0.9}]
        >>> _ = pathlib.Path("pictures.json").write_text(json.dumps(pictures))
        >>> _ = pathlib.Path("found.json").write_text(json.dumps(found))
        >>> io.read_coco_results("found.json", "pictures.json")["case"].tolist()
        ['0001']
    """
    images = _images(_load(annotations), annotations)
    content = _load(detections)
    entries: Any = content.get("annotations") if isinstance(content, dict) else content
    _records(entries, ("image_id",), detections, "box")
    owners = _detected_images(entries, images, detections, image_ids)
    entries = [entry | {"image_id": owner} for entry, owner in zip(entries, owners, strict=True)]
    marks = _boxes(entries, images, detections, numbers=("score",))
    return marks.assign(z=marks["slice"], depth=1)[list(MARK_COLUMNS)]


def read_coco_cases(annotations: PathLike) -> pd.DataFrame:
    """Read the cases that a COCO file's pictures belong to, as the ``cases`` table of results.

    Examples:
        >>> import pathlib
        >>> from monai_dbt import io
        >>> _ = pathlib.Path("one.json").write_text('{"images": [{"id": 0, "file_name": "left.png"}]}')
        >>> io.read_coco_cases("one.json")["case"].tolist()
        ['left']
    """
    images = _images(_load(annotations), annotations)
    if (partial := ~_is_whole(images)).any():
        raise InputError(
            f"{annotations} has only some slices of the case {images['case'][partial].iloc[0]!r}, so its false marks "
            "cannot be counted. Predict on val.json or test.json, or export with all_slices."
        )
    cases = images.drop_duplicates("case", ignore_index=True)
    cases = cases.rename(columns={"height": "rows", "width": "columns"}).assign(status="ok", reason="")
    return cases.reindex(columns=["case", "status", "reason", "slices", "rows", "columns"])


def import_coco(annotations: PathLike, images: PathLike | None = None, patient_pattern: str | None = None) -> Dataset:
    """Make a dataset from COCO annotations. The category becomes ``kind``, and ``iscrowd`` becomes ``ignore``.

    Args:
        annotations: the JSON file.
        images: the folder that holds the pictures; by default that of the annotations, or ``images`` in it. Where
            file names are paths of another machine, as much of their end is used as is found there.
        patient_pattern: a regular expression whose first group, found in a file name, is the patient.

    Examples:
        >>> from monai_dbt import io
        >>> files = io.export_coco(io.read_dataset("cohort").select(["sim0-00002"]), "exported")
        >>> len(io.import_coco(files[0])) > 0
        True
    """
    content = _load(annotations)
    table = _images(content, annotations)
    beside = Path(annotations).absolute().parent
    files = _locate(
        table["file_name"], [Path(images).absolute()] if images else [beside, beside / "images"], annotations
    )
    lesions = _boxes(content.get("annotations", []), table, annotations)
    with reading(annotations):
        kinds = {category["id"]: str(category["name"]).lower() for category in content.get("categories", [])}
        lesions = lesions.reindex(columns=lesions.columns.union(["category_id", "iscrowd", "depth", "central_slice"]))
        lesions = lesions.assign(kind=lesions["category_id"].map(kinds), ignore=lesions["iscrowd"] == 1)
        lesions["depth"] = lesions["depth"].astype(float)

    # A volume is rebuilt if all its slices are there; otherwise each picture is a case.
    whole = _is_whole(table)
    table["patient"] = _patients(table, patient_pattern)
    table["image"] = list(map(str, files))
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
    return require_sound(dataset)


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
        if len(set(names)) < len(names):  # with their folders, but not those that all share on the annotator's machine
            foreign = re.match("/|[A-Za-z]:/", str(paths[0]))
            levels = zip(*(path.parent.parts for path in paths), strict=False)
            shared = len(list(takewhile(lambda folders: len(set(folders)) == 1, levels))) if foreign else 0
            names = [str(PurePosixPath(*path.parts[shared:])) for path in paths]
        defaults = {"case": names, "slice": 0, "slices": 1}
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


def _detected_images(entries: list[dict], images: pd.DataFrame, path: PathLike, image_ids: ImageIds) -> list[str]:
    """The id of each detection's image: by its file name if it has one, else by what its ``image_id`` can mean."""
    by_end: dict[str, list[str]] = {}
    by_name: dict[str, list[str]] = {}
    for image, name in images["file_name"].items():
        by_name.setdefault(_as_yolo_id(PurePosixPath(name).stem), []).append(str(image))
        for end in _ends(name):
            by_end.setdefault(end, []).append(str(image))

    unnamed = {str(entry["image_id"]) for entry in entries if not entry.get("file_name")}
    as_names = {given: by_name.get(_as_yolo_id(given), []) for given in unnamed}
    are_ids, are_names = unnamed <= set(images.index), all(len(found) == 1 for found in as_names.values())
    differing = sorted(given for given, found in as_names.items() if found != [given])
    if image_ids is None and are_ids and are_names and differing:
        one, other = images["file_name"][[differing[0], *as_names[differing[0]]]]
        raise InputError(
            f"{path}: the image_id {differing[0]} means {one} if it is COCO's id, but {other} if it is the picture's "
            "name, as YOLO writes it. Give image_ids as 'id' or 'name', or give each detection its file_name."
        )
    use_names = image_ids == "name" or (image_ids is None and are_names and not are_ids)

    owners = []
    for number, entry in enumerate(entries, start=1):
        given, name = str(entry["image_id"]), entry.get("file_name")
        if name:
            found = next((by_end[end] for end in _ends(str(name)) if end in by_end), [])
        else:
            found = as_names[given] if use_names else [given]
        id_settles_it = name and given in found and given != _as_yolo_id(PurePosixPath(str(name)).stem)
        if len(found) != 1 and not id_settles_it:
            raise InputError(
                f"{path}: box number {number} is on {name or given!r}, which is the name of {len(found)} pictures. "
                "Give each detection the id of its image, or its file_name as the annotations have it."
            )
        owners.append(found[0] if len(found) == 1 else given)
    return owners


def _as_yolo_id(stem: str) -> str:
    return str(int(stem)) if stem.isdecimal() else stem


def _ends(name: str) -> list[str]:
    """A path without its root, and then with ever fewer of its folders."""
    parts = [part for part in name.replace("\\", "/").split("/") if part]
    return ["/".join(parts[start:]) for start in range(len(parts))]


def _locate(names: pd.Series, folders: list[Path], annotations: PathLike) -> list[Path]:
    """Each picture's file: its name as it stands, else the longest end of it that is in one of the folders."""
    located: dict[Path, str] = {}
    for name in names:
        places = [folder / end for end in (name, *_ends(name)) for folder in folders]
        file = next(filter(os.path.isfile, places), None)
        if file is None and not located:
            raise InputError(f"The image {name} is not in {' or '.join(map(str, folders))}. Name its folder as images.")
        if located.setdefault(file or places[0], name) != name:
            raise InputError(
                f"{annotations}: both {located[file or places[0]]} and {name} would be the file {file}. "
                "Keep the pictures in the folders that tell them apart."
            )
    files = {name: file for file, name in located.items()}
    return [files[name] for name in names]


def _patients(images: pd.DataFrame, pattern: str | None) -> pd.Series:
    if pattern is None:
        if "patient" not in images:
            logger.warning("COCO names no patients, so each image counts as one. Give a patient_pattern to join them.")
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
